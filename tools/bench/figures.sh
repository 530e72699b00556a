# shellcheck shell=bash
# Turns samples into Markdown. A series is a file with a line for each round.

SAMPLES=$SCRATCH/samples

# calc EXPRESSION [DECIMALS]
calc() { awk "BEGIN { printf \"%.${2:-6}f\\n\", ($1) }"; }

# record SERIES EXPRESSION
record() { calc "$2" >>"$SAMPLES/$1"; }

# percentile PERCENT DECIMALS: of the numbers on standard input, by nearest rank.
percentile() {
    sort -g | awk -v percent="$1" -v format="%.$2f\n" '
        { sorted[NR] = $1 }
        END { printf format, sorted[int((NR * percent + 99) / 100)] }'
}

# median SERIES DECIMALS
median() { percentile 50 "$2" <"$SAMPLES/$1"; }

# ratio SERIES SERIES: the median of the rounds' ratios, since the machine drifts between rounds.
ratio() { paste "$SAMPLES/$1" "$SAMPLES/$2" | awk '{ print $1 / $2 }' | percentile 50 2; }

# excess SERIES SERIES: the same, of their differences.
excess() { paste "$SAMPLES/$1" "$SAMPLES/$2" | awk '{ print $1 - $2 }' | percentile 50 2; }

row() { printf '| %s ' "$@" && echo '|'; }

heading() {
    row "$@"
    printf '|---'
    printf '|--:%.0s' "${@:2}"
    echo '|'
}

# target WHAT FIGURE UNIT COMPARISON BOUND: adds a row to the section's targets.
target() {
    local -A words=(['<=']='at most' ['<']='under' ['>=']='at least' ['>']='over')
    local verdict='**missed**'
    [[ $2 =~ ^-?[0-9.]+$ ]] || die "$1: \"$2\" is not a number"
    if (($(calc "$2 $4 $5" 0))); then
        verdict=met
    fi
    row "$1" "$2$3" "${words[$4]} $5$3" "$verdict" >>"$SCRATCH/targets"
}

# report FILE COMMAND...: runs a measurement, and puts its tables and then its targets into the file.
report() {
    rm -rf "$SAMPLES" "$1"
    mkdir "$SAMPLES"
    : >"$SCRATCH/targets"

    "${@:2}" >"$SCRATCH/tables"
    stop_servers

    {
        cat "$SCRATCH/tables"
        if [[ -s $SCRATCH/targets ]]; then
            [[ ! -s $SCRATCH/tables ]] || echo
            heading '' Measured Target ''
            cat "$SCRATCH/targets"
        fi
    } | tee "$1"
}

# check_targets FILE...: fails if one of these reports has a missed target.
check_targets() {
    ! grep -hF '**missed**' "$@" >&2 || die "the targets above were missed"
}
