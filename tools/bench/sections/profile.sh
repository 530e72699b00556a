# shellcheck shell=bash
# Measures nothing: it keeps one contestant of the section cpu under load, for a profiler.

section_profile() {
    start_fleet 100 --body-bytes "${BODY_BYTES:-200}"
    start_gateway
    check "${CONTESTANT:-fanout}"
    say "for ${DURATION:-30} seconds: perf record -g -p $WORKER"
    wrk -t 1 -c "$CLIENTS" -d "${DURATION:-30}" "$URL/${CONTESTANT:-fanout}" >&2
    stop_gateway
}
