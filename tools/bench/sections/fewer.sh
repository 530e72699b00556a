# shellcheck shell=bash
# shellcheck disable=SC2016,SC2034,SC2153 # Markdown; the variables in capitals are shared with servers.sh
# Sets the cache and bulk calls beside Lua over proxy_cache, for pages of 50 products.

# pages FIRST COUNT PAGES: writes so many lists of 50 different ids, at random out of COUNT from FIRST on.
pages() {
    perl -e 'my ($first, $count, $pages) = @ARGV;
        for (1 .. $pages) { my %ids; $ids{ $first + int rand $count } = 1 while keys %ids < 50; print join(",", keys %ids), "\n" }' \
        "$@" >"$SCRATCH/pages"
}

# ask_pages URL: four clients ask for each of those lists once.
ask_pages() {
    sed "s|.*|url = $1?ids=&\noutput = /dev/null|" "$SCRATCH/pages" >"$SCRATCH/urls"
    fetch_parallel "$CLIENTS" --config "$SCRATCH/urls"
}

# fill URL COUNT: puts the ids from 1 to COUNT into the cache, and checks one page.
fill() {
    seq "$2" | xargs -n 50 | tr ' ' , >"$SCRATCH/pages"
    ask_pages "$1"
    fetch "$1?$(ids 50)" | expect "$1" '[.[].id] == [range(1; 51)] and .["7"].name == "Product 7"'
}

# contestant NAME PATH: starts a worker for it.
contestant() {
    start_worker "$ROOT/tools/bench/conf/fewer.conf" "$(free_ports 1)" taskset -c "$WORKER_CORE"
    # The newer children are those of proxy_cache.
    worker[$1]=$(pgrep -oP "$MASTER") url[$1]=$URL/$2 log[$1]=$LOG
}

# turn SERIES NAME: records the CPU for each of the pages.
turn() { WORKER=${worker[$2]} spend "$1-$2" "$(wc -l <"$SCRATCH/pages")" ask_pages "${url[$2]}"; }

section_fewer() {
    local name round size repeated names=(split single lua) CACHE_FILES
    local -A worker url log who=([split]='`cache=` with `chunk=20` and `split=`' [single]='`cache=` alone'
        [lua]='Lua `capture_multi` over `proxy_cache`')

    # proxy_cache is at its best with its files in memory.
    CACHE_FILES=$(mktemp -d -p /dev/shm)
    chmod 755 "$CACHE_FILES"
    FIRST=$(free_ports 1)
    start_worker "$ROOT/tools/bench/conf/catalog.conf" "$FIRST"
    for name in "${names[@]}"; do
        contestant "$name" "$name"
        fill "${url[$name]}" 1000
    done

    for ((round = 1; round <= ${ROUNDS:-15}; round++)); do
        pages 1 1000 200
        for name in "${names[@]}"; do turn warm "$name"; done
    done
    for ((round = 1; round <= ${ROUNDS:-5}; round++)); do
        pages $((round * 1000 + 1)) 1000 20
        for name in "${names[@]}"; do turn cold "$name"; done
    done
    repeated=$(fetch "http://127.0.0.1:$FIRST/repeated")

    heading 'A page of 50 ids out of 1,000' 'µs of CPU, all in the cache' 'Against Lua' 'µs of CPU, cold' 'Against Lua'
    for name in "${names[@]}"; do
        row "${who[$name]}" "$(median "warm-$name" 0)" "$(ratio warm-{"$name",lua})" \
            "$(median "cold-$name" 0)" "$(ratio cold-{"$name",lua})"
    done
    for name in split single; do
        target "All in the cache, ${who[$name]}: against Lua" "$(ratio warm-{"$name",lua})" × '<=' 0.2
    done
    target "Cold, ${who[split]}: against Lua" "$(ratio cold-{split,lua})" × '<=' 0.33
    target 'Ids that were asked for twice' "$repeated" '' '<=' 0

    perl "$ROOT/tools/bench/sections/waiters.pl" "${URL##*:}" 10 41 >"$SAMPLES/waiting"
    target 'From a shared response to the last of ten clients that wait for it' "$(median waiting 2)" ' ms' '<' 1

    for name in split single; do
        for size in 10000 100000; do
            contestant "$size" "$name"
            fill "${url[$size]}" "$size"
        done
        for ((round = 1; round <= ${ROUNDS:-15}; round++)); do
            for size in 10000 100000; do
                pages 1 "$size" 200
                turn "$name" "$size"
            done
        done
        target "${who[$name]}: a hit among 100,000 entries against one among 10,000" \
            "$(ratio "$name"-{100000,10000})" × '<=' 1.3
    done

    for name in "${!log[@]}"; do LOG=${log[$name]} check_log; done
    rm -rf "$CACHE_FILES"
}
