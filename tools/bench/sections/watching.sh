# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables in capitals are for the configurations
# Measures what it costs to watch a fan-out.

# Many short turns in one worker, since they are closer than the machine is steady.
section_watching() {
    local GATEWAY=watching COLLECTOR round name names=(off log spans timing) rounds=${ROUNDS:-61}
    # shellcheck disable=SC2016 # Markdown
    local -A who=([off]=Nothing [log]='`fanout_log`, to a file' [spans]='`fanout_trace`' [timing]='`fanout_report_timing`')

    start_fleet 1
    COLLECTOR=$FIRST
    start_fleet 100 --body-bytes 200
    start_gateway
    for name in "${names[@]}"; do
        check "$name"
        repeat "$name" 50
    done

    for ((round = 0; round < rounds; round++)); do
        : >"$SCRATCH/tasks.log"
        for name in "${names[@]}"; do
            spend "$name" 20000 repeat "$name" 200
        done
        (($(wc -l <"$SCRATCH/tasks.log") == 20000)) || die "the log lacks lines"
    done
    # Before the stop, which drops the last batch.
    ! grep 'fanout_trace dropped' "$SCRATCH/warnings.log" >&2 || die "spans were dropped"
    stop_gateway
    # A batch has a few hundred spans.
    (($(FLEET_PORT=$COLLECTOR fleet_count requests) > rounds * 20)) || die "the collector lacks spans"

    heading 'What is on' 'µs of CPU a task' 'More than with nothing'
    for name in "${names[@]}"; do
        row "${who[$name]}" "$(median "$name" 1)" "$(excess "$name" off)"
    done
    target "CPU that \`fanout_log\` adds to a task" "$(excess log off)" ' µs' '<=' 2
    target "CPU that \`fanout_trace\` adds to a task" "$(excess spans off)" ' µs' '<=' 3
}
