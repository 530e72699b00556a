"""Usage: health.py ADDRESS=STATUS...

Runs gRPC's own health service on each address, with a status such as SERVING, and prints "ready".
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc


def start(address: str, status: str) -> grpc.Server:
    service = health.HealthServicer()
    service.set("", health_pb2.HealthCheckResponse.ServingStatus.Value(status))
    server = grpc.server(ThreadPoolExecutor(1))
    health_pb2_grpc.add_HealthServicer_to_server(service, server)
    server.add_insecure_port(address)
    server.start()
    return server


servers = [start(*place.split("=")) for place in sys.argv[1:]]
print("ready", flush=True)
servers[0].wait_for_termination()
