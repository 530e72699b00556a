# shellcheck shell=bash
# Measures the memory of a long ndjson answer to a slow client.

section_streaming() {
    start_fleet 8 --body-bytes $((1024 * 1024))
    start_gateway

    fetch --limit-rate 100M "$URL/map/stream?$(ids 1000)" | {
        sleep 3
        perl -ne '$whole++ if length > 2**20; $last = $_; END { print "[$whole, $last]" }'
    } | expect 'the stream' '.[0] == 1000 and .[1].succeeded == 1000'

    target 'Worker, streaming 1,000 × 1 MiB to a slow client' $(($(worker_kib VmHWM) / 1024)) ' MiB' '<' 50
    stop_gateway
}
