# shellcheck shell=bash
# shellcheck disable=SC2034,SC2153 # the variables in capitals are shared with servers.sh and the configurations
# Sets programs beside the same work in Lua and njs.

# write_shop HITS: ten shards, each with so many hits in order, and a cart with its 20 products.
write_shop() {
    local i
    rm -rf "$SCRATCH/shop"
    mkdir -p "$SCRATCH"/shop/{shards,products}
    for ((i = 0; i < SERVERS; i++)); do
        jq -cn --argjson shard $i --argjson hits "$1" '{total: (1000 + $shard), hits: ([range($hits) | ($hits * $shard + .) as $n
            | {id: "doc-\($n)", score: (($n * 7919 % 10007 + 1) / 1000), title: "A page about item \($n) of the shop",
               year: (2000 + .), open: true}] | sort_by(-.score))}' >"$SCRATCH/shop/shards/$((FIRST + i))"
    done
    jq -cn '{id: 7, lines: [range(20) | {sku: "sku-\(.)", count: (. % 3 + 1)}]}' >"$SCRATCH/shop/products/cart"
    for ((i = 0; i < 20; i++)); do
        jq -cn --argjson n $i '{name: "Product \($n)", price: ($n + 0.95), currency: "EUR", stock: (10 * $n),
            image: "https://img.example/\($n).jpg", tags: ["kitchen", "new"]}' >"$SCRATCH/shop/products/sku-$i"
    done
}

# What jq makes of the same files.
expected_search() {
    jq -s '{total: (map(.total) | add), hits: (map(.hits[]) | sort_by(-.score) | .[:10])}' "$SCRATCH"/shop/shards/*
}

expected_cart() {
    jq -n '[inputs | {(input_filename | split("/")[-1]): .}] | add | . as $all
        | {lines: [.cart.lines[] | . + $all[.sku]]}' "$SCRATCH"/shop/products/*
}

# race TITLE JOB HITS LEAD: many short turns, since the contestants are closer than the machine is steady.
# Each has a worker of its own: in a heap that the module has used, Lua may fault in 36 pages for each
# request, and lose a quarter of its speed. LEAD is the target against Lua.
race() {
    local GATEWAY=programs LISTEN round name names=(fanout lua njs) series=$2-$3
    local -A worker path log master
    # shellcheck disable=SC2016 # Markdown
    local -A who=([fanout]=${TITLE[fanout]} [lua]='Lua `capture_multi` and cjson' [njs]=njs) lead=([lua]=$4 [njs]=1)

    SERVERS=10 FIRST=$(free_ports 10)
    LISTEN=$(for_each_server 'listen 127.0.0.1:%;')
    write_shop "$3"
    start_worker "$ROOT/tools/bench/conf/shop.conf" "$FIRST"

    for name in "${names[@]}"; do
        start_gateway
        worker[$name]=$WORKER path[$name]=$URL/$name log[$name]=$LOG master[$name]=$MASTER
        fetch "${path[$name]}/$2" | expect "$name/$2" ". == $("expected_$2")"
        URL=${path[$name]} repeat "$2" 500
    done
    for ((round = 0; round < ${ROUNDS:-41}; round++)); do
        for name in "${names[@]}"; do
            WORKER=${worker[$name]} URL=${path[$name]} spend "$name-$series" 200 repeat "$2" 200
        done
    done

    for name in "${names[@]}"; do
        LOG=${log[$name]} MASTER=${master[$name]} stop_gateway
        row "$1" "${who[$name]}" "$(median "$name-$series" 0)" "$(ratio {"$name",fanout}"-$series")"
        [[ $name == fanout ]] ||
            target "$1: ${who[$name]} against this module" "$(ratio {"$name",fanout}"-$series")" × '>=' "${lead[$name]}"
    done
}

section_programs() {
    heading '' '' 'µs of CPU a request' 'Against this module'
    race 'The top ten of 10 shards of 2 KB' search 22 2
    race 'The same of 16 KB' search 170 2.5
    race 'A cart with 20 products' cart 22 1.4
}
