# shellcheck shell=bash
# An nginx like that of nginx.org's packages and the official image. Source it after common.sh.

# build_official: builds it from the embedded nginx's source, and prints the path of its tree.
build_official() {
    local tree=$BUILD/nginx-official kind flags=(
        --prefix=/etc/nginx --sbin-path=/usr/sbin/nginx --modules-path=/usr/lib/nginx/modules
        --conf-path=/etc/nginx/nginx.conf --pid-path=/run/nginx.pid --lock-path=/run/nginx.lock
        --error-log-path=/var/log/nginx/error.log --http-log-path=/var/log/nginx/access.log
        --user=nginx --group=nginx --with-{compat,file-aio,threads,mail,mail_ssl_module,stream}
        --with-http_{addition,auth_request,dav,flv,gunzip,gzip_static,mp4,random_index}_module
        --with-http_{realip,secure_link,slice,ssl,stub_status,sub,v2,v3}_module
        --with-stream_{realip,ssl,ssl_preread}_module
        # The packages have -O2 too, which only makes this take longer.
        '--with-cc-opt=-g -fstack-protector-strong -Wformat -Werror=format-security -fPIC'
        '--with-ld-opt=-Wl,-z,relro -Wl,-z,now -Wl,--as-needed -pie'
    )
    for kind in client-body proxy fastcgi uwsgi scgi; do
        flags+=("--http-$kind-temp-path=/var/cache/nginx/${kind%-body}_temp")
    done

    build_nginx "$tree" "${flags[@]}"
    echo "$tree"
}

# pack_source TREE FOLDER: writes there the tarball of that source, laid out and named as on nginx.org.
pack_source() {
    local name
    name=nginx-$(sed -nE 's/^#define NGINX_VERSION +"(.*)"/\1/p' "$1/src/core/nginx.h")
    tar -czf "$2/$name.tar.gz" -C "$1" --transform "s|^auto/configure$|configure|;s|^|$name/|" auto conf src
}

# start_mirror NGINX FOLDER: serves that folder on loopback, and sets MIRROR to its URL. Needs server.sh.
start_mirror() {
    local port
    port=$(free_ports 1)
    mkdir "$SCRATCH/mirror"
    cat >"$SCRATCH/mirror/nginx.conf" <<END
$(worker_user)
error_log stderr crit;
events {}
http {
    $(private_paths)
    server { listen 127.0.0.1:$port; root $2; }
}
END
    start_nginx "$1" "" "$SCRATCH/mirror/nginx.conf"
    # shellcheck disable=SC2034 # the caller reads it
    MIRROR=http://127.0.0.1:$port
}
