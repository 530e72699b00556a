# shellcheck shell=bash disable=SC2034,SC2153,SC2154 # test/image sets and reads the variables
# scripts/test/image's engine without Docker. It needs root, but no daemon and no registry.

[[ ${BASE:-nginx:stable} == nginx:stable ]] ||
    die "BASE=$BASE needs Docker: without it, leave BASE out or set it to nginx:stable"
. "$ROOT/scripts/lib/image-stand-in.sh"

need buildah iproute2
export BUILDAH_ISOLATION=chroot

# A store of its own leaves the system's images alone.
store=$BUILD/roots/buildah
buildah=(buildah --storage-driver vfs --root "$store/root" --runroot "$store/run")

build_image() {
    local root base
    root=$(base_root trixie)
    remove_root "$store"

    base=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$base" "$root" / >/dev/null
    if [[ ${BASE:-} ]]; then
        say "using a stand-in for $BASE"
        imitate_official "$base"
    fi
    "${buildah[@]}" commit --quiet --rm "$base" localhost/base >/dev/null

    "${buildah[@]}" build --pull-never --build-arg BASE=localhost/base --build-arg "NGINX_MIRROR=${MIRROR:-}" \
        --secret "id=ca,src=$CA_BUNDLE" --tag "$image" "$ROOT"
    working=$("${buildah[@]}" from --pull-never "$image")
}

image_setting() { "${buildah[@]}" inspect --type image "$image" | jq -r ".OCIv1.config.$1"; }

stop_signal() { image_setting StopSignal; }

in_image() { "${buildah[@]}" run "$working" -- "$@"; }

# buildah shares its caller's network, so the caller gets one of its own, with port 8080 free.
start_container() {
    local command user
    mapfile -t command < <(image_setting 'Entrypoint[]?' && image_setting 'Cmd[]')
    user=$(image_setting User)

    # A container runtime gives the standard streams to the image's user, who may then open
    # /dev/stdout. chroot isolation does not, so that step is taken here.
    command=(
        sh -c "chown $user /dev/stdout /dev/stderr && exec \"\$@\"" sh
        setpriv --reuid "${user%:*}" --regid "${user#*:}" --clear-groups "${command[@]}"
    )
    unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
        "${buildah[@]}" run --user 0 ${1:+--volume "$1"} "$working" -- "${command[@]}" \
        >"$output" 2>&1 &
    container=$!
    await "$container" "the container's network" test ! "/proc/$container/ns/net" -ef /proc/$$/ns/net
}

get() { nsenter --target "$container" --net "${CURL[@]}" "http://127.0.0.1:8080$1"; }

# Under chroot isolation, nginx's process ids are the host's.
signal_container() { kill -s "$1" "$(<"$("${buildah[@]}" mount "$working")/run/nginx.pid")"; }
