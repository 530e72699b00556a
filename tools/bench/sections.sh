# shellcheck shell=bash
# The measurements. Each prints a table, sets figures against their targets, or both.

CONTESTANTS=(floor fanout capture checked threads timers njs)
CLIENTS=4

# A section may override these for the gateway that it starts. The peers read answers into BUFFER.
export GATEWAY=gateway SCHEME=http BUFFER=4k
export TRACER=()

section_cpu() {
    local name
    start_fleet 100 --body-bytes 200
    contest 15 "${CONTESTANTS[@]}"

    target "CPU a task: ${TITLE[capture]} against this module" "$(ratio capture.cpu fanout.cpu)" × '>=' 1.75
    for name in threads timers njs; do
        target "CPU a task: ${TITLE[$name]} against this module" "$(ratio $name.cpu fanout.cpu)" × '>' 1
    done
    target 'CPU a task: this module against the floor' "$(ratio fanout.cpu floor.cpu)" × '<=' 1.3
}

# ahead LOAD TIMES
ahead() { target "$1: ${TITLE[capture]} against this module" "$(ratio capture.cpu fanout.cpu)" × '>=' "$2"; }

section_few() {
    start_fleet 10 --body-bytes 200
    contest 7 "${CONTESTANTS[@]}"
    ahead '10 tasks' 1.25
}

# The floor can neither read an answer in pieces nor speak TLS, so these two go without it.
section_large() {
    local BUFFER=72k
    start_fleet 100 --body-bytes 65536
    contest 7 "${CONTESTANTS[@]:1}"
    ahead '64 KiB bodies' 1.2
}

section_https() {
    local SCHEME=https
    start_fleet 100 --body-bytes 200
    start_tls
    contest 7 "${CONTESTANTS[@]:1}"
    ahead HTTPS 1.3
}

# resume NAME TASKS: 200 new connections, and prints how many of them their servers saw resumed.
resume() { fetch_parallel "$CLIENTS" "$URL/$1/$2?[1-$((200 / $2))]" | tr -cd r | wc -c; }

# Many short turns in one worker, since the two are closer than the machine is steady.
section_resumed() {
    local GATEWAY=resumed INCLUDES round tasks name
    start_fleet 10
    start_tls
    # shellcheck disable=SC2034 # for the configuration
    INCLUDES=$(for_each_server '<!--#include virtual="/proxy/1" -->')
    start_gateway

    for ((round = 0; round < ${ROUNDS:-61}; round++)); do
        for tasks in 10 1; do
            for name in fanout proxy; do
                spend $name-$tasks 200 resume $name $tasks >>"$SAMPLES/$name-$tasks.resumed"
            done
        done
    done
    stop_gateway

    heading 'Connections a request' '' 'µs of CPU a connection' 'Against this module' 'Resumed, of 200'
    for tasks in 10 1; do
        for name in fanout proxy; do
            (($(median $name-$tasks.resumed 0) >= 150)) || die "$name does not resume its sessions"
            row $tasks "${TITLE[$name]}" "$(median $name-$tasks 0)" "$(ratio $name-$tasks fanout-$tasks)" \
                "$(median $name-$tasks.resumed 0)"
        done
    done
    target "CPU a resumed HTTPS connection, 10 a request: this module against ${TITLE[proxy]}" \
        "$(ratio fanout-10 proxy-10)" × '<=' 1
}

# calls PATTERN: how many of the traced system calls match, for each task.
calls() { calc "$(grep -cE "^[0-9]+ +($1)\(" "$SCRATCH/calls" || true) / 20000" 2; }

section_syscalls() {
    # Started with nginx, strace needs no right to attach to other processes.
    local skip TRACER=(strace -D -f -s 0 -o "$SCRATCH/trace")
    start_fleet 100 --body-bytes 200
    start_gateway
    check fanout

    skip=$(wc -l <"$SCRATCH/trace")
    fetch "$URL/fanout?[1-200]" >/dev/null
    tail -n +$((skip + 1)) "$SCRATCH/trace" >"$SCRATCH/calls"
    stop_gateway

    # The client's own request and answer add 0.01 to each of the first two.
    target 'Sends for each pooled task' "$(calls 'send(to|msg)?|writev?')" '' '<=' 1.02
    target 'Receives for each pooled task' "$(calls 'recv(from|msg)?|readv?')" '' '<=' 1.02
    target "\`epoll_ctl\` calls for each pooled task" "$(calls epoll_ctl)" '' '<=' 0
    target 'All system calls for each pooled task' "$(calls '[a-z0-9_]+')" '' '<' 3
}

# timed SERIES CLIENTS URLS: records the milliseconds that each request takes.
timed() {
    fetch_parallel "$2" -o /dev/null -w '%{time_total}\n' "$3" | awk '{ print $1 * 1000 }' >>"$SAMPLES/$1"
}

section_latency() {
    start_fleet 100 --body-bytes 200 --delay-ms 100
    start_gateway
    check fanout
    timed answer 1 "$URL/fanout?[1-21]"
    stop_gateway

    target '100 servers that take 100 ms each' "$(median answer 1)" ' ms' '<=' 110
}

# hold CLIENTS PATH TASKS [WRK ARGUMENT...]: sets GROWN to the bytes that the worker has gained once
# that many tasks are at the servers, which do not answer in time.
hold() {
    local before requests clients
    start_gateway
    before=$(worker_kib RssAnon)
    requests=$(fleet_count requests)

    wrk -t 1 -c "$1" -d 90s --timeout 90s "${@:4}" "$URL$2" >/dev/null &
    clients=$!
    await "$WORKER" "$3 tasks in flight" fleet_reached $((requests + $3))
    GROWN=$((($(worker_kib RssAnon) - before) * 1024))

    stop_gateway
    stop "$clients"
}

section_memory() {
    # A worker needs 2.4 descriptors for each task, and some machines allow it 20,000.
    local name thousands=$(($(ulimit -n) >= 25000 ? 10 : 8))
    local tasks=$((thousands * 1000)) what="each of $thousands,000 tasks in flight"
    heading '' "KiB for $what"
    for name in fanout capture threads timers njs; do
        start_fleet 100 --delay-ms 90000
        hold $((tasks / 100)) "/$name" $tasks
        record "$name" "$GROWN / 1024 / $tasks"
        row "${TITLE[$name]}" "$(median "$name" 1)"
        stop_servers
    done

    start_fleet 100 --delay-ms 90000
    echo 'wrk.method = "PUT"; wrk.body = string.rep("x", 16384)' >"$SCRATCH/put.lua"
    hold $((tasks / 100)) /fanout $tasks -s "$SCRATCH/put.lua"
    record sending "$GROWN / 1024 / $tasks"
    stop_servers

    start_fleet 100 --delay-ms 90000
    hold 10 "/map/serial?$(ids 10000)" 10

    target "Memory for $what" "$(median fanout 2)" ' KiB' '<=' 1.5
    target 'The same, each sending a 16 KiB body' "$(median sending 2)" ' KiB' '<=' 1.5
    target 'Memory for each of 100,000 queued tasks' $((GROWN / 100000)) ' bytes' '<=' 512
}

section_growth() {
    local round tasks path sizes=(100 1000 10000)
    start_fleet 100 --body-bytes 200

    for ((round = 0; round < ${ROUNDS:-15}; round++)); do
        for tasks in "${sizes[@]}"; do
            path="/map?$(ids "$tasks")"
            start_gateway
            fetch "$URL$path" | expect "$tasks tasks" "[.results[].body.target] == [\"/\\(range($tasks) + 1)\"]"
            load "$tasks" "$path"
            stop_gateway
        done
    done

    heading 'Tasks a request' 'µs of CPU a task' 'Tasks a second' 'Peak MiB'
    for tasks in "${sizes[@]}"; do
        row "$tasks" "$(median "$tasks.cpu" 1)" "$(median "$tasks.rate" 0)" "$(median "$tasks.memory" 0)"
    done
    target 'CPU a task at 1,000 tasks against 100' "$(ratio 1000.cpu 100.cpu)" × '<=' 1.3
    target 'CPU a task at 10,000 tasks against 100' "$(ratio 10000.cpu 100.cpu)" × '<=' 1.3
}

# spend SERIES UNITS COMMAND...: records the worker's microseconds of CPU for each unit of work.
spend() {
    local before
    before=$(worker_ns)
    "${@:3}"
    record "$1" "$(($(worker_ns) - before)) / 1000 / $2"
}

compute() { fetch "$URL$1" | expect "$1" '.rounds == 3'; }

section_compute() {
    local round
    start_fleet 1
    start_gateway
    for ((round = 0; round < ${ROUNDS:-5}; round++)); do
        spend module 1500 compute /compute
        spend lua 1500 compute /compute/lua
    done
    stop_gateway

    heading '' 'ns of CPU to encode and decode a record'
    row "\`fanout_compute\`" "$(median module 0)"
    row lua-cjson "$(median lua 0)"
    target "lua-cjson against \`fanout_compute\`" "$(ratio lua module)" × '>=' 3
}

section_hedging() {
    local round name before requests=2000
    start_fleet 3 --body-bytes 200 --delay-ms 2 --slow-one-in 50 --slow-ms 200
    start_gateway

    for ((round = 0; round < ${ROUNDS:-5}; round++)); do
        for name in unhedged hedged; do
            fetch "$URL/$name" | expect $name '.target == "/item"'
            before=$(fleet_count requests)
            rm -f "$SAMPLES/times"
            # Not wrk, which adds made-up samples after each slow answer.
            timed times 8 "$URL/$name?[1-$requests]"
            record $name.sent $(($(fleet_count requests) - before))
            record $name.p50 "$(median times 3)"
            record $name.p99 "$(percentile 99 3 <"$SAMPLES/times")"
        done
    done
    stop_gateway

    heading '' 'p50, ms' 'p99, ms' 'Requests to the replicas'
    for name in unhedged hedged; do
        row "${name^}" "$(median $name.p50 1)" "$(median $name.p99 1)" "$(median $name.sent 0)"
    done
    target 'p99 unhedged against hedged' "$(ratio unhedged.p99 hedged.p99)" × '>=' 10
    target 'Requests that hedging adds' "$(calc "$(median hedged.sent 0) * 100 / $requests - 100" 1)" % '<=' 5
}

section_streaming() {
    start_fleet 8 --body-bytes $((1024 * 1024))
    start_gateway

    fetch --limit-rate 100M "$URL/map/stream?$(ids 1000)" | {
        sleep 3
        perl -ne '$whole++ if length > 2**20; $last = $_; END { print "[$whole, $last]" }'
    } | expect 'the stream' '.[0] == 1000 and .[1].succeeded == 1000'

    target 'Worker, streaming 1,000 × 1 MiB to a slow client' $(($(worker_kib VmHWM) / 1024)) ' MiB' '<' 50
    stop_gateway
}

# write_batch flat|chained ITEMS
write_batch() {
    jq -cn --arg shape "$1" --argjson items "$2" '{requests: [range($items)
        | {id: "\(.)", method: "GET", url: "/\(.)"}
        + if $shape == "chained" and . > 0 then {dependsOn: ["\(. - 1)"]} else {} end]}' >"$SCRATCH/batch"
}

# post_batch TIMES
post_batch() {
    fetch -H 'Content-Type: application/json' --data-binary "@$SCRATCH/batch" -o "$SCRATCH/answer" "$URL/batch?[1-$1]"
}

# measure_batch flat|chained ITEMS
measure_batch() {
    local before
    start_gateway
    write_batch "$1" 1
    post_batch 1
    before=$(worker_kib VmHWM)

    write_batch "$1" "$2"
    post_batch 1
    record "$1-$2.memory" "($(worker_kib VmHWM) - $before) / $2"
    expect "a $1 batch" "[.responses[].body.target] == [\"/\\(range($2))\"]" <"$SCRATCH/answer"

    spend "$1-$2.cpu" 20000 post_batch $((20000 / $2))
    stop_gateway
}

section_batch() {
    local round shape items
    start_fleet 100 --body-bytes 200

    heading Batch Items 'µs of CPU an item' 'Peak KiB an item'
    for shape in flat chained; do
        for ((round = 0; round < ${ROUNDS:-3}; round++)); do
            measure_batch $shape 1000
            measure_batch $shape 10000
        done
        for items in 1000 10000; do
            row "${shape^}" $items "$(median $shape-$items.cpu 1)" "$(median $shape-$items.memory 2)"
        done
        target "CPU an item, $shape batch of 10,000 against 1,000" \
            "$(ratio $shape-10000.cpu $shape-1000.cpu)" × '<=' 1.3
        target "Memory an item, $shape batch of 10,000 against 1,000" \
            "$(ratio $shape-10000.memory $shape-1000.memory)" × '<=' 1.3
    done
}

# Not a measurement: keeps one contestant under the main load, for a profiler.
section_profile() {
    start_fleet 100 --body-bytes "${BODY_BYTES:-200}"
    start_gateway
    check "${CONTESTANT:-fanout}"
    say "for ${DURATION:-30} seconds: perf record -g -p $WORKER"
    wrk -t 1 -c "$CLIENTS" -d "${DURATION:-30}" "$URL/${CONTESTANT:-fanout}" >&2
    stop_gateway
}
