# shellcheck shell=bash
# Starts, reads and stops the processes of the benchmark and the soak.
# Source it after scripts/lib.sh. Whatever it starts ends with the script.

need curl iproute2 jq openssl procps

WORK=$(mktemp -d)
# Under root, workers run as nobody.
chmod 755 "$WORK"
cp "$ROOT/bench/conf/common.conf" "$WORK"
ulimit -n "$(ulimit -Hn)"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=fleet \
    -addext subjectAltName=DNS:fleet -keyout "$WORK/fleet.key" -out "$WORK/fleet.crt" 2>/dev/null

stop() {
    kill "$@" 2>/dev/null || true
    wait "$@" 2>/dev/null || true
}

stop_all() {
    local running
    mapfile -t running < <(jobs -p)
    ((${#running[@]} == 0)) || stop "${running[@]}"
}

trap 'stop_all; rm -rf "$WORK"' EXIT

# await WHAT COMMAND...: waits up to a minute for the command to succeed.
await() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || die "gave up waiting for $what"
        sleep 0.02
    done
}

# free_ports COUNT: prints the first of a run of unused ports, below those that clients are given.
free_ports() {
    local first
    while first=$((10000 + RANDOM % 20000)); do
        [[ -n $(ss -Htln "sport >= :$first and sport < :$((first + $1))") ]] || break
    done
    echo "$first"
}

# listening PID PORT: fails for good if that process has ended.
listening() {
    kill -0 "$1" 2>/dev/null || die "the server for port $2 did not start"
    [[ -n $(ss -Htln "sport = :$2") ]]
}

# start_fleet COUNT [OPTION]...: sets SERVERS, and FLEET_PORT and FIRST to the first one's port.
start_fleet() {
    SERVERS=$1
    shift
    FLEET_PORT=$(free_ports "$SERVERS")
    FIRST=$FLEET_PORT
    "$FLEET" --port "$FIRST" --count "$SERVERS" "$@" >/dev/null &
    await "the fleet" listening $! $((FIRST + SERVERS - 1))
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

# start_nginx TEMPLATE PORT [WRAPPER]...: runs nginx with one worker, after replacing each @NAME@
# of the template by that variable. Sets MASTER, WORKER, URL and LOG.
start_nginx() {
    local conf prefix PORT=$2
    conf=$(<"$1")
    shift 2
    while [[ $conf =~ @([A-Z_]+)@ ]]; do
        conf=${conf//"${BASH_REMATCH[0]}"/"${!BASH_REMATCH[1]}"}
    done

    prefix=$WORK/nginx-$PORT
    mkdir -p "$prefix"
    echo "$conf" >"$prefix/nginx.conf"
    # shellcheck disable=SC2034 # for the caller
    URL=http://127.0.0.1:$PORT
    LOG=$prefix/error.log

    "$@" "$TEST_NGINX_BINARY" -p "$prefix" -c nginx.conf -e "$LOG" \
        -g "daemon off; pid nginx.pid; error_log $LOG error;" &
    MASTER=$!
    await nginx listening "$MASTER" "$PORT"
    await "the worker" find_worker
}

# Puts an HTTPS port in front of each server, and points FIRST at the first of those.
start_tls() {
    local first i
    first=$(free_ports "$SERVERS")
    for ((i = 0; i < SERVERS; i++)); do
        echo "upstream s$i { server 127.0.0.1:$((FIRST + i)); keepalive 32; keepalive_requests 1000000; }"
        echo "server { listen 127.0.0.1:$((first + i)) ssl; location / { proxy_pass http://s$i; } }"
    done >"$WORK/tls-servers.conf"
    start_nginx "$ROOT/bench/conf/tls.conf" "$first"
    FIRST=$first
}

# Fails if nginx has logged a crash, a panic or an alert.
check_log() {
    ! grep -m 10 -E '\[(crit|alert|emerg)\]|panic' "$LOG" >&2 || die "nginx logged the lines above"
}

# worker_kib FIELD: prints a line of the worker's /proc status, such as RssAnon.
worker_kib() { awk -v field="$1:" '$1 == field { print $2 }' "/proc/$WORKER/status"; }
