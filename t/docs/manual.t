# Runs each nginx example of the manual as it stands there, and checks what the manual says of nginx's own
# directives beside a fan-out. t/peers/recipes.t runs the README's against Varnish.

use lib 't/lib';
use Test::Fanout;

use experimental 'signatures';

# The hosts that the examples name.
my @HOSTS = qw(ads auth carts catalog edges items orders pods replicas users);

# Puts the one example of docs/PAGE.md that holds TEXT in place of "# HERE". $edit may change it in $_.
sub load_example ($page, $text, $edit = sub { }) {
    my @found = grep { index($_, $text) >= 0 } read_file("docs/$page.md") =~ /^```nginx\n(.*?)^```/gms;
    @found == 1 or die @found . " examples of $page.md hold \"$text\"\n";
    $edit->() for @found;

    my $upstreams = join '', map {"upstream $_ { server $ENV{TEST_NGINX_BACKEND}; }\n"} @HOSTS;
    return nginx->reload(sub {
        s/^http \{\n\K(?!upstream ads)/$upstreams/m or /^upstream ads/m or die 'the configuration has no http block';
        s/# HERE\n\K(?:.*# END\n)?/$found[0]# END\n/s or die 'the configuration has no "# HERE"';
    });
}

run_blocks;

__DATA__

=== directives: a list from an answer, a judged response, and URLs from data
--- backend
'/v1/7' => reply_json({ order_ids => [ 1, 2 ] }), '/bad' => reply_json({ error => 'no' }), '/good' => reply_json({ result => 1 })
--- config
    location / {
        # HERE
    }
--- scenario
::load_example directives => 'fanout_set  $orders';
matches fetch_json('/?id=7'), { results => exactly { user => {}, map { ("orders/$_" => { body => { target => "/v1/$_" } }) } 1, 2 } };

::load_example directives => 'fanout_success_if', sub { $_ .= 'fanout_map good,bad http://items/$fanout_item;' };
matches fetch_json('/'), { results => { good => { ok => true }, bad => { rejected => true } } };

::load_example directives => 'allow=', sub { s{https://api\.example}{http://items}; $_ .= 'set $links $arg_links;' };
matches fetch_json('/?links=http://items/v1/a,http://items/v2/a'),
    { results => { 'http://items/v1/a' => { ok => true }, 'http://items/v2/a' => { error => 'invalid' } } };



=== programs: a cart joined with its products
--- backend
'/7'    => reply_json({ lines => [ { sku => 'a', count => 2 } ] }),
'/8'    => reply(404, 'no such cart'),
'/a'    => reply_json({ price => 3 }),
'/pick' => reply(503)
--- config
    # HERE
--- scenario
::load_example programs => 'location = /cart';
is_deeply fetch_json('/cart', headers => ['Cookie: id=7']), { lines => [ { sku => 'a', count => 2, price => 3 } ], ads => [] };
matches fetch('/cart', headers => ['Cookie: id=8']), { status => 404, body => 'no such cart' };



=== fewer-requests: a token and a list of products
--- backend
'/token' => reply_json({ access_token => 't', expires_in => 3600 }), '/items' => reply_json({ items => [ { id => 2 }, { id => 1 } ] })
--- config
    # HERE
--- scenario
::load_example 'fewer-requests' => 'location = /products';
is_deeply fetch_json('/products?ids=1,2'), [ { id => 1 }, { id => 2 } ] for 1 .. 2;
matches backend->requests, [ { body => 'grant_type=client_credentials' }, { target => '/items?ids=1,2', headers => { authorization => 'Bearer t' } } ];



=== openresty: each form in place of Lua
--- backend
'/me' => in_turn(reply_json({ name => 'Ada' }), reply(401, 'sign in')), '/pick' => reply(503)
--- config
    location / {
        # HERE
    }
--- scenario
::load_example openresty => 'fanout_concurrency';
matches fetch_json('PURGE /a', headers => ['Host: shop.example']),
    { results => { '$TEST_NGINX_BACKEND' => { body => { method => 'PURGE', target => '/a', headers => { host => 'shop.example' } } } } };

::load_example openresty => 'http://replicas';
matches fetch_json('/a'), { target => '/a' };

::load_example openresty => 'fanout_format bodies';
matches fetch_json('/?id=7'), exactly { user => { target => '/7' }, orders => { target => '/?user=7' } };

::load_example openresty => 'fanout_pass_status';
is_deeply fetch_json('/'), { name => 'Ada', ads => [] };
matches fetch('/'), { status => 401, body => 'sign in' };



=== protocols: HTTP/2 and gRPC
--- streams: 10
--- backend
'/a.B/C' => [ head(200, 'Content-Type: application/grpc'), raw("\0\0\0\0\1x"), trailers('grpc-status: 0') ]
--- config
    location /h2 {
        # HERE
    }
--- scenario
::load_example protocols => 'fanout_http_version';
matches fetch_json('/h2?ids=1,2,3'), { succeeded => 3 };
is backend->stats->{connections}, 1;

::load_example protocols => 'grpc://', sub { $_ = "}\n" . s/\}\s*\z//r };
matches fetch('POST /a.B/C', body => ''), { status => 200, body => "\0\0\0\0\1x" };



=== protocols: a streamed winner
--- backend
'/' => [ head(200, 'Transfer-Encoding: chunked'), raw("1\r\na\r\n"), gate, raw("1\r\nb\r\n0\r\n\r\n") ]
--- config
    location / {
        # HERE
    }
--- scenario
::load_example protocols => 'fanout_buffering';
my $client = start '/';
is $client->chunk, 'a', 'the beginning comes before the server has ended';
backend->release;
is $client->response->{body}, 'ab';



=== spool: a stored purge and its report
--- spool
--- config
    # HERE
--- scenario
::load_example spool => 'fanout_stragglers', sub { s/^fanout_spool .*//m or die 'no fanout_spool' };
my $answer = fetch 'PURGE /logo.png', headers => ['Host: shop.example'];
is $answer->{status}, 202;
wait_until 'the job is done', sub { fetch_json("/jobs/$answer->{headers}{'fanout-job'}")->{done} };
matches backend->requests, [ { method => 'PURGE', target => '/logo.png', headers => { host => 'shop.example' } } ];



=== watching and troubleshooting: the headers are on answers other than 200, and spans reach the collector
--- backend
'/hang' => hang, '/v1/traces' => reply_json({})
--- config
    # HERE
    location /202 { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers detach; }
    location /502 { fanout_task a http://$TEST_NGINX_REFUSED/; }
    location /504 { fanout_task a http://$TEST_NGINX_BACKEND/hang; fanout_timeout 10ms; }
--- scenario
::load_example watching => 'Server-Timing';
matches fetch("/$_"), { status => $_, headers => { 'server-timing' => qr/^a;dur=/ } } for 502, 504;
matches fetch('/202'), { status => 202, headers => { 'server-timing' => undef } }, 'no task has a time yet';

::load_example troubleshooting => 'fanout_log', sub {s{/var/log/nginx}{logs}};
matches fetch("/$_"), { status => $_, headers => { 'x-request-id' => qr/^\w{32}$/ } } for 202, 502, 504;

::load_example watching => 'fanout_trace', sub {s/127\.0\.0\.1:4318/$TEST_NGINX_BACKEND/};
fetch '/502', headers => [ 'traceparent: 00-' . 1 x 32 . '-' . 2 x 16 . '-01' ];
wait_until 'the spans have come', sub { backend->requests('/v1/traces')->@* };
like backend->requests('/v1/traces')->[0]{body}, qr/"gateway"/;



=== add_header skips a 202, a 502 and a 504 unless it has "always"
--- backend
'/hang' => hang
--- config
    add_header X-Plain  yes;
    add_header X-Always yes always;
    location /200 { fanout_task a http://$TEST_NGINX_BACKEND/; }
    location /202 { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers detach; }
    location /502 { fanout_task a http://$TEST_NGINX_REFUSED/; }
    location /504 { fanout_task a http://$TEST_NGINX_BACKEND/hang; fanout_timeout 10ms; }
--- scenario
matches fetch("/$_"), { status => $_, headers => { 'x-always' => 'yes', 'x-plain' => $_ == 200 ? 'yes' : undef } } for 200, 202, 502, 504;



=== so every add_header of the manual has it, but those of stand-ins
--- config
--- scenario
my @lines = map { read_file($_) =~ s/# Stand-in.*//sr =~ /^ *(add_header .*)/mg }
    'README.md', glob 'docs/*.md nginx-conf/*.conf nginx-conf/recipes/*.conf';
cmp_ok scalar @lines, '>', 5;
is_deeply [ grep { !/ always;/ } @lines ], [];



=== proxy_cache, proxy_set_header and proxy_read_timeout do nothing to a fan-out that inherits them
--- http_config
    proxy_cache_path $TEST_NGINX_SANDBOX/cache keys_zone=cache:1m;
--- backend
'/' => [ delay(0.02), reply(200, 'fresh', 'Cache-Control: max-age=600') ]
--- config
    proxy_cache cache;
    proxy_cache_valid 10m;
    proxy_set_header X-Proxy yes;
    proxy_read_timeout 1ms;
    location /json { fanout_task a http://$TEST_NGINX_BACKEND/; }
    location /raw  { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format raw; }
--- scenario
is fetch($_)->{status}, 200 for qw(/json /json /raw /raw);
matches backend->requests, [ ({ headers => { 'x-proxy' => undef } }) x 4 ];



=== error_page replaces the 502 of proxy_pass and nginx's own refusals, but a fan-out's only with fanout_intercept_errors
--- backend
'/down' => reply(502, 'its own')
--- config
    error_page 403 413 502 508 /page;
    proxy_intercept_errors on;
    location /page   { add_header X-From page always; return 200 page; }
    location /proxy  { proxy_pass http://$TEST_NGINX_REFUSED; proxy_intercept_errors off; }
    location /fan    { fanout_task a http://$TEST_NGINX_REFUSED/ forward; client_max_body_size 1; }
    location /denied { fanout_task a http://$TEST_NGINX_REFUSED/; deny all; }
    location /on     { fanout_task a http://$TEST_NGINX_REFUSED/; fanout_intercept_errors on; add_header X-From on always; }
    location /raw    { fanout_task a http://$TEST_NGINX_BACKEND/down; fanout_intercept_errors on; fanout_format raw; }
    location /pass   { fanout_task a http://$TEST_NGINX_BACKEND/down; fanout_intercept_errors on; fanout_pass_status 502; }
    location /lines  { fanout_task a http://$TEST_NGINX_REFUSED/; fanout_intercept_errors on; fanout_format ndjson; }
--- scenario
matches fetch('/proxy'),  { status => 502, body => 'page' };
matches fetch('/fan'),    { status => 502, body => qr/"results"/ };
matches fetch('/on'),     { status => 502, body => 'page', headers => { 'x-from' => 'page' } };
matches fetch('/denied'), { status => 403, body => 'page' };
matches fetch('/lines'),  { status => 200, body => qr/"status":502/ };
matches fetch($_),        { status => 502, body => 'its own' } for qw(/raw /pass);
matches fetch('/fan', headers => ['Fanout-Depth: 1']), { status => 508, body => qr/"loop"/ };
matches fetch('POST /fan', body => 'large'), { status => 413, body => 'page' };
matches client->request('POST /fan', headers => ['Transfer-Encoding: chunked'])->write("5\r\nlarge\r\n0\r\n\r\n")->response,
    { status => 413, body => 'page' };
