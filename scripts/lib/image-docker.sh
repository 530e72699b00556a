# shellcheck shell=bash disable=SC2034,SC2154 # test/image sets and reads the variables
# scripts/test/image's engine where Docker runs.

name=fanout-test-$$
port=$(free_ports 1)

build_image() {
    local secret=()
    [[ ! -f $CA_BUNDLE ]] || secret=(--secret "id=ca,src=$CA_BUNDLE")
    docker build "${secret[@]}" ${BASE:+--build-arg "BASE=$BASE"} --tag "$image" "$ROOT"
}

stop_signal() { docker image inspect --format '{{.Config.StopSignal}}' "$image"; }

in_image() { docker run --rm "$image" "$@"; }

start_container() {
    docker rm --force "$name" >/dev/null 2>&1 || true
    docker run --rm --name "$name" --publish "127.0.0.1:$port:8080" ${1:+--volume "$1"} "$image" \
        >"$output" 2>&1 &
    container=$!
}

get() { fetch "http://127.0.0.1:$port$1"; }

signal_container() { docker kill --signal "$1" "$name" >/dev/null; }
