# shellcheck shell=bash
# What an nginx binary says of itself, and whether it takes a module. Source it after common.sh.

# read_binary NAME: sets BINARY to its path, ABOUT to its 'nginx -V', and RELEASE to, say, nginx/1.28.3.
read_binary() {
    local fix="set NGINX_BINARY to the nginx that is to load the module"

    BINARY=$(type -P -- "$1") ||
        die "NGINX_BINARY=$1 is neither an executable file nor a command on PATH: $fix"
    ABOUT=$(timeout 10 "$BINARY" -V 2>&1 </dev/null) || true

    # A fork may name itself first, and then the nginx that it comes from.
    RELEASE=$(sed -nE 's/^[A-Za-z]+ version: ([^ ]+).*/\1/p' <<<"$ABOUT" | sed -n 1p)
    [[ $RELEASE && $ABOUT == *'configure arguments:'* ]] ||
        die "NGINX_BINARY=$1 is no nginx that runs here (-V says '${ABOUT%%$'\n'*}'): $fix"
}

# Debian's and Ubuntu's nginx has patches, which the package nginx-dev has too.
is_debians() {
    [[ $BINARY -ef /usr/sbin/nginx && $(dpkg-query -W -f '${Provides}' nginx 2>/dev/null) == *nginx-abi-* ]]
}

# Prints the binary's configure arguments, one a line. nginx puts a value with a space in single
# quotes and escapes nothing, so this is not shell syntax.
binary_arguments() {
    local rest=${ABOUT#*configure arguments:} quoted="^(--[^ =]+=)'(.*)" value
    rest="${rest%%$'\n'*} --"

    while rest=${rest#"${rest%%[! ]*}"} && [[ $rest == *' '* ]]; do
        if [[ $rest =~ $quoted ]]; then
            value=${BASH_REMATCH[2]%%\' --*}
            printf '%s\n' "${BASH_REMATCH[1]}$value"
            rest=${BASH_REMATCH[2]:${#value}+1}
        else
            printf '%s\n' "${rest%% *}"
            rest=${rest#* }
        fi
    done
}

# header_options TEXT: prints those of a compiler's options that define macros or say where headers
# and libraries are. configure hands them to a shell, so only plain words pass.
header_options() {
    local word words kept=() plain='^(-[DUIL]|-isystem|-Wl,-rpath[,=])[A-Za-z0-9_./=+:,@-]+$'
    read -ra words < <(sed -E 's/(^| )(-[DUIL]|-isystem) +/\1\2/g' <<<"$1")
    for word in "${words[@]}"; do
        [[ ! $word =~ $plain ]] || kept+=("$word")
    done
    printf '%s\n' "${kept[*]}"
}

# Prints the arguments that shape nginx's structures, one a line. The others name paths, tools and
# third-party modules of the machine that built it.
module_arguments() {
    local argument switch='^--with(out)?-[a-z0-9_-]+(=dynamic)?$' path='^/[A-Za-z0-9_./+@-]+$'

    while IFS= read -r argument; do
        case $argument in
        # These need libraries, and change nothing that another module sees.
        --with-*_xslt_* | --with-*_image_filter_* | --with-*_geoip_* | --with-http_perl_*) ;;
        --with-google_perftools_module | --with-libatomic | --without-pcre2) ;;
        --with-cc-opt=* | --with-ld-opt=*) echo "${argument%%=*}=$(header_options "${argument#*=}")" ;;
        --with-pcre=*) echo --with-pcre ;;
        --with-openssl=*)
            if [[ ${argument#*=} =~ $path && -d ${argument#*=}/.openssl/include ]]; then
                echo "$argument"
            fi
            ;;
        *) [[ ! $argument =~ $switch ]] || echo "$argument" ;;
        esac
    done < <(binary_arguments)

    # A third-party module asked for OpenSSL, which adds to every connection.
    if [[ $ABOUT == *'TLS SNI support'* && $ABOUT != *_ssl_module* && $ABOUT != *_v3_module* ]]; then
        printf '%s\n' --with-stream --with-stream_ssl_module
    fi
}

# prove_module FILE FOLDER: has 'nginx -t' load it and read a fan-out. It writes only in that folder.
prove_module() {
    local kind
    {
        echo "load_module \"$1\"; pid nginx.pid; error_log stderr;"
        # The user that was compiled in need not exist here.
        ((EUID != 0)) || echo "user $(id -un) $(id -gn);"
        echo 'events {} http { access_log off; client_body_temp_path temp;'
        for kind in proxy fastcgi uwsgi scgi; do
            [[ $ABOUT == *--without-http_${kind}_module* ]] || echo "${kind}_temp_path temp;"
        done
        echo "server { listen \"unix:$2/socket\"; location / { fanout_each http://127.0.0.1; } } }"
    } >"$2/nginx.conf"

    "$BINARY" -t -q -p "$2/" -c "$2/nginx.conf" -e stderr
}
