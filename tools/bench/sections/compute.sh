# shellcheck shell=bash
# Sets fanout_compute beside the same work in lua-cjson.

compute() { fetch "$URL$1" | expect "$1" '.rounds == 3'; }

section_compute() {
    local round
    start_fleet 1
    start_gateway
    for ((round = 0; round < ${ROUNDS:-5}; round++)); do
        spend module 1500 compute /compute
        spend lua 1500 compute /compute/lua
    done
    stop_gateway

    heading '' 'ns of CPU to encode and decode a record'
    row "\`fanout_compute\`" "$(median module 0)"
    row lua-cjson "$(median lua 0)"
    target "lua-cjson against \`fanout_compute\`" "$(ratio lua module)" × '>=' 3
}
