# A gateway that reaches every replica, however many there are:
#
#   docker compose up --build --scale replica=5
#   curl http://127.0.0.1:8080/

services:
  gateway:
    build: ../..
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./gateway.conf:/etc/nginx/nginx.conf:ro
    depends_on:
      - replica

  # Stands in for your application.
  replica:
    build: ../..
    volumes:
      - ./replica.conf:/etc/nginx/nginx.conf:ro
    deploy:
      replicas: 3
