# shellcheck shell=bash
# Sets 100 small tasks beside the floor, and beside each way to fan out in Lua and njs.

# contest CONTESTANT...: each takes a turn in every round, so that noise falls on all alike.
contest() {
    local round name
    for ((round = 0; round < ${ROUNDS:-9}; round++)); do
        for name; do
            start_gateway
            check "$name"
            load "$name" "/$name"
            stop_gateway
            # What the fleet still had to read is not the next contestant's.
            sleep 0.05
        done
    done

    heading '' 'µs of CPU a task' 'Against this module' 'Tasks a second' 'p50, ms' 'p99, ms' 'Peak MiB'
    for name; do
        row "${TITLE[$name]}" "$(median "$name.cpu" 1)" "$(ratio "$name.cpu" fanout.cpu)" \
            "$(median "$name.rate" 0)" "$(median "$name.p50" 1)" "$(median "$name.p99" 1)" \
            "$(median "$name.memory" 0)"
    done
}

section_cpu() {
    local name
    start_fleet 100 --body-bytes 200
    contest floor fanout capture checked threads timers njs

    target "CPU a task: ${TITLE[capture]} against this module" "$(ratio capture.cpu fanout.cpu)" × '>=' 1.75
    for name in threads timers njs; do
        target "CPU a task: ${TITLE[$name]} against this module" "$(ratio $name.cpu fanout.cpu)" × '>' 1
    done
    target 'CPU a task: this module against the floor' "$(ratio fanout.cpu floor.cpu)" × '<=' 1.15
}
