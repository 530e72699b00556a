# HTTP/2 to a real server, nginx: who shares a connection, and that all else works as over HTTP/1.

use lib 't/lib';
use Test::Fanout;
use List::Util 'uniq';

plan skip_all => 'nginx is built without HTTP/2 or SSL' if grep { !nginx->built_with($_) } qw(http_v2 http_ssl);

certificate 'ca';
certificate $_, issuer => 'ca', names => 'IP:127.0.0.1' for qw(site client);
$ENV{SSL_CERT_FILE} = sandbox() . '/ca.crt';

# Port 1 is in the clear, 2 has TLS, and 3 has TLS and no HTTP/2. Each says what it saw.
my ($flag, $on) = nginx->at_least('1.25.1') ? ('', 'http2 on;') : ('http2', '');
my $servers = "fanout_http_version 2; client_max_body_size 0;\n";
for ([ 1, "$flag; $on" ], [ 2, "ssl $flag; $on" ], [ 3, 'ssl;' ]) {
    $servers .= <<"END";
    server {
        listen 127.0.0.1:\$TEST_NGINX_PORT_$_->[0] $_->[1]
        ssl_certificate        \$TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key    \$TEST_NGINX_SANDBOX/site.key;
        ssl_client_certificate \$TEST_NGINX_SANDBOX/ca.crt;
        default_type application/json;
        ssl_protocols TLSv1.2 TLSv1.3;
        location /        { return 200 '{"protocol":"\$server_protocol","connection":\$connection,"uri":"\$request_uri"}'; }
        location /backend { proxy_pass http://\$TEST_NGINX_BACKEND; proxy_set_header Host \$host; }
    }
END
}

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(http_config => $servers . ($block->http_config // ''));
});

sub ids { join ',', 1 .. shift }

# How many values of a key the servers' answers have.
sub distinct {
    my ($key, @reports) = @_;
    return [ uniq map { $_->{body}{$key} } map { values $_->{results}->%* } @reports ];
}

run_blocks;

__DATA__

=== the tasks of all requests share one connection, in the clear and over TLS
--- config
    location /http  { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_PORT_1/$fanout_item; fanout_concurrency 40; }
    location /https { fanout_map $arg_ids https://127.0.0.1:$TEST_NGINX_PORT_2/$fanout_item; fanout_concurrency 40; }
    location /metrics { fanout_metrics; }
--- scenario
for my $path ('/http', '/https') {
    my @reports = map { $_->json } map { start "$path?ids=" . ids(100) } 1 .. 3;
    push @reports, fetch_json "$path?ids=" . ids(100);
    matches $_, { results => { map { $_ => { ok => true, body => { uri => "/$_" } } } 1 .. 100 } }, $path for @reports;
    matches distinct(protocol => @reports), ['HTTP/2.0'];
    is scalar distinct(connection => @reports)->@*, 1, 'one connection';
}
like fetch('/metrics')->{body}, qr/^fanout_connections_opened_total 2$/m;



=== http_version= is for one task, and the two versions never share a connection
--- config
    location / {
        fanout_task new https://127.0.0.1:$TEST_NGINX_PORT_2/;
        fanout_task old https://127.0.0.1:$TEST_NGINX_PORT_2/ http_version=1.1 after=new;
        fanout_task again https://127.0.0.1:$TEST_NGINX_PORT_2/ after=old;
    }
--- request
GET /
--- json
results => { map { $_ => { body => { protocol => $_ eq 'old' ? 'HTTP/1.1' : 'HTTP/2.0' } } } qw(new old again) }



=== a TLS server without HTTP/2 gets HTTP/1.1, side by side and on pooled connections
--- backend
'*' => [ gather(20), echo ]
--- config
    location /together { fanout_map $arg_ids https://127.0.0.1:$TEST_NGINX_PORT_3/backend; }
    location /         { fanout_map $arg_ids https://127.0.0.1:$TEST_NGINX_PORT_3/; }
    location /metrics  { fanout_metrics; }
--- scenario
matches fetch_json('/together?ids=' . ids(20)), { succeeded => 20 } for 1, 2;
matches distinct(protocol => fetch_json '/?ids=' . ids(20)), ['HTTP/1.1'];
like fetch('/metrics')->{body}, qr/^fanout_connections_opened_total 20$/m;



=== more connections open when the streams are used up
--- http_config
    http2_max_concurrent_streams 10;
--- backend
'*' => [ gather(45), echo ]
--- config
    location /        { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_PORT_1/backend; }
    location /metrics { fanout_metrics; }
--- scenario
matches fetch_json('/?ids=' . ids(45)), { succeeded => 45 } for 1, 2;
like fetch('/metrics')->{body}, qr/^fanout_connections_opened_total 5$/m;



=== nginx sends GOAWAY after a few requests, and each POST is still made once
--- http_config
    keepalive_requests 3;
--- config
    location / { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_PORT_1/backend method=POST body=$fanout_item; }
--- scenario
matches fetch_json('/?ids=' . ids(100)), { results => { map { $_ => { ok => true, attempts => undef } } 1 .. 100 } };
is_deeply [ sort { $a <=> $b } map { $_->{body} } backend->requests->@* ], [ 1 .. 100 ];
is nginx->log_lines(qr/fanout/), 0, 'and nothing is logged';



=== thousands of streams are cancelled while their answers are on the way, and a neighbour goes on
--- http_config
    http2_max_concurrent_streams 1000;
    keepalive_requests 100000;
--- backend
'/backend' => [ gate, echo ]
--- config
    location /file { alias $TEST_NGINX_SANDBOX/file; }
    location /slow { proxy_pass http://$TEST_NGINX_BACKEND/backend; }
    location /post { fanout_task a http://127.0.0.1:$TEST_NGINX_HTTP2_PORT/slow method=POST; }
    location /race {
        fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_HTTP2_PORT/file;
        fanout_concurrency 200;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_report_body off;
    }
--- scenario
write_file sandbox . '/file', 'x' x 100_000;
my $neighbour = start '/post';
backend->wait_for(requests => 1);
matches fetch_json('/race?ids=' . ids(200)), { failed => 0, unfinished => sub { $_ > 0 } } for 1 .. 20;
backend->release;
matches $neighbour->json, { succeeded => 1 };



=== a request is forwarded whole, from memory or from a file, and large answers come back
--- backend
'*' => sub ($request) { reply(200, scalar reverse $request->{body}) }
--- config
    location /backend {
        fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1 forward "header=Connection: close";
        fanout_task b https://127.0.0.1:$TEST_NGINX_PORT_2 forward "header=Host: b.test";
        fanout_format bodies;
    }
--- scenario
for my $count (0, 10, 500_000) {
    my $body   = join ' ', 1 .. $count;
    my $answer = fetch_json 'PUT /backend/a%20"b?c=%2f', body => $body, headers => [ 'X-A: 1', 'X-A: 2', 'TE: gzip' ];
    ok(($answer->{$_} // '') eq reverse($body), "$_, $count") for qw(a b);
}
matches backend->requests, [ ({ method => 'PUT', target => qr{^/backend/a%20("|%22)b\?c=%2f$}, headers => { 'x-a' => "1\n2", 'fanout-depth' => 1 } }) x 6 ];
is_deeply [ sort { $a cmp $b } List::Util::uniq map { $_->{headers}{host} } backend->requests->@* ], [qw(127.0.0.1 b.test)];



=== every format and a batch give what they give over HTTP/1
--- backend
'/backend/a' => reply(200, gzipped('{"a":[1]}'), 'Content-Type: application/json', 'Content-Encoding: gzip', 'X-Own: 1'),
'/backend/b' => reply_json('{"a":[2]}'),
'/backend/m' => reply(200, "up 1\n"),
--- config eval
CORE::join '', map {
    my ($version, $port) = ($_, $_ eq '2' ? 1 : 3);
    my $base = ($port == 1 ? 'http' : 'https') . "://127.0.0.1:\$TEST_NGINX_PORT_$port/backend";
    "location /$version/ { fanout_http_version $version; fanout_report_headers X-Own; fanout_concurrency 1;"
        . CORE::join('', map {"location /$version/$_ { fanout_map a,b $base/\$fanout_item; fanout_format $_; }"} qw(json ndjson bodies merge raw))
        . "location /$version/jq { fanout_map a,b $base/\$fanout_item; fanout_format jq '[.[].a]'; }"
        . "location /$version/prometheus { fanout_map m $base/m; fanout_format prometheus; }"
        . "location /$version/batch { fanout_batch $base/; } }\n"
} '1.1', '2'
--- scenario
for my $format (qw(json ndjson bodies merge raw jq prometheus batch)) {
    my ($old, $new) = map { fetch "POST /$_/$format", body => '{"requests":[{"id":"1","method":"GET","url":"b"}]}' } '1.1', '2';
    s/"\w+_ms":\d+|^fanout_\w+_seconds.*|"headers":\{"(?!x-own).*?\}//mg for $old->{body}, $new->{body};
    matches $new, { status => 200, body => $old->{body} }, $format;
}



=== limits, retries, HEAD and answers without a body
--- backend
'/backend/large' => reply(200, 'x' x 2000),
'/backend/flaky' => in_turn(reply(503), reply(200, 'now')),
'/backend/none'  => raw("HTTP/1.1 204 No Content\r\n\r\n"),
'/backend/hang'  => hang,
--- config
    location / {
        fanout_max_body 1k;
        fanout_retries 1 backoff=1ms on=503;
        fanout_task large http://127.0.0.1:$TEST_NGINX_PORT_1/backend/large;
        fanout_task head  http://127.0.0.1:$TEST_NGINX_PORT_1/backend/large method=HEAD;
        fanout_task flaky http://127.0.0.1:$TEST_NGINX_PORT_1/backend/flaky;
        fanout_task none  http://127.0.0.1:$TEST_NGINX_PORT_1/backend/none;
        fanout_task hang  http://127.0.0.1:$TEST_NGINX_PORT_1/backend/hang timeout=300ms;
    }
--- request
GET /
--- error_code: 502
--- json
results => {
    large  => { error => 'too_large' },
    head   => { ok => true, body => undef },
    flaky  => { body => 'now', attempts => 2 },
    none   => { status => 204 },
    hang   => { error => 'timeout', sent => true },
}



=== fan-outs of fan-outs through this nginx, in a small worker
--- worker_connections: 64
--- config
    fanout_max_depth 2;
    location /outer { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_HTTP2_PORT/inner?ids=1,2,3; }
    location /inner { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_PORT_1/; }
--- scenario
matches fetch_json('/outer?ids=' . ids(300)), { succeeded => 300 };
