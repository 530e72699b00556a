# Debian's nginx with the module. BASE needs Rust 1.85 or later among its packages.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates cargo
WORKDIR /src
COPY . .
# Behind a proxy that re-signs TLS, pass its certificates: --secret id=ca,src=FILE
RUN --mount=type=secret,id=ca \
    if [ -f /run/secrets/ca ]; then export CARGO_HTTP_CAINFO=/run/secrets/ca; fi \
    && scripts/module \
    && rm -r target

FROM ${BASE}
# www-data owns what nginx writes by default, so a mounted configuration need not move any of it.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates nginx \
    && rm -r /var/lib/apt/lists/* \
    && chown www-data /run /var/lib/nginx \
    && ln -sf /dev/stdout /var/log/nginx/access.log \
    && ln -sf /dev/stderr /var/log/nginx/error.log
COPY --from=build /src/dist/ngx_http_fanout_module.so /usr/lib/nginx/modules/
COPY nginx-conf/image.conf /etc/nginx/nginx.conf

# www-data, by number, so that Kubernetes can tell that it is not root.
USER 33:33
EXPOSE 8080
STOPSIGNAL SIGQUIT
CMD ["nginx", "-g", "daemon off;"]
