# cache=, cache_for=, cache_key= and stale=.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Workers;

use experimental 'signatures';
use Time::HiRes 'sleep';

sub result ($request, @options) { fetch_json($request, @options)->{results}{a} }

# A step whose body is the number of requests that it has had, and whose headers are in the query.
sub counter (@headers) {
    my $count = 0;
    return sub ($request) {
        my @own = map { s/%(..)/chr hex $1/ger =~ s/=/: /r } split /&/, $request->{target} =~ s/^[^?]*\??//r;
        reply_json(++$count, 200, @headers, @own);
    };
}

sub expire ($request) {
    wait_until 'the entry has expired', sub { (result($request)->{cache} // '') ne 'hit' };
}

run_blocks;

__DATA__

=== a hit makes no request, and every worker has it, also after a reload and a kill
--- workers: 2
--- backend
'/' => ::counter()
--- config
    listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
    location = /pid { return 200 $pid; }
    location /      { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h; }
--- scenario
matches ::result('/'), { ok => true, body => 1, cache => undef };
matches start_in($_, '/')->json, { results => { a => { status => 200, body => 1, cache => 'hit' } } } for nginx->workers;
my @old = nginx->workers;
nginx->reload;
nginx->wait_for_exit($_) for @old;
matches ::result('/'), { body => 1, cache => 'hit' };
nginx->kill_workers;
matches ::result('/'), { body => 1, cache => 'hit' };
--- expected_alert: exited on signal 9



=== the headers of a response decide whether it is stored
--- backend
'/' => ::counter(), '/missing' => reply(404), '/down' => reply(503, '', 'Cache-Control: max-age=60')
--- config
    location /on   { fanout_task a http://$TEST_NGINX_BACKEND/?$args cache=on; }
    location /time { fanout_task a http://$TEST_NGINX_BACKEND/?$args cache=1h; }
    location /any  { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p cache=1h; }
    location /404  { fanout_task a http://$TEST_NGINX_BACKEND/missing cache=1h; fanout_success 404; }
--- scenario
my $is_stored = sub { ::result($_[0]); (::result($_[0])->{cache} // '') eq 'hit' };
my $future = 'Expires=Fri,%2001%20Jan%202100%2000:00:00%20GMT';
ok $is_stored->($_), $_ for '/time', '/on?Cache-Control=max-age=60', '/on?Cache-Control=s-maxage=60,max-age=0', "/on?$future",
    '/on?Cache-Control=max-age=60&Age=30', '/time?Age=9999', '/time?Vary=Accept', '/404';
ok !$is_stored->($_), $_ for '/on', '/any?p=missing', '/any?p=down',
    map {"/time?$_"} 'Set-Cookie=a=1', 'Vary=*', 'Expires=0', 'Cache-Control=max-age=60&Age=60',
    map {"Cache-Control=$_"} qw(no-store no-cache private max-age=0 max-age=soon);



=== an entry expires, and says how old it is
--- backend
'/' => ::counter('ETag: "a"')
--- config
    location /short { fanout_task a http://$TEST_NGINX_BACKEND/ cache=100ms; }
    location /raw   { fanout_task a http://$TEST_NGINX_BACKEND/?$args cache=on forward; fanout_format raw; }
    location /json  { fanout_task a http://$TEST_NGINX_BACKEND/?$args cache=on; fanout_pass_header Cache-Control; }
--- scenario
is ::result('/short')->{body}, 1;
::expire '/short';
is backend->stats->{requests}, 2;

my $query = '?Cache-Control=max-age=600&Age=100';
fetch "/raw$query", headers => ['If-None-Match: "b"'];
matches fetch("/raw$query"), { status => 200, body => 3, headers => { age => qr/^1[0-2]\d$/, etag => '"a"', 'content-type' => 'application/json' } };
matches fetch("HEAD /raw$query"), { status => 200, headers => { 'content-length' => 1 } };
is backend->stats->{requests}, 3, 'a condition and a HEAD do not reach the server';
matches fetch("/json$query"), { headers => { 'cache-control' => qr/^max-age=(500|4[7-9]\d)$/ } } for 1 .. 2;



=== a write is sent every time, unless the task states its method
--- config
    location /forward  { fanout_task a http://$TEST_NGINX_BACKEND/ forward cache=1h; }
    location /variable { fanout_task a http://$TEST_NGINX_BACKEND/ method=$request_method cache=1h; }
    location /stated   { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST forward cache=1h; client_body_buffer_size 1k; }
--- scenario
for my $path (qw(/forward /variable)) {
    matches ::result("POST $path", body => 'x'), { ok => true, cache => undef } for 1 .. 2;
}
my @bodies = ('a', 'b', map { 'x' x 200_000 . $_ } 1, 2);
for my $cache (undef, 'hit') {
    matches ::result('POST /stated', body => $_), { cache => $cache, body => { body => $_ } } for @bodies;
}



=== the key has every header but those of tracing, and under cache_key= those that Vary names
--- backend
'/' => ::counter()
--- config
    location /whole { fanout_task a http://$TEST_NGINX_BACKEND/ forward cache=1h; }
    location /keyed { fanout_task a http://$TEST_NGINX_BACKEND/?Vary=x-language forward cache=1h cache_key=$arg_a$arg_b; }
--- scenario
my $body = sub { ::result(shift, headers => \@_)->{body} };
is_deeply [ map { $body->('/whole', @$_) } [], [ 'traceparent: 1', 'Tracestate: 2' ], ['Cookie: a'], ['Cookie: b'], ['Cookie: a'] ], [ 1, 1, 2, 3, 2 ];
is_deeply [ map { $body->('/keyed?a=1', @$_) } [], ['Cookie: a'], ['X-Language: de'], ['X-Language: fr'], ['x-language: de'], [] ], [ 4, 4, 5, 6, 5, 4 ];
is_deeply [ map { $body->("/keyed?$_") } 'a=12&b=3', 'a=1&b=23' ], [ 7, 8 ], 'two values never run together';
is_deeply [ map { $body->('/keyed', "Cookie: $_") } qw(a b a) ], [ 9, 10, 9 ], 'an empty value stands for nothing';



=== cache_key= stands neither for another location's credentials, nor for an item or a page in a header
--- config
    location /admin  { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h cache_key=all "header=Authorization: admin"; }
    location /public { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h cache_key=all; }
    location /items  { fanout_map 1,2 http://$TEST_NGINX_BACKEND/ cache=1h cache_key=all "header=X-Id: $fanout_item"; }
    location /pages  { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h cache_key=all "header=X-Id: $fanout_page" 'next=if $fanout_page == "" then 2 else null end'; }
--- scenario
::result('/admin');
matches ::result('/public'), { body => { headers => { authorization => undef } } };
for my $cache (undef, 'hit') {
    matches fetch_json('/items'), { results => { map { $_ => { cache => $cache, body => { headers => { 'x-id' => $_ } } } } 1, 2 } };
    matches ::result('/pages'), { cache => $cache, body => [ map { +{ headers => { 'x-id' => $_ } } } undef, 2 ] };
}



=== each server of fanout_each has an entry of its own
--- fleet: 2
--- config
    location / { fanout_each http://fleet/ cache=1h; }
--- scenario
fetch '/';
matches fetch_json('/'), { results => { map { $_ => { cache => 'hit', body => { server => $_ } } } backend->fleet } };



=== each location judges an entry by its own rules
--- backend
'/' => ::counter(), '/large' => reply(200, 'x' x 5000), '/text' => in_turn(reply(200, 'text'), reply_json('{}'))
--- config
    location /any     { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p cache=1h; }
    location /picky   { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h 'success_if=. > 2'; }
    location /small   { fanout_task a http://$TEST_NGINX_BACKEND/large cache=1h; fanout_max_body 1k; }
    location /shorter { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1m; }
    location /merge   { fanout_task a http://$TEST_NGINX_BACKEND/text cache=1h; fanout_format merge; }
--- scenario
is ::result('/any')->{body}, 1;
matches ::result('/picky'), { rejected => true, body => 2, cache => undef }, 'an entry that it rejects is a miss';
matches ::result('/any'), { body => 1, cache => 'hit' }, 'what it rejects is not stored';
matches ::result('/picky'), { ok => true, body => 3, cache => $_ } for undef, 'hit';
matches ::result('/shorter'), { body => 4 }, 'another lifetime has other entries';
::result('/any?p=large');
matches ::result('/small'), { error => 'too_large' };
is_deeply [ map { fetch('/merge')->{status} } 1 .. 3 ], [ 502, 200, 200 ], 'what the format cannot use is not stored';
is scalar backend->requests('/text')->@*, 2;



=== a token lasts as long as its body says, or until a server refuses it
--- backend
'/token' => in_turn(map { reply_json({ token => $_, expires_in => 3600 }, 200, 'Cache-Control: no-store', 'Set-Cookie: s=1') } qw(one two)),
'/api'   => sub ($request) { reply($request->{target} =~ /refuse/ && $request->{headers}{authorization} eq 'one' ? 401 : 200, $request->{headers}{authorization}) },
'/none'  => reply_json({})
--- config
    location / {
        fanout_task token http://$TEST_NGINX_BACKEND/token method=POST hidden 'cache_for=.expires_in - 30';
        fanout_set  $token token /token;
        fanout_task a     http://$TEST_NGINX_BACKEND/api?$arg_a after=token "header=Authorization: $token";
        fanout_task other http://$TEST_NGINX_BACKEND/api?$arg_other after=token "header=Authorization: one" optional;
    }
    location /raw  { fanout_task a http://$TEST_NGINX_BACKEND/token method=POST 'cache_for=.expires_in - 30'; fanout_format raw; }
    location /none { fanout_task a http://$TEST_NGINX_BACKEND/none 'cache_for=.expires_in | if $arg_n then $arg_n | tonumber end'; }
--- scenario
is ::result('/')->{body}, 'one';
matches fetch('/raw'), { body => qr/one/, headers => { 'set-cookie' => undef } }, 'a cookie is never stored';
::sleep 1.05;
fetch '/?other=refuse';
matches fetch_json('/?a=refuse')->{results}, { token => { cache => 'hit' }, a => { status => 401 } }, 'a task without the token does not drop it';
matches fetch_json('/')->{results}, { token => { cache => $_ }, a => { body => 'two' } } for undef, 'hit';
matches ::result("/none$_"), { ok => true, cache => undef } for '', '?n=0', '?n=-5', '?n=x', '?n=1e300';
matches ::result('/none'), { cache => 'hit' };



=== a server that refuses every token causes at most one new token in a second
--- backend
'/token' => reply_json({ token => 'a', expires_in => 3600 }), '/api' => reply(401)
--- config
    location / {
        fanout_task token http://$TEST_NGINX_BACKEND/token hidden cache_for=.expires_in;
        fanout_set  $token token /token;
        fanout_task a http://$TEST_NGINX_BACKEND/api after=token "header=Authorization: $token";
    }
--- scenario
wait_until 'there is a second token', sub { fetch '/'; backend->requests('/token')->@* == 2 };
my ($first, $second) = map { $_->{time} } backend->requests('/token')->@*;
cmp_ok $second - $first, '>', 0.99;



=== a stale entry stands in for a failure of the server, but not for its answer
--- backend
'/' => in_turn(reply_json(1, 200, 'Cache-Control: max-age=0'), reply(503), reply(429), hangup, hangup, reply_json('"bad"'), hang, hang, reply(404), reply(503)),
'/strict' => in_turn(reply_json(1, 200, 'Cache-Control: max-age=0, must-revalidate'), reply(503)),
'/brief'  => in_turn(reply_json(1, 200, 'Cache-Control: max-age=0'), reply(503))
--- config
    fanout_success_if '. != "bad"';
    location /        { fanout_task a http://$TEST_NGINX_BACKEND/ cache=on stale=1h; }
    location /attempt { fanout_task a http://$TEST_NGINX_BACKEND/ cache=on stale=1h timeout=50ms; }
    location /job     { fanout_task a http://$TEST_NGINX_BACKEND/ cache=on stale=1h; fanout_timeout 1s; }
    location /strict  { fanout_task a http://$TEST_NGINX_BACKEND/strict cache=on stale=1h; }
    location /brief   { fanout_task a http://$TEST_NGINX_BACKEND/brief cache=on stale=100ms; }
--- scenario
matches ::result('/'), { body => 1, cache => undef };
matches ::result($_), { ok => true, body => 1, cache => 'stale' }, $_ for qw(/ / / / /attempt /job);
is scalar nginx->log_lines(qr/attempt of task "a" failed: (status 503|status 429|protocol|rejected|timeout)/), 6;
matches ::result('/'), { status => $_, cache => undef } for 404, 503;
matches ::result('/strict'), { status => $_ } for 200, 503;
::result('/brief');
wait_until 'it is too old', sub { ::result('/brief')->{status} == 503 };



=== a body that the format cannot use does not replace a stale entry, and a page that leads nowhere does not stay
--- backend
'/' => in_turn(reply_json('[1]', 200, 'Cache-Control: max-age=0'), reply(200, '<p>down')), '/page' => in_turn(reply(200, '<p>down'), reply_json({}))
--- config
    location /merge { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h stale=1h; fanout_format merge; }
    location /pages { fanout_task a http://$TEST_NGINX_BACKEND/page?$fanout_page cache=1h next=.next; }
--- scenario
is_deeply fetch_json('/merge'), [1] for 1 .. 3;
is backend->stats->{requests}, 3;
is_deeply [ map { fetch('/pages')->{status} } 1 .. 2 ], [ 502, 200 ];



=== a response that is not stored reaches no later request, even while an earlier one still works on it
--- backend
'/' => ::counter('Cache-Control: no-store')
--- config
    location /both {
        fanout_task a    http://$TEST_NGINX_BACKEND/ cache=1h;
        fanout_task busy http://$TEST_NGINX_BACKEND/ cache=1h 'success_if=until(false; .)' optional;
        fanout_task then http://$TEST_NGINX_BACKEND/ cache=1h after=a;
        fanout_program_timeout 200ms;
    }
--- scenario
matches fetch_json('/both'), { results => { a => { body => 1 }, then => { body => 2, cache => undef } } };



=== a stale entry stands in while another request refreshes it
--- backend
'/' => in_turn(reply_json(1, 200, 'Cache-Control: max-age=0'), [ gate, reply_json(2, 200, 'Cache-Control: max-age=60') ])
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ cache=on stale=1h; }
--- scenario
::result('/');
my $refresher = start '/';
backend->wait_for(requests => 2);
matches ::result('/'), { body => 1, cache => 'stale' };
backend->release;
matches $refresher->json, { results => { a => { body => 2, cache => undef } } };
matches ::result('/'), { body => 2, cache => 'hit' };



=== a full cache keeps what is in use, and takes nothing over a sixteenth of it
--- http_config
    fanout_cache_size 256k;
--- backend
'*' => sub ($request) { reply(200, $request->{path} . 'x' x ($request->{path} =~ /(\d+)$/)[0]) }
--- config
    location /     { fanout_task a http://$TEST_NGINX_BACKEND cache=1h; }
    location /fill { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item/2000 cache=1h; }
--- scenario
::result($_) for qw(/hot/100 /cold/100 /15000 /17000);
is_deeply [ map { ::result($_)->{cache} } qw(/15000 /17000) ], [ 'hit', undef ];
for my $round (1 .. 20) {
    matches ::result('/hot/100'), { cache => 'hit', body => '/hot/100' . 'x' x 100 };
    is fetch_json('/fill?ids=' . join ',', map {"$round-$_"} 1 .. 30)->{succeeded}, 30;
}
is ::result('/cold/100')->{cache}, undef;



=== large and compressed bodies come back whole
--- backend
'/large' => reply_json('[' . join(',', 1 .. 250_000) . ']'),
'/gzip'  => sub ($) { require IO::Compress::Gzip; IO::Compress::Gzip::gzip(\'{"a":1}', \my $coded); reply_json($coded, 200, 'Content-Encoding: gzip') }
--- config
    location /raw { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p cache=1h; fanout_format raw; }
    location /jq  { fanout_task a http://$TEST_NGINX_BACKEND/large cache=1h; fanout_format jq '[(.a | add), $results.a.cache]'; }
--- scenario
ok fetch('/raw?p=large')->{body} eq '[' . join(',', 1 .. 250_000) . ']' for 1 .. 2;
is fetch('/jq')->{body}, qq([31250125000,"hit"]\n);
matches fetch('/raw?p=gzip'), { body => '{"a":1}', headers => { 'content-encoding' => undef } } for 1 .. 2;
is backend->stats->{requests}, 2;



=== a hit takes no turn under fanout_rate
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h rate=1r/m; fanout_timeout 20s; }
--- scenario
matches ::result('/'), { ok => true, cache => $_ } for undef, 'hit', 'hit';



=== the log, the metrics and the waterfall show a hit, and the admin API empties the cache
--- config
    fanout_log $TEST_NGINX_SANDBOX/cache.log;
    location /        { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h; }
    location /html    { fanout_task a http://$TEST_NGINX_BACKEND/ cache=1h; fanout_format html; }
    location /metrics { fanout_metrics; }
    location /admin/  { fanout_admin write=on; }
    location /read/   { fanout_admin; }
--- scenario
fetch '/' for 1 .. 2;
like fetch('/html')->{body}, qr{<em>cache: hit</em>};
like fetch('/metrics')->{body}, qr/^fanout_cache_results_total\{location="\/",cache="hit"\} 1$/m;
is_deeply [ map { /"cache":"(\w+)"/ ? $1 : '' } split /\n/, read_file '$TEST_NGINX_SANDBOX/cache.log' ], [ '', 'hit', 'hit' ];

matches fetch('DELETE /read/cache'), { status => 405 };
matches fetch('DELETE /admin/cache', headers => ['Origin: http://a.test']), { status => 403 };
matches fetch("$_ /admin/cache"), { status => 405, headers => { allow => 'DELETE' } } for qw(GET POST);
is ::result('/')->{cache}, 'hit';
matches fetch_json('DELETE /admin/cache'), { emptied => true };
matches ::result('/'), { ok => true, cache => $_ } for undef, 'hit';
