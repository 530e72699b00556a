# shellcheck shell=bash
# Starts and reads the processes of the benchmark and the soak. Source it after scripts/lib/common.sh.

# shellcheck source=scripts/lib/server.sh
. "$ROOT/scripts/lib/server.sh"

need curl iproute2 jq openssl procps

private_paths | cat - "$ROOT/tools/bench/conf/common.conf" >"$SCRATCH/common.conf"
ulimit -n "$(ulimit -Hn)"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=fleet \
    -addext subjectAltName=DNS:fleet -keyout "$SCRATCH/fleet.key" -out "$SCRATCH/fleet.crt" 2>/dev/null

stop() {
    kill "$@" 2>/dev/null || true
    wait "$@" 2>/dev/null || true
}

listening() { [[ -n $(ss -Htln "sport = :$1") ]]; }

# start_fleet COUNT [OPTION]...: sets SERVERS, and FLEET_PORT and FIRST to the first one's port.
start_fleet() {
    SERVERS=$1
    shift
    FLEET_PORT=$(free_ports "$SERVERS")
    FIRST=$FLEET_PORT
    "$FLEET" --port "$FIRST" --count "$SERVERS" "$@" >/dev/null &
    await $! "the fleet" listening $((FIRST + SERVERS - 1))
}

# fleet_count NAME: prints a counter of the fleet. It starts no program, so the reading is prompt.
fleet_count() {
    local socket answer
    exec {socket}<>"/dev/tcp/127.0.0.1/$FLEET_PORT"
    printf 'GET /stats HTTP/1.0\r\n\r\n' >&"$socket"
    read -r -d '}' -u "$socket" answer
    exec {socket}>&-
    [[ $answer =~ \"$1\":([0-9]+) ]]
    echo "${BASH_REMATCH[1]}"
}

# upstream NAME: prints a block that lists the servers.
upstream() { echo "upstream $1 { $(for_each_server 'server 127.0.0.1:%;') }"; }

# for_each_server FORMAT: prints a line for each server, with its port in place of each %.
for_each_server() {
    local port
    for ((port = FIRST; port < FIRST + SERVERS; port++)); do
        echo "${1//%/$port}"
    done
}

find_worker() { WORKER=$(pgrep -nP "$MASTER"); }

# fill_template FILE: prints it with each @NAME@ replaced by that variable.
fill_template() {
    local conf
    conf=$(<"$1")
    while [[ $conf =~ @([A-Z_]+)@ ]]; do
        conf=${conf//"${BASH_REMATCH[0]}"/"${!BASH_REMATCH[1]}"}
    done
    echo "$conf"
}

# start_worker TEMPLATE PORT [WRAPPER]...: runs nginx with one worker. Sets MASTER, WORKER, URL and LOG.
start_worker() {
    local PORT=$2 prefix=$SCRATCH/nginx-$2
    mkdir -p "$prefix"
    fill_template "$1" >"$prefix/nginx.conf"
    shift 2
    # shellcheck disable=SC2034 # for the caller
    URL=http://127.0.0.1:$PORT
    LOG=$prefix/error.log

    "$@" "$TEST_NGINX_BINARY" -p "$prefix" -c nginx.conf -e "$LOG" \
        -g "daemon off; pid nginx.pid; error_log $LOG error;" &
    MASTER=$!
    await "$MASTER" nginx listening "$PORT"
    await "$MASTER" "the worker" find_worker
}

# Puts an HTTPS port in front of each server, and points FIRST at the first of those.
start_tls() {
    local first i
    first=$(free_ports "$SERVERS")
    for ((i = 0; i < SERVERS; i++)); do
        echo "upstream s$i { server 127.0.0.1:$((FIRST + i)); keepalive 32; keepalive_requests 1000000; }"
        echo "server { listen 127.0.0.1:$((first + i)) ssl http2; location / { proxy_pass http://s$i; }"
        echo "    location = /resumed { return 200 \$ssl_session_reused; } }"
    done >"$SCRATCH/tls-servers.conf"
    start_worker "$ROOT/tools/bench/conf/tls.conf" "$first"
    FIRST=$first
}

# Fails if nginx has logged a crash, a panic or an alert.
check_log() {
    ! grep -m 10 -E '\[(crit|alert|emerg)\]|panic' "$LOG" >&2 || die "nginx logged the lines above"
}

# worker_kib FIELD: prints a line of the worker's /proc status, such as RssAnon.
worker_kib() { awk -v field="$1:" '$1 == field { print $2 }' "/proc/$WORKER/status"; }

descriptors() { find "/proc/$WORKER/fd" -mindepth 1 | wc -l; }
