# shellcheck shell=bash
# shellcheck disable=SC2034 # the capitals here are for the configurations
# The sections on HTTP/2 and on a winner that streams.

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

# download NAME FILE
download() {
    local size
    size=$(fetch -o /dev/null -w '%{size_download}' "$URL/$1/?file=$2")
    ((size == $(stat -c %s "$SCRATCH/bodies/$2"))) || die "$1 passed on $size bytes"
}

section_winner() {
    local GATEWAY=winner SECOND round name before names=(fanout http2 proxy tuned)
    # shellcheck disable=SC2016 # Markdown
    local -A who=([fanout]=${TITLE[fanout]} [http2]='This module, from an HTTP/2 server' [proxy]=${TITLE[proxy]}
        [tuned]='`proxy_pass` with `proxy_buffer_size 64k`')

    mkdir -p "$SCRATCH/bodies"
    truncate -s 1000 "$SCRATCH/bodies/small"
    truncate -s 1GB "$SCRATCH/bodies/large"
    SERVERS=1 FIRST=$(free_ports 2)
    SECOND=$((FIRST + 1))
    start_worker "$ROOT/tools/bench/conf/files.conf" "$FIRST"

    for ((round = 0; round < ${ROUNDS:-7}; round++)); do
        for name in "${names[@]}"; do
            start_gateway
            download "$name" small
            before=$(worker_kib VmHWM)
            spend "$name" 1000 download "$name" large
            record "$name.memory" "$(worker_kib VmHWM) - $before"
            stop_gateway
        done
    done

    heading '' 'ms of CPU' "Against ${TITLE[proxy]}" 'KiB of memory'
    for name in "${names[@]}"; do
        row "${who[$name]}" "$(median "$name" 0)" "$(ratio "$name" proxy)" "$(median "$name.memory" 0)"
    done
    target 'Memory for a streamed winner of 1 GB' "$(median fanout.memory 0)" ' KiB' '<' 1024
    target "Its CPU against ${TITLE[proxy]} with \`proxy_buffering off\`" "$(ratio fanout proxy)" × '<=' 1.2
}
