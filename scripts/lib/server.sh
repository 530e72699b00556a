# shellcheck shell=bash
# Servers that last as long as the script that starts them. Source it after common.sh.

# Outside the checkout, and open to the user that nginx's workers become.
SCRATCH=$(mktemp -d)
chmod 755 "$SCRATCH"

# Ends this script's background jobs, and only those.
stop_servers() {
    local pid
    for pid in $(jobs -p); do
        kill "$pid" 2>/dev/null || true
    done
    wait
    rm -f "$SCRATCH/ports"
}

clean_up() {
    # A second Ctrl-C must not leave the job half done.
    trap '' INT TERM
    stop_servers
    rm -rf "$SCRATCH"
}

trap clean_up EXIT
trap 'trap "" INT; exit 130' INT
trap 'exit 143' TERM

# await PID WHAT COMMAND...: repeats the command until it succeeds, for as long as PID lives.
await() {
    local pid=$1 what=$2 deadline=$((SECONDS + 60))
    until "${@:3}"; do
        if [[ ! -d /proc/$pid ]] || ((SECONDS > deadline)); then
            die "gave up waiting for $what"
        fi
        sleep 0.05
    done
}

# A port that was given out stays taken until stop_servers, since its server may be down on purpose.
ports_taken() {
    [[ $(ss -Htan "sport >= :$1 and sport <= :$2") ]] || grep -qsxF "$(seq "$1" "$2")" "$SCRATCH/ports"
}

# free_ports COUNT [WISH]: prints the first of COUNT unused ports in a row, below the ephemeral range.
free_ports() {
    need iproute2
    local first=${2:-$((10000 + RANDOM % 20000))}
    while ports_taken "$first" $((first + $1 - 1)); do
        first=$((10000 + RANDOM % 20000))
    done
    seq "$first" $((first + $1 - 1)) >>"$SCRATCH/ports"
    echo "$first"
}

# start_nginx NGINX MODULE CONF: MODULE is empty if it is linked in. The prefix is CONF's directory.
start_nginx() {
    local pid_file=${3%.conf}.pid
    "$1" -p "${3%/*}/" -c "$3" -e stderr -g "daemon off; pid $pid_file; ${2:+load_module $2;}" &
    # nginx writes this file once it listens.
    await $! "nginx to start" test -s "$pid_file"
}

# Prints an http block's lines that keep a packaged nginx from writing outside its prefix.
private_paths() {
    echo 'access_log off;'
    printf '%s_temp_path temp;\n' client_body proxy fastcgi uwsgi scgi
}

# Prints a line that names the workers' user, since the one that was compiled in need not exist here.
worker_user() { ((EUID != 0)) || echo "user nobody $(id -gn nobody);"; }

# Reads a report, and fails unless three servers each answered with their own address.
expect_three_answers() {
    local report
    report=$(cat)
    jq -en --argjson report "$report" '$report | .succeeded == 3 and .failed == 0
        and (.results | length == 3 and all(to_entries[]; .key == .value.body.address))' \
        >/dev/null || die "not the report of a fan-out to three servers: $report"
    say "the fan-out reached its three servers"
}

CURL=(curl --silent --show-error --fail-with-body --noproxy '*' --max-time 60)

fetch() { "${CURL[@]}" "$@"; }
