# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables in capitals are for the configurations
# Measures how fast jobs are stored, with and without a backlog.

pending() { fetch "$URL/metrics" | sed -n 's/^fanout_spool_pending //p'; }

has_pending() { (($(pending) >= $1)); }

# Of the worker's threads together.
process_ns() { awk '{ ns += $1 } END { printf "%.0f\n", ns }' "/proc/$WORKER"/task/*/schedstat; }

# accept NAME PATH: three seconds of 200 clients. Records NAME.rate (jobs a second), NAME.cpu (µs a job,
# until its last task has been sent) and NAME.p99 (ms).
accept() {
    local sent ns jobs p99 errors
    fetch_parallel 200 -o /dev/null "$URL$2?[1-400]"
    sleep 0.3
    sent=$(fleet_count requests) ns=$(process_ns)

    wrk -t 1 -c 200 -d 3s --timeout 10s -s "$ROOT/tools/bench/wrk.lua" "$URL$2" >"$SCRATCH/wrk"
    read -r _ p99 errors < <(tail -n 1 "$SCRATCH/wrk")
    ((errors == 0)) || die "$errors requests to $2 failed"
    jobs=$(awk '/requests in/ { print $1 }' "$SCRATCH/wrk")
    await "$WORKER" "the tasks of $2" fleet_reached $((sent + jobs * SERVERS))

    record "$1.rate" "$(awk '/^Requests.sec/ { print $2 }' "$SCRATCH/wrk")"
    record "$1.cpu" "($(process_ns) - $ns) / 1000 / $jobs"
    record "$1.p99" "$p99 / 1000"
}

# take_turn NAME PATH: with the spool of that name.
take_turn() {
    local SPOOL=$1
    start_gateway
    accept "$@"
    stop_gateway
}

section_spool() {
    local GATEWAY=spool SPOOL=backlog round name dead kib seconds rounds=${ROUNDS:-7}
    # shellcheck disable=SC2016 # Markdown
    local -A who=([detach]='`detach`' [persist]='`persist`' [backlog]='`persist`, beside a million tasks for dead servers')

    start_fleet 10 --body-bytes 200
    dead=$(free_ports 10)
    FIRST=$dead upstream dead >"$SCRATCH/dead.conf"

    start_gateway
    fetch_parallel 200 -o /dev/null "$URL/outage?[1-100000]"
    await "$WORKER" 'a million stored tasks' has_pending 1000000
    sleep 5
    kib=$(worker_kib VmHWM)
    record size "$(du -cb "$SCRATCH/backlog" | tail -n 1 | cut -f 1) / 2^20"
    stop_gateway

    for ((round = 0; round < rounds; round++)); do
        take_turn detach /detach
        rm -rf "$SCRATCH/persist"
        take_turn persist /persist
        take_turn backlog /persist
    done

    start_gateway
    "$FLEET" --port "$dead" --count 10 >/dev/null &
    seconds=$SECONDS
    while sleep 1 && has_pending 1; do
        ((SECONDS - seconds < 600)) || die 'the backlog has not drained'
    done
    seconds=$((SECONDS - seconds))
    (($(FLEET_PORT=$dead fleet_count requests) >= 1000000)) || die 'tasks of the backlog were lost'
    record memory "$(printf '%s\n' "$kib" "$(worker_kib VmHWM)" | sort -n | tail -n 1) / 1024"
    stop_gateway

    heading '' 'Jobs accepted a second' 'µs of CPU a job' 'p99, ms'
    for name in detach persist backlog; do
        row "${who[$name]}" "$(median $name.rate 0)" "$(median $name.cpu 0)" "$(median $name.p99 0)"
    done
    echo
    echo "The million tasks took $(median size 0) MiB on disk, and were delivered in $seconds s once their servers were back."

    target "Jobs accepted: \`persist\` against \`detach\`" "$(ratio persist.rate detach.rate)" × '>=' 0.5
    target 'Jobs accepted: with a backlog of a million tasks against with none' "$(ratio backlog.rate persist.rate)" × '>=' 0.8
    target 'Peak memory of a worker that stores and delivers that backlog' "$(median memory 1)" ' MiB' '<' 32
}
