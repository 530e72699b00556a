# shellcheck shell=bash
# Measures whether a pool, an upstream or a chain costs more for each part at ten times the size.

fan_out() { fetch -o /dev/null "$URL$1?$(ids "$2")#[1-$3]"; }

descriptors_at_most() { (($(descriptors) <= $1)); }

# close_pool SERVER_PID OTHER_DESCRIPTORS
close_pool() {
    stop "$1"
    # Reading the worker's descriptors costs it nothing.
    await "$WORKER" "the pool to close" descriptors_at_most "$2"
}

# measure_scale TIMES
measure_scale() {
    local start slow others i
    for ((i = 0; i < 500 * $1; i++)); do
        echo "server 127.0.0.1:$((QUICK + i % 10)) weight=$((i % 3 + 1));"
    done >"$SCRATCH/servers.conf"
    # shellcheck disable=SC2016 # nginx's variables
    seq $((3000 * $1)) | awk '{
        printf "fanout_task t%d http://127.0.0.1/%s;\n", $1, ($1 > 1 ? "$v1/$v" $1 - 1 " after=t" $1 - 1 : "")
        printf "fanout_set $v%d t%d /v;\n", $1, $1 }' >"$SCRATCH/chain.conf"

    start_fleet 1 --delay-ms 1500
    slow=$!
    start_worker "$ROOT/tools/bench/conf/scale.conf" "$(free_ports 1)" taskset -c "$WORKER_CORE"

    for i in zone hash; do
        fan_out /$i 100 10
        spend "$i-$1" 30000 fan_out /$i 100 300
    done
    others=$(descriptors)
    fan_out /pool $((800 * $1)) 1
    # The last client's connection may still have been among the others.
    (($(descriptors) - others >= 800 * $1 - 1)) || die "the pool did not fill"
    spend "pool-$1" $((800 * $1)) close_pool "$slow" "$others"

    start=$EPOCHREALTIME
    "$TEST_NGINX_BINARY" -tq -p "${LOG%/*}" -c nginx.conf -e stderr -g 'pid test.pid;'
    record "chain-$1" "($EPOCHREALTIME - $start) * 1e6 / (3000 * $1)"
    stop_gateway
}

section_scale() {
    local round kind QUICK
    # shellcheck disable=SC2016 # Markdown
    local -A what=(
        [pool]='Closing one of 800 idle connections'
        [zone]='A task, on a `zone` of 500 weighted servers'
        [hash]='The same with `hash=`'
        [chain]='`nginx -t`, for each of 3,000 chained tasks with a `fanout_set`'
    )
    start_fleet 10 --body-bytes 200
    QUICK=$FIRST
    for ((round = 0; round < ${ROUNDS:-5}; round++)); do
        measure_scale 1
        measure_scale 10
    done

    heading '' 'µs' 'µs at ten times the size'
    for kind in pool zone hash chain; do
        row "${what[$kind]}" "$(median $kind-1 1)" "$(median $kind-10 1)"
        target "${what[$kind]}: ten times the size against that" "$(ratio $kind-{10,1})" × '<=' 1.5
    done
}
