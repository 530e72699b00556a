# shellcheck shell=bash
# shellcheck disable=SC2034 # TRACER is for start_gateway
# Counts the system calls of a task on a pooled connection.

# calls PATTERN: how many of the traced system calls match, for each task.
calls() { calc "$(grep -cE "^[0-9]+ +($1)\(" "$SCRATCH/calls" || true) / 20000" 2; }

section_syscalls() {
    # Started with nginx, strace needs no right to attach to other processes.
    local skip TRACER=(strace -D -f -s 0 -o "$SCRATCH/trace")
    start_fleet 100 --body-bytes 200
    start_gateway
    check fanout

    skip=$(wc -l <"$SCRATCH/trace")
    fetch "$URL/fanout?[1-200]" >/dev/null
    tail -n +$((skip + 1)) "$SCRATCH/trace" >"$SCRATCH/calls"
    stop_gateway

    # The client's own request and answer add 0.01 to each of the first two.
    target 'Sends for each pooled task' "$(calls 'send(to|msg)?|writev?')" '' '<=' 1.02
    target 'Receives for each pooled task' "$(calls 'recv(from|msg)?|readv?')" '' '<=' 1.02
    target "\`epoll_ctl\` calls for each pooled task" "$(calls epoll_ctl)" '' '<=' 0
    target 'All system calls for each pooled task' "$(calls '[a-z0-9_]+')" '' '<' 3
}
