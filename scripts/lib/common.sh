# shellcheck shell=bash
# What the commands share: packages and builds. Source it from bash.
# Progress goes to standard error, so that a function's output can be captured.

set -euo pipefail
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
BUILD=$ROOT/build
MODULE=ngx_http_fanout_module.so
JQ_RELEASE=1.8.2
PATH=$PATH:/usr/sbin:/sbin

say() { printf '== %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# quietly LOG COMMAND...: shows the end of a command's output only if it fails.
quietly() {
    "${@:2}" >"$1" 2>&1 && return
    tail -n 30 "$1" >&2
    die "failed: ${*:2}"
}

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
        as_root "$ROOT/scripts/lib/apt-install" "${missing[@]}" >&2
    fi
}

need_compilers() {
    have cargo || die "cargo is not on PATH: install Rust 1.85 or later"
    need ca-certificates gcc libc6-dev make libclang-dev libssl-dev libpcre2-dev zlib1g-dev jq
}

# python_env NAME PIP_ARGUMENT...: installs packages in an environment of their own, and prints its
# folder of programs. If the arguments differ from the last time, or a file at their end does, it
# installs them again.
python_env() {
    local home=$BUILD/python/$1 wanted=$*
    [[ ! -f ${!#} ]] || wanted+=$(<"${!#}")
    if [[ ! -f $home/stamp || $(<"$home/stamp") != "$wanted" ]]; then
        need python3 python3-venv
        python3 -m venv --clear "$home"
        quietly "$home/pip.log" "$home/bin/pip" install "${@:2}"
        echo "$wanted" >"$home/stamp"
    fi
    echo "$home/bin"
}

# Prints the path of the release of jq that programs are held to, if it can be had.
real_jq() {
    local home=$BUILD/jq-$JQ_RELEASE
    if [[ ${FANOUT_TEST_JQ:-} ]]; then
        echo "$FANOUT_TEST_JQ"
    elif have micromamba; then
        [[ -x $home/bin/jq ]] ||
            quietly "$home.log" micromamba create -y -p "$home" -c conda-forge "jq=$JQ_RELEASE"
        echo "$home/bin/jq"
    else
        say "nothing is compared with jq: install micromamba, or set FANOUT_TEST_JQ to a jq $JQ_RELEASE"
    fi
}

# apt_mirror FILTER: prints the first of apt's mirrors that matches, such as 'Label: Debian', if any.
apt_mirror() {
    have apt-get || return 0
    [[ $(apt-get indextargets) ]] || as_root apt-get -qq update >&2
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' "$1" | sed -n 1p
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

# build_module TREE OUTPUT [CARGO ARGUMENT...]: builds the module for a configured nginx source tree.
build_module() {
    need_compilers
    say "building the module for $1"
    (
        cd "$ROOT"
        # For musl Rust links statically by default, and then makes no shared library.
        if [[ ${CARGO_BUILD_TARGET:-$(rustc -vV)} == *-musl* ]]; then
            export RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=-crt-static"
        fi
        NGINX_SOURCE_DIR=$1 cargo build --locked --release --target-dir target \
            --no-default-features --features export-modules "${@:3}"
    )
    install -D -m 644 "$ROOT/target/${CARGO_BUILD_TARGET:-}/release/lib$MODULE" "$2"
}

# configure_tree TREE FLAG...: runs nginx's configure.
configure_tree() {
    local tree=$1 script=configure
    shift
    [[ -f $tree/$script ]] || script=auto/configure

    say "configuring $tree"
    (cd "$tree" && quietly configure.log sh "$script" "$@")
}

# Prints the path of a source tree configured as the distribution's nginx was.
system_tree() {
    local source=/usr/share/nginx/src tree

    have apt-get || die "this is for Debian's or Ubuntu's nginx: for another, use make module NGINX_BINARY=PATH"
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
    "$ROOT/scripts/build/check-symbols" "$FANOUT_MODULE" "$TEST_NGINX_BINARY"
}

# build_tool NAME: builds a Rust program of tools/ and prints its path.
build_tool() {
    need_compilers
    (cd "$ROOT" && cargo build --locked --release --target-dir target -p fanout-tools --bin "$1")
    echo "$ROOT/target/release/$1"
}

# nginx_source TREE: copies there the nginx sources that the embedded build uses.
nginx_source() {
    need_compilers
    local manifest
    manifest=$(cargo metadata --locked --format-version 1 --manifest-path "$ROOT/Cargo.toml" |
        jq -r '.packages[] | select(.name == "nginx-src") | .manifest_path')
    rm -rf "$1"
    mkdir -p "$1"
    cp -R "${manifest%/*}"/nginx/{auto,conf,docs,src} "$1"
}

# make_tree TREE: runs nginx's own build.
make_tree() {
    say "building in $1"
    quietly "$1/make.log" make -C "$1" -j "$(nproc)"
}

# build_nginx TREE FLAG...: builds TREE/objs/nginx, unless it stands there with the same flags.
build_nginx() {
    local tree=$1 stamp
    stamp="$* $(grep -A 1 -x 'name = "nginx-src"' "$ROOT/Cargo.lock")"
    [[ -f $tree/stamp && $(<"$tree/stamp") == "$stamp" ]] && return

    nginx_source "$tree"
    configure_tree "$@"
    make_tree "$tree"
    echo "$stamp" >"$tree/stamp"
}
