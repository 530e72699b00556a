# shellcheck shell=bash disable=SC2153 # common.sh sets ROOT
# Scratch Debian roots under build/roots/. Source it after common.sh.

# The CA certificates that this machine trusts, for cargo, npm and pip inside a root or an image build.
CA_BUNDLE=${CARGO_HTTP_CAINFO:-/etc/ssl/certs/ca-certificates.crt}

host_suite() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# base_root SUITE: prints the path of a minimal root, made once and never changed.
base_root() {
    local suite=$1 root=$BUILD/roots/base-$1 source=()

    if [[ ! -d $root ]]; then
        need debootstrap debian-archive-keyring ca-certificates
        local mirror
        mirror=$(apt_mirror "Release: $suite")
        [[ $mirror ]] || mirror=$(apt_mirror 'Label: Debian')
        source=(${mirror:+"$mirror"})
        # An older debootstrap does not know a newer suite by name.
        [[ -e /usr/share/debootstrap/scripts/$suite || -z $mirror ]] || source+=(sid)

        say "making a minimal $suite root"
        mkdir -p "$BUILD/roots"
        remove_root "$root.part"
        # Its mounts end with its namespace, so even an interrupted root is safe to remove.
        as_root unshare --mount debootstrap --variant=minbase "$suite" "$root.part" "${source[@]}" \
            >"$root.log" 2>&1 || die "debootstrap failed: see $root.log"
        as_root mv "$root.part" "$root"
    fi
    echo "$root"
}

remove_root() { as_root rm -rf --one-file-system "$1"; }

# new_root SUITE PATH: makes a fresh copy of the minimal root.
new_root() {
    local base
    base=$(base_root "$1")
    remove_root "$2"
    as_root cp -a "$base" "$2"
    as_root cp "$CA_BUNDLE" "$2/etc/host-ca.crt"
    # It uses this machine's mirror, so it needs this machine's settings for reaching it.
    apt-config dump Acquire | sed -nE '/^Acquire::(Check-|https?::Proxy)/p' |
        as_root tee "$2/etc/apt/apt.conf.d/50host" >/dev/null
}

# in_root PATH COMMAND...: runs a command there. Its mounts and processes end when it does.
in_root() {
    # shellcheck disable=SC2016 # the inner shell expands them
    as_root unshare --mount --pid --fork --kill-child sh -ec '
        root=$1
        shift
        mount --rbind "$root" "$root"
        mount -t proc proc "$root/proc"
        mount --rbind /dev "$root/dev"
        cp -L /etc/resolv.conf /etc/hosts "$root/etc/"
        chroot "$root" env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin \
            CARGO_HTTP_CAINFO=/etc/host-ca.crt NODE_EXTRA_CA_CERTS=/etc/host-ca.crt PIP_CERT=/etc/host-ca.crt "$@"
        exit
    ' sh "$@"
}

# install_in_root PATH PACKAGE...
install_in_root() {
    as_root cp "$ROOT/scripts/lib/apt-install" "$1/tmp/"
    in_root "$1" /tmp/apt-install "${@:2}"
}
