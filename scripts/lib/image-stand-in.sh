# shellcheck shell=bash disable=SC2154 # image-buildah.sh sets the variables
# A stand-in for nginx:stable where no registry is used: its paths, its user and an entrypoint.
# Source it after official.sh.

# imitate_official CONTAINER: turns a trixie container into it. Sets MIRROR, which has its source.
imitate_official() {
    local tree
    tree=$(build_official)

    "${buildah[@]}" copy --quiet "$1" "$tree/objs/nginx" /usr/sbin/nginx
    "${buildah[@]}" run "$1" -- sh -ec '
        groupadd --system --gid 101 nginx
        useradd --system --gid nginx --uid 101 nginx
        mkdir -p /etc/nginx/conf.d /usr/lib/nginx/modules /var/cache/nginx /var/log/nginx
        ln -s /usr/lib/nginx/modules /etc/nginx/modules
        ln -s /dev/stdout /var/log/nginx/access.log
        ln -s /dev/stderr /var/log/nginx/error.log
        ln -s /usr/bin/env /docker-entrypoint.sh'
    "${buildah[@]}" config --entrypoint '["/docker-entrypoint.sh"]' "$1"

    mkdir -m 755 "$SCRATCH/site"
    (umask 022 && pack_source "$tree" "$SCRATCH/site")
    start_mirror "$tree/objs/nginx" "$SCRATCH/site"
}
