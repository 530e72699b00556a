# nginx with the module. BASE is an official nginx image, such as nginx:stable or nginx:stable-alpine,
# or else a Debian, which gets its own nginx. It needs Rust 1.85 or later among its packages.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS build
RUN if command -v apk; then \
        apk add --no-cache bash cargo clang-dev curl gcc linux-headers make musl-dev \
            openssl-dev pcre2-dev zlib-dev; \
    else \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates cargo; \
    fi
WORKDIR /src
COPY . .
# Where an official image's nginx source comes from, in place of nginx.org.
ARG NGINX_MIRROR
# Behind a proxy that re-signs TLS, pass its certificates: --secret id=ca,src=FILE
RUN --mount=type=secret,id=ca \
    if [ -f /run/secrets/ca ]; then export CARGO_HTTP_CAINFO=/run/secrets/ca CURL_CA_BUNDLE=/run/secrets/ca; fi \
    && scripts/build/module \
    && rm -r target

FROM ${BASE}
# The user owns what nginx writes by default, so a mounted configuration need not move any of it.
# An official image's entrypoint also writes to conf.d.
RUN if command -v apk; then \
        apk add --no-cache libgcc; \
    elif ! command -v nginx; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates nginx \
        && rm -r /var/lib/apt/lists/*; \
    fi \
    && mkdir -p /var/lib/nginx \
    && chown 33 /run /var/lib/nginx \
    && if [ -d /var/cache/nginx ]; then chown 33 /var/cache/nginx /etc/nginx/conf.d; fi \
    && ln -sf /dev/stdout /var/log/nginx/access.log \
    && ln -sf /dev/stderr /var/log/nginx/error.log
COPY --from=build /src/dist/ngx_http_fanout_module.so /usr/lib/nginx/modules/
COPY nginx-conf/image.conf /etc/nginx/nginx.conf

# Debian's www-data on every base, so that a spool's volume outlasts a change of base.
# By number, so that Kubernetes can tell that it is not root.
USER 33:33
EXPOSE 8080
STOPSIGNAL SIGQUIT
CMD ["nginx", "-g", "daemon off;"]
