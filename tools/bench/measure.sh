# shellcheck shell=bash
# What the sections share: the gateway, the load, and checks that an answer is right.

WORKER_CORE=${WORKER_CORE:-0}
LOAD_CORE=${LOAD_CORE:-1}
export LC_ALL=C

CLIENTS=4
# A section may override these: the gateway's file in conf/, and a command to run it under.
GATEWAY=gateway
TRACER=()

# shellcheck disable=SC2016,SC2034 # Markdown, for the sections
declare -A TITLE=(
    [floor]='The floor'
    [fanout]='This module'
    [capture]='Lua `capture_multi`'
    [checked]='Lua `capture_multi`, JSON checked'
    [threads]='Lua `thread.spawn`'
    [timers]='Lua `timer.at` pool'
    [proxy]='`proxy_pass`'
    [njs]='njs `Promise.all`'
)

# Pins this script, and so the servers and clients that it starts, to the core that is not the worker's.
use_load_core() { taskset -pc "$LOAD_CORE" $$ >/dev/null; }

build_floor() {
    local tree
    tree=$(system_tree)
    cc -O2 -Wall -Werror -shared -fPIC -o "$SCRATCH/floor.so" "$ROOT/tools/bench/peers/floor.c" \
        -I"$tree"/{objs,src/{core,event,event/modules,event/quic,os/unix,http,http/modules,http/v2,http/v3}}
}

# Starts a fresh worker, so that no run inherits another's heap or pool.
start_gateway() {
    {
        upstream fleet
        for_each_server 'upstream s% { server 127.0.0.1:%; keepalive 32; keepalive_requests 1000000; }'
    } >"$SCRATCH/upstreams.conf"
    for_each_server "location = /to/% { internal; proxy_pass http://s%/item; }" >"$SCRATCH/locations.conf"

    start_worker "$ROOT/tools/bench/conf/$GATEWAY.conf" "$(free_ports 1)" \
        taskset -c "$WORKER_CORE" "${TRACER[@]}"
    # Once it answers, the worker has finished starting.
    curl -s --noproxy '*' -o /dev/null "$URL/to/$FIRST"
}

stop_gateway() {
    check_log
    stop "$MASTER"
}

# fetch_parallel CLIENTS CURL_ARGUMENT...
fetch_parallel() { fetch --no-progress-meter --parallel --parallel-immediate --parallel-max "$@"; }

# repeat PATH COUNT
repeat() { fetch_parallel "$CLIENTS" -o /dev/null "$URL/$1?[1-$2]"; }

# expect WHAT FILTER: the JSON on standard input must pass the jq filter.
expect() { [[ $(jq "$2") == true ]] || die "wrong answer from $1"; }

# check CONTESTANT: one request must reach each server once and bring back its whole body.
check() {
    local before sample=http://127.0.0.1:$FLEET_PORT/item filter

    if [[ $1 == floor ]]; then
        filter=".received == $SERVERS * $(fetch -i "$sample" | wc -c)"
    else
        filter=".succeeded == $SERVERS and
                [.results[].body] == [$(fetch "$sample") | .port += range($SERVERS)]"
    fi

    before=$(fleet_count requests)
    fetch "$URL/$1" | expect "$1" "$filter"
    (($(fleet_count requests) - before == SERVERS)) || die "$1 did not call each server once"
}

# fleet_reached COUNT
fleet_reached() { (($(fleet_count requests) >= $1)); }

worker_ns() {
    local ns
    read -r ns _ <"/proc/$WORKER/schedstat"
    echo "$ns"
}

# load NAME PATH: two seconds of wrk. Records NAME.cpu (µs a task), NAME.rate (tasks a second),
# NAME.p50 and NAME.p99 (ms), and NAME.memory (peak MiB).
load() {
    local wrk start end p50 p99 errors
    # Fills the pool, which takes a second or two when each connection needs a handshake.
    fetch_parallel "$CLIENTS" -o /dev/null "$URL$2#[1-$((CLIENTS * 4))]"

    wrk -t 1 -c "$CLIENTS" -d 2s --timeout 10s -s "$ROOT/tools/bench/wrk.lua" "$URL$2" >"$SCRATCH/wrk" &
    wrk=$!

    # The window leaves out the start, and the requests that wrk abandons at the end.
    sleep 0.4
    start=("$(fleet_count requests)" "$(worker_ns)" "$EPOCHREALTIME")
    sleep 1.4
    end=("$(fleet_count requests)" "$(worker_ns)" "$EPOCHREALTIME")
    wait "$wrk"

    read -r p50 p99 errors < <(tail -n 1 "$SCRATCH/wrk")
    ((errors == 0)) || die "$errors requests to $1 failed"
    record "$1.cpu" "$((end[1] - start[1])) / 1000 / $((end[0] - start[0]))"
    record "$1.rate" "$((end[0] - start[0])) / (${end[2]} - ${start[2]})"
    record "$1.p50" "$p50 / 1000"
    record "$1.p99" "$p99 / 1000"
    record "$1.memory" "$(worker_kib VmHWM) / 1024"
}

# spend SERIES UNITS COMMAND...: records the worker's microseconds of CPU for each unit of work.
spend() {
    local before
    before=$(worker_ns)
    "${@:3}"
    record "$1" "$(($(worker_ns) - before)) / 1000 / $2"
}

# timed SERIES CLIENTS URLS: records the milliseconds that each request takes.
timed() {
    fetch_parallel "$2" -o /dev/null -w '%{time_total}\n' "$3" | awk '{ print $1 * 1000 }' >>"$SAMPLES/$1"
}

# ids COUNT: a query for fanout_map.
ids() { echo "ids=$(seq -s , "$1")"; }
