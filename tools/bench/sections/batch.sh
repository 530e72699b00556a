# shellcheck shell=bash
# Measures whether an item costs more in a batch that has many items.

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
