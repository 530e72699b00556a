# shellcheck shell=bash
# Times a fan-out to 100 slow servers.

section_latency() {
    start_fleet 100 --body-bytes 200 --delay-ms 100
    start_gateway
    check fanout
    timed answer 1 "$URL/fanout?[1-21]"
    stop_gateway

    target '100 servers that take 100 ms each' "$(median answer 1)" ' ms' '<=' 110
}
