# shellcheck shell=bash
# Measures what hedging does to the slowest answers, and how many requests it adds.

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
