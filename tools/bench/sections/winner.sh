# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables in capitals are for the configurations
# Streams a body of 1 GB through the module and through proxy_pass.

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
