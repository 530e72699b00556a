# shellcheck shell=bash
# shellcheck disable=SC2034 # the variables in capitals are for the configurations
# Sets programs beside the same work in Lua and njs.

# Ten shards of 2 KB, each with its hits in order, and a cart with its 20 products.
write_shop() {
    local i
    mkdir -p "$SCRATCH"/shop/{shards,products}
    for ((i = 0; i < SERVERS; i++)); do
        jq -cn --argjson shard $i '{total: (1000 + $shard), hits: ([range(22) | (22 * $shard + .) as $n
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

# Many short turns in one worker, since they are closer than the machine is steady.
section_programs() {
    local GATEWAY=programs LISTEN round job name
    local -A what=([search]='The top ten of 10 shards' [cart]='A cart with 20 products')
    # shellcheck disable=SC2016 # Markdown
    local -A who=([fanout]=${TITLE[fanout]} [lua]='Lua `capture_multi` and cjson' [njs]=njs)

    SERVERS=10 FIRST=$(free_ports 10)
    LISTEN=$(for_each_server 'listen 127.0.0.1:%;')
    write_shop
    start_worker "$ROOT/tools/bench/conf/shop.conf" "$FIRST"

    start_gateway
    for job in search cart; do
        for name in fanout lua njs; do
            fetch "$URL/$name/$job" | expect "$name/$job" ". == $("expected_$job")"
            repeat $name/$job 500
        done
    done
    for ((round = 0; round < ${ROUNDS:-41}; round++)); do
        for job in search cart; do
            for name in fanout lua njs; do
                spend $name-$job 300 repeat $name/$job 300
            done
        done
    done
    stop_gateway

    heading '' '' 'µs of CPU a request' 'Against this module'
    for job in search cart; do
        for name in fanout lua njs; do
            row "${what[$job]}" "${who[$name]}" "$(median $name-$job 0)" "$(ratio $name-$job fanout-$job)"
            [[ $name == fanout ]] ||
                target "${what[$job]}: ${who[$name]} against this module" "$(ratio $name-$job fanout-$job)" × '>=' 1
        done
    done
}
