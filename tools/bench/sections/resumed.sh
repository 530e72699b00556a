# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables in capitals are for the configurations
# Measures new HTTPS connections that resume a session, beside proxy_pass.

# resume NAME TASKS: 200 new connections, and prints how many of them their servers saw resumed.
resume() { fetch_parallel "$CLIENTS" "$URL/$1/$2?[1-$((200 / $2))]" | tr -cd r | wc -c; }

# Many short turns in one worker, since the two are closer than the machine is steady.
section_resumed() {
    local GATEWAY=resumed INCLUDES round tasks name
    start_fleet 10
    start_tls
    INCLUDES=$(for_each_server '<!--#include virtual="/proxy/1" -->')
    start_gateway

    for ((round = 0; round < ${ROUNDS:-61}; round++)); do
        for tasks in 10 1; do
            for name in fanout proxy; do
                spend $name-$tasks 200 resume $name $tasks >>"$SAMPLES/$name-$tasks.resumed"
            done
        done
    done
    stop_gateway

    heading 'Connections a request' '' 'µs of CPU a connection' 'Against this module' 'Resumed, of 200'
    for tasks in 10 1; do
        for name in fanout proxy; do
            (($(median $name-$tasks.resumed 0) >= 150)) || die "$name does not resume its sessions"
            row $tasks "${TITLE[$name]}" "$(median $name-$tasks 0)" "$(ratio $name-$tasks fanout-$tasks)" \
                "$(median $name-$tasks.resumed 0)"
        done
    done
    target "CPU a resumed HTTPS connection, 10 a request: this module against ${TITLE[proxy]}" \
        "$(ratio fanout-10 proxy-10)" × '<=' 1
}
