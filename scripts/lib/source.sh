# shellcheck shell=bash disable=SC2153 # binary.sh sets BINARY and RELEASE
# The source of the nginx that read_binary has read. Source it after binary.sh.

# download_source FOLDER: downloads the release's tarball there, and prints its path.
download_source() {
    local file=${RELEASE/\//-}.tar.gz url

    [[ $RELEASE =~ ^(nginx|openresty)/[0-9.]+$ ]] ||
        die "$BINARY is $RELEASE, for which no download is known: set NGINX_SOURCE to its source"
    url=${NGINX_MIRROR:-https://${RELEASE%/*}.org/download}
    url=${url%/}/$file

    need ca-certificates curl
    say "downloading $url"
    curl --silent --show-error --fail --location --proto-redir '=https' --connect-timeout 20 \
        --max-time 600 --output "$1/$file" --url "$url" ||
        die "cannot download $url: set NGINX_MIRROR to a site that has $file, or NGINX_SOURCE to a copy"
    echo "$1/$file"
}

# check_release TREE NAME: fails unless that is the binary's source. nginx itself would load a module
# made from nginx.org's source into OpenResty, whose structures differ.
check_release() {
    local header=$1/src/core/nginx.h number release
    [[ -f $header ]] || die "$2 holds no nginx source: name the folder or tarball of $RELEASE"
    # The name of a fork or of a renamed nginx tells nothing.
    [[ $RELEASE == nginx/* || $RELEASE == openresty/* ]] || return 0

    number=$(sed -nE 's/^#define NGINX_VERSION +"([0-9.]+).*/\1/p' "$header")
    release=$(sed -nE "s/^#define NGINX_VER +//; T; s/ *NGINX_VERSION */$number/; s/\"//g; s/ .*//; p" "$header")
    [[ $release == "$RELEASE" ]] ||
        die "$2 is the source of $release, but $BINARY is $RELEASE: name the source of $RELEASE"
}

# copy_source SOURCE FOLDER: makes FOLDER/tree from what configure needs of a folder or a tarball.
copy_source() {
    local top=$1 tree part gzip=

    if [[ -f $1 ]]; then
        top=$2/unpacked
        mkdir "$top"
        # Not every busybox detects it.
        [[ $1 != *gz ]] || gzip=z
        tar "-x${gzip}f" "$1" -C "$top" || die "$1 is not a tarball: set NGINX_SOURCE to the source of $RELEASE"
    fi
    [[ -d $top ]] || die "$1 does not exist: set NGINX_SOURCE to the folder or tarball of $RELEASE"

    # OpenResty has its nginx in bundle/.
    for tree in "$top"{,/*}{,/bundle/nginx-*}; do
        [[ ! -f $tree/src/core/nginx.h ]] || break
    done
    check_release "$tree" "$1"

    mkdir "$2/tree"
    for part in auto src configure; do
        [[ ! -e $tree/$part ]] || cp -RL "$tree/$part" "$2/tree"
    done
    chmod -R u+w "$2/tree"
}

# binary_tree SOURCE FOLDER: prints the path of a copy that is configured as the binary was.
# It is named by its content, so that cargo builds again only when that has changed.
binary_tree() {
    local arguments sum tree
    copy_source "$1" "$2"
    mapfile -t arguments < <(module_arguments)

    sum=$(cd "$2/tree" && { echo "${arguments[*]}"; find auto src -type f -exec sha256sum {} + | sort; } | sha256sum)
    tree=$BUILD/nginx-${sum:0:16}
    if [[ ! -f $tree/stamp ]]; then
        need_compilers
        rm -rf "$tree"
        mkdir -p "$BUILD"
        mv "$2/tree" "$tree"
        configure_tree "$tree" "${arguments[@]}"
        touch "$tree/stamp"
    fi
    echo "$tree"
}
