# shellcheck shell=bash
# What the commands share: packages, builds and scratch space. Source it from bash.
# Progress goes to standard error, so that a function's output can be captured.

set -euo pipefail
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=$ROOT/build
MODULE=ngx_http_fanout_module.so
PATH=$PATH:/usr/sbin:/sbin

say() { printf '== %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root or sudo: $*"
    fi
}

installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# need PACKAGE...: installs those of these Debian packages that are missing.
need() {
    if ! have apt-get; then
        say "this needs your system's equivalent of these Debian packages: $*"
        return
    fi

    local package missing=()
    for package; do
        installed "$package" || missing+=("$package")
    done
    if ((${#missing[@]})); then
        say "installing ${missing[*]}"
        as_root "$ROOT/scripts/apt-install" "${missing[@]}" >&2
    fi
}

need_compilers() {
    have cargo || die "cargo is not on PATH: install Rust 1.85 or later"
    need ca-certificates gcc libc6-dev make libclang-dev libssl-dev libpcre2-dev zlib1g-dev jq
}

# Prints the Debian mirror that apt uses, or nothing on another distribution.
debian_mirror() {
    have apt-get || return 0
    [[ -n $(apt-get indextargets) ]] || as_root apt-get -qq update >&2
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# Builds the embedded nginx and the module for it, both into build/embedded/.
# Exports TEST_NGINX_BINARY and FANOUT_MODULE, their paths.
build_embedded() {
    need_compilers
    say "building the embedded nginx and the module"

    local out
    out=$(
        cd "$ROOT"
        unset NGINX_SOURCE_DIR NGINX_BUILD_DIR
        cargo build --locked --release --target-dir target --message-format json-render-diagnostics |
            jq -r 'select(.reason == "build-script-executed" and (.package_id | test("nginx-sys")))
                   | .out_dir'
    )

    export TEST_NGINX_BINARY=$BUILD/embedded/nginx FANOUT_MODULE=$BUILD/embedded/$MODULE
    install -D "$out/objs/nginx" "$TEST_NGINX_BINARY"
    install -m 644 "$ROOT/target/release/lib$MODULE" "$FANOUT_MODULE"
}

# build_module TREE OUTPUT: builds the module for a configured nginx source tree.
build_module() {
    need_compilers
    say "building the module for $1"
    (
        cd "$ROOT"
        NGINX_SOURCE_DIR=$1 cargo build --locked --release --target-dir target \
            --no-default-features --features export-modules
    )
    install -D -m 644 "$ROOT/target/release/lib$MODULE" "$2"
}

# configure_tree TREE FLAG...: runs nginx's configure, which speaks only if it fails.
configure_tree() {
    local tree=$1 script=configure
    shift
    [[ -f $tree/$script ]] || script=auto/configure

    say "configuring $tree"
    if ! (cd "$tree" && sh "$script" "$@" >configure.log 2>&1); then
        tail -n 20 "$tree/configure.log" >&2
        die "nginx's configure failed in $tree"
    fi
}

# Prints the path of a source tree configured as the distribution's nginx was.
system_tree() {
    local source=/usr/share/nginx/src tree

    have apt-get || die "set NGINX_SOURCE_DIR to your nginx's source, configured as 'nginx -V' shows"
    need_compilers
    need nginx nginx-dev

    tree=$BUILD/nginx-dev-$(dpkg-query -W -f '${Version}' nginx-dev | tr : _)
    if [[ ! -f $tree/objs/Makefile ]]; then
        mkdir -p "$tree"
        cp -R "$source/." "$tree"
        # shellcheck source=/dev/null
        . "$source/conf_flags"
        configure_tree "$tree" "${NGX_CONF_FLAGS[@]}"
    fi
    echo "$tree"
}

# Builds dist/ngx_http_fanout_module.so for the distribution's nginx.
# Exports TEST_NGINX_BINARY and FANOUT_MODULE, their paths.
build_system() {
    local tree
    tree=$(system_tree)

    export TEST_NGINX_BINARY=/usr/sbin/nginx FANOUT_MODULE=$ROOT/dist/$MODULE
    build_module "$tree" "$FANOUT_MODULE"
    "$ROOT/scripts/check-symbols" "$FANOUT_MODULE" "$TEST_NGINX_BINARY"
}

# build_example NAME: builds a program of examples/ and prints its path.
build_example() {
    need_compilers
    (
        cd "$ROOT"
        unset NGINX_SOURCE_DIR NGINX_BUILD_DIR
        cargo build --locked --release --target-dir target --example "$1"
    )
    echo "$ROOT/target/release/examples/$1"
}
