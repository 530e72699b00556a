# shellcheck shell=bash
# What every way of installing must be able to do. Source it after server.sh.

# feature_site ADDRESS PORT SPOOL TEXT: prints an http block's lines for a gateway there, and for its
# servers on the next four ports. TEXT is that nginx's 'nginx -V'.
feature_site() {
    local port=$2 http2='; http2 on'
    # That directive came with 1.25.1.
    [[ ! $4 =~ version:\ [a-z]+/1\.(2[2-4]\.|25\.0) ]] || http2=' http2'
    [[ $4 == *--with-http_v2_module* ]] || http2=

    cat <<END
fanout_spool $3;
upstream trio {
    server 127.0.0.1:$((port + 1));
    server 127.0.0.1:$((port + 2));
    server 127.0.0.1:$((port + 3));
}
server {
    listen $1:$port;
    location = / { fanout_each http://trio; }
    location = /jq {
        fanout_each http://trio;
        fanout_format jq '[.[].port - $port] | sort';
    }
    location = /http2 {
        fanout_task one http://127.0.0.1:$((port + 4))/;
        fanout_task two http://127.0.0.1:$((port + 4))/;
        fanout_http_version 2;
    }
    location = /stored {
        fanout_each http://trio;
        fanout_require 0;
        fanout_stragglers persist;
    }
    location ~ ^/jobs/(\w+)\$ { fanout_job \$1; }
}
server {
    listen 127.0.0.1:$((port + 1));
    listen 127.0.0.1:$((port + 2));
    listen 127.0.0.1:$((port + 3));
    default_type application/json;
    return 200 '{"address": "\$server_addr:\$server_port", "port": \$server_port}';
}
server {
    listen 127.0.0.1:$((port + 4))$http2;
    default_type application/json;
    return 200 '"\$server_protocol"';
}
END
}

# holds JSON FILTER
holds() { jq -en --argjson answer "$1" "\$answer | $2" >/dev/null; }

# The checks call the script's own "get PATH", which asks the gateway.

expect_jq() {
    local answer
    answer=$(get /jq)
    holds "$answer" '. == [1, 2, 3]' || die "not what the jq program makes: $answer"
    say "a jq program shaped the answer"
}

expect_http2() {
    local answer
    answer=$(get /http2)
    holds "$answer" '[.results[].body] == ["HTTP/2.0", "HTTP/2.0"]' || die "the server saw no HTTP/2: $answer"
    say "the server saw HTTP/2"
}

expect_stored() {
    local job report deadline=$((SECONDS + 30))
    job=$(get /stored | jq -er .job) || die "the fan-out was not stored"

    while report=$(get "/jobs/$job") && ! holds "$report" .done && ((SECONDS < deadline)); do
        sleep 0.1
    done
    holds "$report" '.done and .succeeded == 3' || die "the stored job was not delivered: $report"
    say "a stored job was delivered"
}

expect_features_but_http2() {
    get / | expect_three_answers
    expect_jq
    expect_stored
}

expect_features() {
    expect_features_but_http2
    expect_http2
}
