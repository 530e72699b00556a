# shellcheck shell=bash
# Measures the memory of tasks that are in flight, and of tasks that are queued.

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
