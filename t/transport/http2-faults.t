# What an HTTP/2 server can do wrong, or at a bad moment. Each task gets one right result.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

plan skip_all => 'needs Protocol::HTTP2' if !has_module('Protocol::HTTP2');

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(streams => $block->streams // 100) if !defined $block->no_streams;
    $block->set_value(http_config => "fanout_http_version 2; client_max_body_size 0;\n" . ($block->http_config // ''));
    $block->set_value(config => ($block->config // '') . <<'END');
    location /get  { fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /post { fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item method=POST body=x; }
    location /ping { return 204; }
END
});

sub ids     { join ',', 1 .. shift }
sub results { fetch_json(@_)->{results} }
sub once    { +{ map { $_ => { ok => true, attempts => undef } } @_ } }

run_blocks;

__DATA__

=== GOAWAY in mid-flight: earlier streams end where they are, and later ones go again unseen
--- backend
'/early' => [ gate('early'), echo ],
'/last'  => [ gate('last'), go_away, gate('early'), echo ],
'/late'  => in_turn(hang, echo),
--- scenario
my $client = start '/post?p=early,last,late';
backend->wait_for(requests => 3);
backend->release('last');
backend->wait_for(requests => 4);
matches results('/get?p=new'), once('new');
backend->release('early');

matches $client->json->{results}, once qw(early last late);
matches backend->requests, [ map { +{ connection => $_ } } 1, 1, 1, 2, 2 ];
backend->wait_for(open => 1);
is nginx->log_lines(qr/fanout/), 0, 'nothing is logged';



=== GOAWAY with an error, and a close: what the server took is not sent again
--- backend
'/taken' => [ gate, go_away(2), hangup ],
'/late'  => in_turn(hang, echo),
--- scenario
my $client = start '/post?p=taken,late';
backend->wait_for(requests => 2);
backend->release;
matches $client->json->{results}, { taken => { error => 'protocol' }, once('late')->%* };
is scalar backend->requests('/taken')->@*, 1;



=== a server that takes one request on each connection gets them all
--- backend
'*' => [ go_away, echo ]
--- scenario
matches results('/post?p=' . ids(30)), once(1 .. 30);
is backend->stats->{requests}, 30;



=== a refused stream goes again unseen, whatever its method
--- backend
'/once'  => in_turn(refuse, echo),
'/often' => in_turn((refuse) x 4, echo),
--- scenario
matches results('/post?p=once,other'), once qw(once other);
is backend->stats->{connections}, 1;
matches results('/post?p=often'), once 'often';



=== a server that turns everything away fails the task, or passes it to the next server
--- fleet: 2
--- backend
'/refuse' => refuse,
'/away'   => turn_away,
'/first'  => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? refuse : echo },
--- config
    location /fleet { fanout_task a http://fleet/first method=POST; }
--- scenario
matches results('/post?p=refuse'), { refuse => { error => 'protocol', message => qr/refused the stream/ } };
matches results('/post?p=away'),   { away   => { error => 'protocol', message => qr/no more streams/ } };
is scalar backend->requests($_)->@*, 10, $_ for '/refuse', '/away';
matches results('/fleet'), { a => { ok => true, body => { server => '$TEST_NGINX_FLEET_2' } } };



=== a stream that is reset fails alone, and is retried only if that is safe
--- backend
'/before' => reset_stream(2),
'/within' => [ head(200), raw('part'), reset_stream(2) ],
'/quiet'  => [ head(200), raw('part'), reset_stream(0) ],
'/short'  => [ head(200, 'Content-Length: 9'), raw('part') ],
'/good'   => [ delay(0.05), echo ],
--- http_config
    fanout_retries 1 backoff=1ms;
--- scenario
my %failed = map { $_ => { error => 'protocol', attempts => undef } } qw(before within quiet short);
matches results('/post?p=before,within,quiet,short,good'), { %failed, once('good')->%* };
matches results('/get?p=before,within'), { map { $_ => { message => qr/reset the stream with INTERNAL_ERROR/, attempts => 2 } } qw(before within) };
is backend->stats->{connections}, 1;



=== a refusal after the head is no refusal
--- fleet: 2
--- backend
'/refuse' => [ head(200), raw('part'), delay(0.05), refuse ],
'/late'   => [ head(200), raw('part'), delay(0.05), turn_away ],
--- config
    location /t      { fanout_task a http://fleet/$arg_p method=POST; }
    location /stream { fanout_task a http://fleet/$arg_p; fanout_format raw; fanout_buffering off; }
--- scenario
for my $path ('refuse', 'late') {
    matches results("/t?p=$path"), { a => { error => 'protocol' } };
    ok !eval { fetch "/stream?p=$path" } && $@ =~ /closed the connection/, 'and no other body is joined to a part';
}
is backend->stats->{requests}, 4;



=== a connection that fails counts once against its server
--- backend
'/drop' => [ gather(5), hangup ]
--- config
    location /t { fanout_map 1,2,3,4,5 http://$TEST_NGINX_BACKEND/drop method=POST; fanout_breaker 2; }
--- scenario
matches results('/t'), { map { $_ => { error => 'protocol' } } 1 .. 5 } for 1, 2;
matches results('/t'), { 1 => { error => 'unavailable' } };



=== a server that allows one stream gets a connection for each task
--- streams: 1
--- backend
'*' => [ gather(10), echo ]
--- scenario
matches results('/post?p=' . ids(10)), once(1 .. 10) for 1, 2;
matches backend->stats, { connections => 10, requests => 20 };



=== tasks beyond the worker's connections wait for a stream
--- streams: 2
--- worker_connections: 32
--- backend
'*' => [ delay(0.002), echo ]
--- scenario
matches $_->json->{results}, once(1 .. 100) for map { start '/post?p=' . ids(100) } 1 .. 3;
cmp_ok backend->stats->{peak_open}, '<=', 16;
is backend->stats->{requests}, 300;



=== a server that allows no stream is as one that does not connect, until it allows some
--- streams: 0
--- config
    location /short { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_connect_timeout 100ms; }
--- scenario
matches results('/short'), { a => { error => 'timeout', sent => false, message => qr/allowed no HTTP\/2 stream/ } };
backend->wait_for(open => 0);

my $client = start '/post?p=1,2,3';
backend->wait_for(connections => 2);
backend->allow_streams(3);
matches $client->json->{results}, once(1 .. 3);

backend->allow_streams(0);
fetch '/ping';
matches results('/short'), { a => { sent => false } }, 'an idle connection that allows none is not used';



=== a window that stays closed holds up one upload, and no other
--- backend
'/deaf'  => [ before_body, hang ],
'/early' => [ before_body, reply(413) ],
'/good'  => sub ($request) { reply(200, length $request->{body}) },
--- config
    location /put { fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item forward; fanout_ignore_client_abort off; }
--- scenario
my @body  = (body => 'x' x 3_000_000);
my $stuck = start 'PUT /put?p=deaf', @body;
backend->wait_for(requests => 1);
matches results('PUT /put?p=good', @body), { good => { body => 3_000_000 } };
is backend->stats->{connections}, 1;

$stuck->leave;
backend->wait_for(resets => 1);
matches results('PUT /put?p=early', @body), { early => { status => 413 } };
backend->wait_for(open => 0);



=== an oversized or malformed head fails its own task
--- backend
'/fits'  => reply(200, '', 'X-A: ' . 'a' x 60_000),
'/large' => reply(200, '', 'X-A: ' . 'a' x 70_000),
'/many'  => reply(200, '', map {"X-$_: a"} 1 .. 2000),
'/last'  => [ head(200), raw('a'), trailers('X-A: ' . 'a' x 70_000) ],
'/hop'   => reply(200, '', 'Connection: close'),
'/hint'  => [ head(103, 'Link: </a>'), reply(200, 'then') ],
'/good'  => [ gate, echo ],
--- scenario
my $neighbour = start '/post?p=good';
backend->wait_for(requests => 1);
matches results('/get?p=fits,large,many,last,hop,hint'), {
    (map { $_ => { error => 'too_large' } } qw(large many last)),
    fits => { ok    => true },
    hop  => { error => 'protocol' },
    hint => { body  => 'then' },
};
backend->release;
matches $neighbour->json->{results}, once 'good';
is backend->stats->{connections}, 1;



=== a head of megabytes costs the connection, and the next task gets a new one
--- backend
'/huge' => reply(200, '', map { "X-$_: " . 'a' x 60_000 } 1 .. 100)
--- scenario
matches results('/post?p=huge'), { huge => { error => qr/^(protocol|too_large)$/ } };
matches results('/post?p=good'), once 'good';



=== an HTTP/1 server behind prior knowledge
--- no_streams
--- backend
'*' => [ reply(400), hangup ]
--- config
    location /nginx { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1/; }
    location /pair  { fanout_task a http://pair/ping method=POST; }
--- http_config
    server   { listen 127.0.0.1:$TEST_NGINX_PORT_1; }
    upstream pair { server $TEST_NGINX_BACKEND; server 127.0.0.1:$TEST_NGINX_HTTP2_PORT backup; }
--- scenario
my $failed = { error => 'protocol', message => qr/did not begin HTTP\/2/ };
matches results('/post?p=1,2'), { 1 => $failed, 2 => $failed };
matches results('/nginx'), { a => $failed };
matches results('/pair'), { a => { status => 204 } }, 'nothing was sent, so the next server has it' if nginx->built_with('http_v2');



=== a connection that is refused, or never made
--- config
    fanout_connect_timeout 100ms;
    location /t {
        fanout_map 1,2 http://$TEST_NGINX_REFUSED/ name=refused;
        fanout_map 1,2 http://$TEST_NGINX_STALLED/ name=stalled;
    }
--- request
GET /t
--- error_code: 502
--- json
results => { map { ("refused/$_" => { error => 'connect' }, "stalled/$_" => { error => 'timeout', sent => false }) } 1, 2 }



=== a connection that dies silently is passed over, although every task on it times out first
--- config
    location /short { fanout_task a http://$TEST_NGINX_BACKEND/ timeout=100ms; }
--- scenario
matches results('/get?p=1'), once 1;
backend->mute;
matches results('/short'), { a => { error => 'timeout' } };
wait_until 'a task succeeds', sub { results('/short')->{a}{ok} };
backend->wait_for(open => 1);



=== the tasks on a dead connection time out, and their retries go elsewhere
--- http_config
    fanout_task_timeout 1s;
    fanout_retries 1 backoff=1ms;
--- scenario
for ([ '/get', { ok => true, attempts => 2 } ], [ '/post', { error => 'timeout', sent => true } ]) {
    matches results('/get?p=1'), once 1;
    backend->mute;
    matches results("$_->[0]?p=2"), { 2 => $_->[1] };
}



=== a slow server answers the ping, and keeps its connection
--- backend
'/slow' => [ gate, echo ]
--- scenario
my $client = start '/post?p=slow';
backend->wait_for(pings => 1);
sleep 0.5;
matches results('/get?p=1'), once 1;
backend->release;
matches $client->json->{results}, once 'slow';
is backend->stats->{connections}, 1;



=== a connection that closes under its streams
--- backend
'/drop' => in_turn(hangup, hangup, echo),
--- scenario
matches results('/get?p=1'), once 1;
matches results('/post?p=drop'), { drop => { error => 'protocol' } };
matches results('/get?p=1'), once 1;
matches results('/get?p=drop'), once('drop'), 'a read goes again, as on a stale HTTP/1 connection';

backend->close_idle;
matches results('/get?p=1'), once 1;



=== cancelling resets the stream alone, also for the request that opened the connection
--- backend
'/slow'  => hang,
'/other' => [ gate, echo ],
--- config
    location /race { fanout_map slow,1 http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; fanout_stragglers cancel; }
--- scenario
my $opener = start '/get?p=slow';
backend->wait_for(requests => 1);
my $other = start '/post?p=other';
backend->wait_for(requests => 2);
$opener->leave;
backend->wait_for(resets => 1);

matches results('/race'), { slow => { error => 'cancelled' } } for 1 .. 50;
backend->wait_for(resets => 51);
backend->release;
matches $other->json->{results}, once 'other';
is backend->stats->{connections}, 1;



=== a reload lets open streams end, detached ones too, and then closes the connection
--- backend
'/slow' => [ gate, echo ],
'/last' => [ gate('last'), echo ],
--- config
    location /later { fanout_task a http://$TEST_NGINX_BACKEND/last method=POST; fanout_require 0; fanout_stragglers detach; }
--- scenario
my $client = start '/post?p=slow';
is fetch('/later')->{status}, 202;
backend->wait_for(requests => 2);

my $old = nginx->reload;
matches results('/get?p=1'), once 1;
backend->release;
matches $client->json->{results}, once 'slow';
backend->release('last');
nginx->wait_for_log(qr/detached fanout finished: 1 succeeded/);
nginx->wait_for_exit($old);
matches backend->stats, { connections => 2, resets => 0 };
backend->wait_for(open => 1);



=== worker_shutdown_timeout, and a fast stop, end open streams
--- main_config
    worker_shutdown_timeout 100ms;
--- backend
'/slow' => hang
--- scenario
my $client = start '/post?p=slow';
backend->wait_for(requests => 1);
nginx->wait_for_exit(nginx->reload);
backend->wait_for(open => 0);

$client = start '/post?p=slow';
backend->wait_for(requests => 2);
my $master = nginx->master;
nginx->signal('TERM');
ok nginx->wait_for_exit($master);



=== an idle connection obeys fanout_keepalive
--- http_config
    fanout_keepalive 1 timeout=200ms;
--- scenario
matches results('/get?p=1,2'), once(1, 2);
backend->wait_for(closed_by_peer => 1);
nginx->reload(sub { s/fanout_keepalive .*;/fanout_keepalive 0;/ });
matches results('/get?p=' . ids(20)), once(1 .. 20) for 1, 2;
backend->wait_for(closed_by_peer => 3);



=== idle connections give way to clients
--- streams: 1
--- worker_connections: 64
--- backend
'*' => [ gather(15), echo ]
--- scenario
matches results('/get?p=' . ids(15)), once(1 .. 15);
my @clients = map { client->write("GET /ping HTTP/1.1\r\n") } 1 .. 55;
is $_->write("Host: a\r\n\r\n")->head->{status}, 204 for @clients;
cmp_ok backend->stats->{open}, '<', 15;
--- expected_alert: worker_connections are not enough



=== 200 servers take no more of a small worker than over HTTP/1
--- worker_connections: 64
--- fleet: 200
--- backend
'/' => [ gate, reply ]
--- http_config
    fanout_max_runners 1000;
    fanout_keepalive 1000;
--- config
    location = /t { fanout_each http://fleet/; fanout_concurrency 200; }
--- scenario
my $client = start '/t';
wait_until 'tasks are in flight', sub { backend->stats->{in_flight} >= 16 };
my @others = map { start '/ping' } 1 .. 16;
is $_->response->{status}, 204 for @others;
cmp_ok backend->stats->{peak_open}, '<=', 32;
backend->release;
is $client->json->{succeeded}, 200;
is $_->request('/ping')->response->{status}, 204, 'no idle client was evicted' for @others;



=== max_conns counts streams
--- http_config
    upstream few { server $TEST_NGINX_BACKEND max_conns=3; }
--- backend
'*' => [ gather(3), echo ]
--- config
    location /t { fanout_map $arg_p http://few/; }
--- scenario
matches results('/t?p=' . ids(30)), once(1 .. 30);
matches backend->stats, { peak => 3, connections => 1 };



=== a stream that is reset with HTTP_1_1_REQUIRED goes again over HTTP/1.1, whatever its method
--- backend
'/old' => in_turn(reset_stream(13), echo)
--- scenario
matches results('/post?p=old'), { old => { ok => true, attempts => undef, body => { body => 'x' } } };
like backend->requests->[1]{head}, qr{^POST /old HTTP/1.1\r\n};
is nginx->log_lines(qr/fanout/), 0;



=== a connection takes no more streams than it could still reset
--- streams: 1000
--- backend
'/hang' => hang
--- config
    location /race { fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; fanout_stragglers cancel; }
--- scenario
is fetch('/race?p=hang,win')->{status}, 200 for 1 .. 250;
my %hung;
$hung{ $_->{connection} }++ for backend->requests('/hang')->@*;
matches [ @hung{ 1 .. 2 } ], [ (sub { $_ >= 100 && $_ <= 120 }) x 2 ];
