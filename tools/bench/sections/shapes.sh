# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables in capitals are for the configurations
# Times each program of shapes.txt on two sizes of input, beside jq itself.

SHAPE_SIZES=(5000 50000)

write_records() {
    jq -cn --argjson count "$1" '[range($count) | {id: ., name: "item number \(.)", shop: "shop-\(. % 50)",
        price: (. * 7919 % 10007 / 100), next: (. * 31 % $count), tags: ["t\(. % 7)", "t\(. % 11)"]}]' >"$SCRATCH/records-$1"
}

# time_shape NUMBER SIZE: records the microseconds of CPU of the module and of jq, whose values must be equal.
time_shape() {
    local TIMEFORMAT='%3U + %3S' records=$SCRATCH/records-$2 seconds
    spend "fanout-$1-$2" 1 fetch -o "$SCRATCH/ours" --data-binary "@$records" "$URL/$1"
    seconds=$({ time "$REAL_JQ" -c -f "$SCRATCH/$1.jq" "$records" >"$SCRATCH/theirs"; } 2>&1)
    record "jq-$1-$2" "($seconds) * 1e6"
    cmp -s "$SCRATCH"/{ours,theirs} || die "$(<"$SCRATCH/$1.jq") has another value than in jq"
}

section_shapes() {
    local GATEWAY=shapes SHAPES REAL_JQ names=() name program number size round
    local small=${SHAPE_SIZES[0]} large=${SHAPE_SIZES[1]} growth lead
    REAL_JQ=$(real_jq)
    [[ $REAL_JQ ]] || die "the section shapes needs jq $JQ_RELEASE"

    while IFS='|' read -r name program; do
        echo "$program" >"$SCRATCH/${#names[@]}.jq"
        SHAPES+="location = /${#names[@]} { fanout_set \$value \$request_body file=$SCRATCH/${#names[@]}.jq; fanout_format jq \$value; }"
        names+=("$name")
    done <"$ROOT/tools/bench/sections/shapes.txt"
    for size in "${SHAPE_SIZES[@]}"; do
        write_records "$size"
    done

    SERVERS=1 FIRST=$(free_ports 1)
    start_gateway
    for ((round = 0; round < ${ROUNDS:-5}; round++)); do
        for number in "${!names[@]}"; do
            for size in "${SHAPE_SIZES[@]}"; do
                time_shape "$number" "$size"
            done
        done
    done
    stop_gateway

    heading '' 'ms for 50,000 records' 'In jq' 'Growth from 5,000' 'In jq'
    for number in "${!names[@]}"; do
        growth=("$(ratio "fanout-$number-"{"$large","$small"})" "$(ratio "jq-$number-"{"$large","$small"})")
        lead=$(ratio {jq,fanout}"-$number-$large")
        record lead "$lead"
        record growth "${growth[0]} / (${growth[1]} > 10 ? ${growth[1]} : 10)"
        row "${names[number]}" "$(calc "$(median "fanout-$number-$large" 0) / 1000" 0)" \
            "$(calc "$(median "jq-$number-$large" 0) / 1000" 0)" "$(calc "${growth[0]}" 1)×" "$(calc "${growth[1]}" 1)×"
    done
    target "Shapes of program: jq's time against the module's, at worst" "$(percentile 1 2 <"$SAMPLES/lead")" × '>=' 1
    target "Shapes of program: growth against jq's, or against tenfold, at worst" \
        "$(percentile 100 2 <"$SAMPLES/growth")" × '<=' 1.5
}
