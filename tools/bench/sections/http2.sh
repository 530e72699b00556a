# shellcheck shell=bash
# Sets 100 tasks on one HTTP/2 connection beside HTTP/1.1 and the floor.

section_http2() {
    local round version name before opened=0 path
    local -A who=([floor]="${TITLE[floor]}, on 100 connections" [1.1]='This module, HTTP/1.1' [2]='This module, HTTP/2')
    start_fleet 100 --body-bytes 200

    for ((round = 0; round < ${ROUNDS:-15}; round++)); do
        start_gateway
        check floor
        load floor /floor
        stop_gateway

        for version in 1.1 2; do
            path="/one/$version?$(ids 100)"
            before=$(fleet_count http2)
            start_gateway
            fetch "$URL$path" | expect "HTTP/$version" '[.results[].body.target] == ["/\(range(100) + 1)"]'
            load "$version" "$path"
            stop_gateway
            opened=$(calc "(n = $(fleet_count http2) - $before) > $opened ? n : $opened" 0)
        done
    done

    heading '' 'µs of CPU a task' 'Against the floor' 'Tasks a second' 'Peak MiB'
    for name in floor 1.1 2; do
        row "${who[$name]}" "$(median $name.cpu 1)" "$(ratio $name.cpu floor.cpu)" "$(median $name.rate 0)" \
            "$(median $name.memory 0)"
    done
    target 'Connections for 100 tasks to one HTTP/2 server' "$opened" '' '<=' 1
    target 'CPU a task over HTTP/2: this module against the floor' "$(ratio 2.cpu floor.cpu)" × '<=' 1
}
