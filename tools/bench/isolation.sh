# shellcheck shell=bash
# shellcheck disable=SC2034 # most capitals here are for the configurations
# The sections that measure what one location's trouble, or size, costs the rest of the worker.

# Each is a path, and what it answers 60 MB of.
# shellcheck disable=SC2016 # Markdown
LARGE=(
    '/format/json?body=records.json|`json`, of JSON'
    '/format/json?body=indented.json|`json`, of JSON with a line for each number'
    '/format/json?body=control.txt|`json`, of control characters'
    '/format/json?body=binary.txt|`json`, as base64'
    '/format/json?body=control.gz|`json`, gzipped a thousandfold'
    '/format/json?body=empty.gz|`json`, behind 300,000 empty gzip streams'
    '/format/json?body=string.json&ids=1|`json`, of one string of escapes'
    '/format/ndjson?body=control.txt|`ndjson`, of control characters'
    '/format/bodies?body=control.txt|`bodies`, of control characters'
    '/format/merge?body=records.json|`merge`, of arrays'
    '/format/merge?body=keys.json|`merge`, of 5 million keys'
    '/format/merge?body=repeats.json|`merge`, of one key 12 million times'
    '/format/merge?body=nested.json|`merge`, nested 500 deep'
    '/format/prometheus?body=scrape.txt|`prometheus`, of one family'
    '/format/prometheus?body=families.txt|`prometheus`, of a family for each line'
    '/format/prometheus?body=label.txt|`prometheus`, of one label for each body'
    '/format/raw?body=string.json&ids=1|`raw`'
    '/streamed?body=string.json|`raw`, streamed'
    '/http2?body=records.json|`json`, from an HTTP/2 server'
    '/format/html?body=records.json|`html`'
    '/set?body=string.json|20 `fanout_set` values'
    '/jq?body=records.json|`jq`, of records'
    '/judge?body=records.json|`fanout_success_if` and `fanout_agree`'
    '/batch?one.batch|A batch of one item'
    '/batch?many.batch|A batch of 1,000 items'
    '/proxy/large?|`proxy_pass`'
)

# misbehave ARGUMENT...: starts faults.pl, and sets FAULT to its process.
misbehave() {
    rm -f "$SCRATCH/ready"
    perl "$ROOT/tools/bench/faults.pl" "$@" >"$SCRATCH/ready" &
    FAULT=$!
    await "$FAULT" "faults.pl $1" test -s "$SCRATCH/ready"
}

start_troubles() {
    local dead format
    mkdir -p "$SCRATCH/bodies"
    (cd "$SCRATCH/bodies" && perl "$ROOT/tools/bench/bodies.pl")
    FILES=$(free_ports 2)
    SECOND=$((FILES + 1))
    start_worker "$ROOT/tools/bench/conf/files.conf" "$FILES"

    start_fleet 1 --delay-ms 90000
    HUNG=$FIRST
    dead=$(free_ports 1)
    misbehave dead "$dead"

    start_fleet 10 --body-bytes 200 --delay-ms 2
    HEALTHY=$(for_each_server 'server 127.0.0.1:%;')
    FOUR="server 127.0.0.1:$dead fail_timeout=2s; $(SERVERS=3 for_each_server 'server 127.0.0.1:%;')"
    # shellcheck disable=SC2016 # nginx's variables
    {
        INCLUDES=$(for_each_server '<!--#include virtual="/to$uri?%" -->')
        SETS=$(echo 'fanout_set $whole source "";' && seq -f 'fanout_set $v%g source /items;' 19)
        FORMATS=$(for format in json ndjson bodies merge prometheus raw html; do
            printf 'location /format/%s { fanout_map $arg_ids http://127.0.0.1:%s/$arg_body; fanout_format %s; }\n' \
                $format "$FILES" $format
        done)
    }
    cc -O2 -Wall -Werror -shared -fPIC -o "$SCRATCH/turns.so" "$ROOT/tools/bench/turns.c"
}

# start_isolation WORKER_CONNECTIONS [MAX_MEMORY]
start_isolation() {
    SLOTS=$1 MEMORY=${2:-512m}
    GATEWAY_PORT=$(free_ports 1)
    start_worker "$ROOT/tools/bench/conf/isolation.conf" "$GATEWAY_PORT" \
        taskset -c "$WORKER_CORE" env LD_PRELOAD="$SCRATCH/turns.so"
}

# probe SERIES CLIENTS URLS: records SERIES.p99 and SERIES.failed, and leaves each request's
# milliseconds in the series "times". An answer must have all ten bodies.
probe() {
    fetch_parallel "$2" --no-fail-with-body -o /dev/null -w '%{time_total} %{http_code} %{size_download}\n' "$3" \
        >"$SCRATCH/probes" || true
    awk '{ print $1 * 1000 }' "$SCRATCH/probes" >"$SAMPLES/times"
    record "$1.p99" "$(percentile 99 3 <"$SAMPLES/times")"
    record "$1.failed" "$(awk '$2 != 200 || $3 < 2000' "$SCRATCH/probes" | wc -l)"
}

most() { percentile 100 0 <"$SAMPLES/$1"; }

# hang NAME WORKER_CONNECTIONS
hang() {
    local before
    start_isolation "$2"
    probe warm 4 "$URL/$1/healthy?[1-40]"
    probe "$1-$2-quiet" 4 "$URL/$1/healthy?[1-1000]"

    before=$(FLEET_PORT=$HUNG fleet_count requests)
    misbehave clients "$GATEWAY_PORT" 500 "/$1/hung?$(ids 100)"
    FLEET_PORT=$HUNG await "$WORKER" "tasks to hang" fleet_reached $((before + 150))
    probe "$1-$2-hung" 4 "$URL/$1/healthy?[1-1000]"
    stop_gateway
    stop "$FAULT"
}

turn_is_logged() { (($(grep -c '^longest turn' "$LOG") > $1)); }

# longest_turn: prints the milliseconds of the longest turn of the loop since the last call.
longest_turn() {
    local before
    before=$(grep -c '^longest turn' "$LOG" || true)
    kill -URG "$WORKER"
    await "$WORKER" "the worker's longest turn" turn_is_logged "$before"
    calc "$(sed -n 's/^longest turn //p' "$LOG" | tail -n 1) / 1000"
}

# answer_large SERIES PATH
answer_large() {
    local posted=() before
    [[ $2 != /batch* ]] || posted=(-H 'Content-Type: application/json' --data-binary "@$SCRATCH/bodies/${2#*\?}")
    start_isolation 1024 2048m
    probe warm 1 "$URL/fanout/healthy"
    longest_turn >/dev/null
    before=$(worker_kib VmHWM)

    fetch "${posted[@]}" -o /dev/null "$URL$2&$(ids 15)"
    record "$1" "$(longest_turn)"
    record "$1.memory" "($(worker_kib VmHWM) - $before) * 1024 / 60e6"
    ! grep -m 3 '\[error\]' "$LOG" >&2 || die "$2 had the failures above"
    stop_gateway
}

# hoard NAME
hoard() {
    start_isolation 4096
    misbehave clients "$GATEWAY_PORT" 200 "/$1/large?$(ids 15)"
    probe "$1-hoard" 4 "$URL/$1/healthy?[1-2000]"
    record "$1-hoard.peak" "$(worker_kib VmHWM) / 1024"
    stop "$FAULT"
    sleep 2.5
    record "$1-hoard.after" "$(worker_kib VmRSS) / 1024"
    stop_gateway
}

# lose_server NAME
lose_server() {
    local start=$EPOCHREALTIME
    start_isolation 1024
    probe "$1-dead" 1 "$URL/$1/four?[1-2000]"
    record "$1-dead.slow" "$(awk '$1 >= 200' "$SAMPLES/times" | wc -l)"
    record "$1-dead.periods" "int(($EPOCHREALTIME - $start) / 2) + 1"
    stop_gateway
}

section_isolation() {
    local round index name slots run longest=0 merging=0
    start_troubles
    for ((round = 0; round < ${ROUNDS:-3}; round++)); do
        hang fanout 1024
        for name in fanout proxy; do
            hang $name 4096
            hoard $name
        done
        for index in "${!LARGE[@]}"; do
            answer_large "large-$index" "${LARGE[index]%|*}"
        done
    done
    lose_server fanout
    lose_server proxy

    heading '500 requests hang' "\`worker_connections\`" 'p99 before, ms' 'p99 meanwhile, ms' Failures
    for run in fanout-1024 fanout-4096 proxy-4096; do
        row "${TITLE[${run%-*}]}" "${run#*-}" "$(median $run-quiet.p99 1)" "$(median $run-hung.p99 1)" "$(most $run-hung.failed)"
    done
    for slots in 1024 4096; do
        name="500 fan-outs hang, $slots connections"
        target "$name: healthy requests that fail" "$(most fanout-$slots-hung.failed)" '' '<=' 0
        target "$name: their p99 against the quiet one" "$(ratio fanout-$slots-{hung,quiet}.p99)" × '<=' 2
    done

    echo
    heading '60 MB' 'Longest turn of the loop, ms' 'Peak memory, times the bodies'
    for index in "${!LARGE[@]}"; do
        name=${LARGE[index]#*|} run=$(median "large-$index" 1)
        row "$name" "$run" "$(median "large-$index.memory" 1)"
        [[ $name == *proxy_pass* ]] || longest=$(calc "$run > $longest ? $run : $longest" 1)
        run=$(median "large-$index.memory" 1)
        [[ $name != *merge* ]] || merging=$(calc "$run > $merging ? $run : $merging" 1)
    done
    target '60 MB in each format: the longest turn of the loop' "$longest" ' ms' '<=' 20
    target "60 MB as \`merge\`: memory against the bodies" "$merging" × '<=' 6

    echo
    heading '200 clients do not read' 'Peak MiB' 'MiB after they leave' 'Healthy p99, ms' Failures
    for name in fanout proxy; do
        row "${TITLE[$name]}" "$(most $name-hoard.peak)" "$(most $name-hoard.after)" \
            "$(median $name-hoard.p99 1)" "$(most $name-hoard.failed)"
    done
    target '200 clients do not read: healthy requests that fail' "$(most fanout-hoard.failed)" '' '<=' 0
    target "200 clients do not read: resident size against \`fanout_max_memory\`" \
        "$(calc "$(most fanout-hoard.peak) / 512" 2)" × '<=' 1.25

    echo
    heading 'One server of four is dead' 'Requests that wait for it, of 2,000' "Periods of \`fail_timeout\`" Failures
    for name in fanout proxy; do
        row "${TITLE[$name]}" "$(most $name-dead.slow)" "$(most $name-dead.periods)" "$(most $name-dead.failed)"
    done
    (($(most fanout-dead.slow) > 0)) || die "no request met the dead server"
    target "One server is dead: requests that wait or fail, in each \`fail_timeout\`" \
        "$(calc "($(most fanout-dead.slow) + $(most fanout-dead.failed)) / $(most fanout-dead.periods)" 2)" '' '<=' 1
}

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
