# fanout_max_body, fanout_max_buffered and fanout_max_depth.

use lib 't/lib';
use Test::Fanout;

sub result { fetch_json(shift)->{results}{a} }

run_blocks;

__DATA__

=== fanout_max_body is exact, however the body is framed or packed
--- backend
map {
    my $body = 'x' x $_;
    ("/length/$_"  => reply(200, $body),
     "/chunked/$_" => raw(sprintf "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", $_, $body),
     "/close/$_"   => [ raw("HTTP/1.0 200 OK\r\n\r\n$body"), hangup ],
     "/gzip/$_"    => reply(200, gzipped($body), 'Content-Encoding: gzip'))
} 1024, 1025
--- config
    fanout_max_body 1k;
    location /     { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /drop { fanout_task a http://$TEST_NGINX_BACKEND/chunked/1025; fanout_report_body off; }
--- scenario
for my $form (qw(length chunked close gzip)) {
    matches result("/$form/1024"), { ok => true, body => 'x' x 1024 }, "$form, at the limit";
    matches result("/$form/1025"), { error => 'too_large', message => qr/fanout_max_body/, body => undef }, "$form, over it";
}
matches result('/drop'), { ok => true, body_error => 'too_large' }, 'a body that is dropped is not read past it';



=== a declared length over the default 4m fails before the body comes
--- backend
'/' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 4194305\r\n\r\n"), hang ], '/fits' => reply(200, 'x' x 4194304)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is result('/')->{error}, 'too_large';
backend->wait_for(open => 0);
is fetch('/fits')->{status}, 200;



=== answers that never end are cut off in bounded memory
--- backend
my $chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
my $block   = 'x' x 65536;
'/close'     => [ raw("HTTP/1.0 200 OK\r\n\r\n"), endless($block) ],
'/chunked'   => [ raw($chunked), endless("10000\r\n$block\r\n") ],
'/bomb'      => reply(200, gzipped("\0" x 1_000_000) x 500, 'Content-Encoding: gzip'),
'/value'     => [ raw("HTTP/1.1 200 OK\r\nX-Long: "), endless($block) ],
'/headers'   => [ raw("HTTP/1.1 200 OK\r\n"), endless("X-Many: 1\r\n" x 1000) ],
'/extension' => [ raw("${chunked}1;"), endless($block) ],
'/trailers'  => [ raw("${chunked}0\r\n"), endless("X-Many: 1\r\n" x 1000) ],
'/interim'   => endless("HTTP/1.1 103 Early Hints\r\n\r\n" x 1000),
'/nothing'   => [ raw("HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n"), endless(gzipped('') x 3000) ]
--- config
    location /        { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /interim { fanout_task a http://$TEST_NGINX_BACKEND timeout=300ms; }
    location /nothing { fanout_task a http://$TEST_NGINX_BACKEND timeout=300ms; }
--- scenario
my $before = nginx->memory('VmHWM');
is result($_)->{error}, 'too_large', $_ for qw(/close /chunked /bomb /value /headers);
like result($_)->{error}, qr/^(too_large|protocol)$/, $_ for qw(/extension /trailers);
like result($_)->{error}, qr/^(too_large|protocol|timeout)$/, "$_ does not hold the worker" for qw(/interim /nothing);
backend->wait_for(in_flight => 0);
cmp_ok nginx->memory('VmHWM') - $before, '<', 32_000, 'KiB of growth' if !nginx->sanitized;



=== a response head may take 64k
--- backend
map { ("/$_" => reply(200, 'ok', 'X-Long: ' . 'x' x $_)) } 65_000, 66_000
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is result('/65000')->{body},  'ok';
is result('/66000')->{error}, 'too_large';



=== fanout_max_buffered counts the bodies that one fan-out holds
--- fleet: 5
--- backend
'*' => reply(200, 'x' x 4000), '/retried' => in_turn((reply(503, 'x' x 4000)) x 4, reply(200, 'x' x 4000))
--- config
    fanout_max_buffered 10k;
    fanout_concurrency 1;
    location /        { fanout_each http://fleet; }
    location /dropped { fanout_each http://fleet; fanout_report_body off; }
    location /retried { fanout_task a http://fleet; fanout_retries 4 backoff=1ms; }
--- scenario
for (1, 2) {
    matches [ fetch_json('/')->{results}->@{ backend->fleet } ],
        [ ({ body => 'x' x 4000 }) x 2, ({ error => 'too_large', message => qr/fanout_max_buffered/ }) x 3 ];
}
is fetch_json('/dropped')->{succeeded}, 5, 'dropped bodies are not held';
is result('/retried')->{ok}, true, 'nor those of earlier attempts';



=== and so bounds memory with many large bodies at once
--- needs: !nginx->sanitized
--- fleet: 50
--- backend
'/' => [ gather(50), raw("HTTP/1.0 200 OK\r\n\r\n"), endless('x' x 65536) ]
--- config
    location / { fanout_each http://fleet; fanout_max_buffered 2m; }
--- scenario
my $before = nginx->memory('VmHWM');
matches [ values fetch_json('/')->{results}->%* ], [ ({ error => 'too_large' }) x 50 ];
cmp_ok nginx->memory('VmHWM') - $before, '<', 24_000, 'KiB, where 50 bodies of 4m would take 200,000';



=== Fanout-Depth counts up, and is refused at fanout_max_depth
--- config
    location /     { fanout_each http://$TEST_NGINX_BACKEND; }
    location /tree { fanout_each http://$TEST_NGINX_BACKEND; fanout_max_depth 3; }
--- scenario
my $at = sub ($path, $depth) { fetch $path, headers => ["Fanout-Depth: $depth"] };
for ([ '/', 1 ], [ '/tree', 3 ], [ '/tree', 4_000_000_000 ]) {
    my $response = $at->(@$_);
    matches [ $response->{status}, $response->{headers}, decode_json $response->{body} ],
        [ 508, { 'content-type' => 'application/json' }, exactly({ error => { code => qr/\w/, message => qr/fanout_max_depth/ } }) ],
        "@$_";
}
is $at->('/tree', $_)->{status}, 400, "depth $_" for qw(deep -1 1.5);
like $at->('/tree', '9' x 30)->{status}, qr/^(400|508)$/;
is backend->stats->{requests}, 0, 'nothing is sent';

is $at->(@$_)->{status}, 200 for [ '/', 0 ], [ '/tree', 2 ];
matches backend->requests, [ map { { headers => { 'fanout-depth' => $_ } } } 1, 3 ];



=== a task with no variables tells each request's own depth
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/a; fanout_max_depth 3; }
--- scenario
is fetch('/', headers => ["Fanout-Depth: $_"])->{status}, 200 for 2, 0, 1, 0;
matches backend->requests, [ map { { headers => { 'fanout-depth' => $_ } } } 3, 1, 2, 1 ];



=== a refused request's body does not become the next request
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; }
--- scenario
my $client = start 'POST /', headers => ['Fanout-Depth: 1'], body => "GET /smuggled HTTP/1.1\r\nHost: x\r\n\r\n";
is $client->response->{status}, 508;
is $client->request('/next')->response->{status}, 200;
matches backend->requests, [ { path => '/next' } ];



=== a location that calls itself stops
--- config
    location / { fanout_task self http://127.0.0.1:$TEST_NGINX_SERVER_PORT; fanout_max_depth 2; }
--- request
GET /
--- error_code: 502
--- json
results => { self => { status => 502, body => { results => { self => { status => 508 } } } } }



=== bodies that are still compressed count too
--- backend
'*' => [ raw("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 4000\r\n\r\n"), hang ]
--- config
    location / { fanout_map a,b,c http://$TEST_NGINX_BACKEND; fanout_max_buffered 10k; fanout_stragglers cancel; }
--- scenario
is_deeply [ sort map { $_->{error} } values fetch_json('/')->{results}->%* ], [qw(cancelled cancelled too_large)];
