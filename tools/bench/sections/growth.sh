# shellcheck shell=bash
# Measures whether a task costs more in a request that has many tasks.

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
