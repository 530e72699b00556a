# What goes wrong in one place leaves the rest of the worker alone.

use lib 't/lib';
use Test::Fanout;

sub ids { 'ids=' . join ',', 1 .. shift }

run_blocks;

__DATA__

=== a host that hangs has most connections and runners, and another still runs side by side
--- fleet: 10
--- backend
'/hang' => hang, '/ten' => [ gather(10), reply ]
--- config
    location /hang { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/hang; }
    location /ten  { fanout_each http://fleet; }
--- scenario
my @hung = map { start '/hang?' . ids(128) } 1 .. 8;
wait_until 'it has its share', sub { backend->stats->{in_flight} >= 420 };
is fetch_json('/ten')->{succeeded}, 10 for 1 .. 3;

push @hung, map { start '/hang?' . ids(100) } 1 .. 400;
is fetch_json('/ten')->{succeeded}, 10, 'also once its clients have taken most other slots' for 1 .. 3;
is nginx->log_lines(qr/worker_connections are not enough|fanout task .* failed/), 0;



=== beside a host that hangs, another may have two thirds of the reserves of connections and runners
--- fleet: 1
--- backend
'/hang' => hang, '/forty' => [ gather(40), reply ]
--- config
    location /hang  { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/hang; }
    location /forty { fanout_map $arg_ids http://$TEST_NGINX_FLEET_1/forty; }
--- scenario
my @hung = map { start '/hang?' . ids(128) } 1 .. 8;
wait_until 'it has its share', sub { backend->stats->{in_flight} >= 420 };
is fetch_json('/forty?' . ids(40))->{succeeded}, 40;



=== a host still runs when many others hang, from a list or a batch
--- fleet: 12
--- backend
'/hang' => hang
--- config
    location /hang  { fanout_map $arg_ids http://$arg_host/hang; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND allow=http://$TEST_NGINX_FLEET_1; }
--- scenario
my @hung = map { start "/hang?host=$_&" . ids(128) } map { ($_) x 5 } backend->fleet;
wait_until 'each has some', sub { 12 == keys { map { $_->{server} => 1 } backend->requests->@* }->%* };

my $batch = sub (@urls) { encode_json { requests => [ map { { id => "$_", method => 'GET', url => $urls[$_] } } keys @urls ] } };
push @hung, start 'POST /batch', body => $batch->(('http://$TEST_NGINX_FLEET_1/hang') x 100);
matches fetch_json('POST /batch', body => $batch->(('/') x 10))->{responses}, [ ({ status => 200 }) x 10 ];



=== tasks that pause before a retry leave the runners to the others
--- http_config
    fanout_max_runners 1;
    upstream edges { server $TEST_NGINX_REFUSED; server 127.0.0.1:$TEST_NGINX_PORT_1; server $TEST_NGINX_BACKEND; }
--- config
    location / {
        fanout_each http://edges;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_retries 5 backoff=10m;
        fanout_timeout 1h;
    }
--- main_config
    worker_shutdown_timeout 100ms;
--- scenario
is fetch('/')->{status}, 202;
backend->wait_for(requests => 1);
is nginx->log_lines(qr/attempt of task .* failed/), 2;



=== a location that holds little may detach past the limit
--- backend
'/held' => [ gate, reply ]
--- http_config
    fanout_max_detached 32;
--- config
    fanout_require 0;
    fanout_stragglers detach;
    location /many { fanout_task t http://$TEST_NGINX_BACKEND/held; }
    location /few  { fanout_task t http://$TEST_NGINX_BACKEND/held; }
--- scenario
is_deeply [ map { fetch('/many')->{status} } 1 .. 33 ], [ (202) x 32, 503 ];
is_deeply [ map { fetch('/few')->{status} } 1 .. 3 ],   [ 202, 202, 503 ];
backend->release;



=== idle connections give their slots to clients, and no client is evicted
--- worker_connections: 256
--- fleet: 100
--- backend
'/' => [ gather(100), reply ]
--- config
    location /     { fanout_each http://fleet; }
    location /ping { return 204; }
--- scenario
is fetch_json('/')->{succeeded}, 100;
is backend->stats->{open}, 100;
my @clients = map { my $client = start '/ping'; $client->response; $client } 1 .. 220;
is scalar(grep { $_->request('/ping')->response->{status} == 204 } @clients), 220;



=== and their descriptors
--- main_config
    worker_rlimit_nofile 256;
--- fleet: 90
--- backend
'/' => [ gather(90), reply ]
--- config
    location /     { fanout_each http://fleet; }
    location /ping { return 204; }
--- scenario
is fetch_json('/')->{succeeded}, 90;
is backend->stats->{open}, 90;
my @clients = map { start '/ping' } 1 .. 220;
is scalar(grep { $_->response->{status} == 204 } @clients), 220;



=== idle connections are no waiting clients to stub_status
--- needs: nginx->built_with('http_stub_status')
--- fleet: 5
--- config
    location /       { fanout_each http://fleet; }
    location /status { stub_status; }
--- scenario
my $client = client;
is $client->request('/')->json->{succeeded}, 5;
like $client->request('/status')->response->{body}, qr/Waiting: 0/;



=== past 100 lines a second, failures are counted and summed up
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_REFUSED/; }
--- scenario
my $start = time;
is fetch_json('/?' . ids(1000))->{failed}, 1000 for 1 .. 3;
my $seconds = 2 + time - $start;

my $lines = sub { scalar nginx->log_lines(qr/fanout task .* failed/) };
my $sums  = sub { map {/fanout: (\d+) more failures/} nginx->log_lines(qr/\[error\]/) };
wait_until 'each failure is in the log or in a sum', sub { my $all = $lines->(); $all += $_ for $sums->(); $all == 3000 };
ok $lines->() >= 100 && $lines->() <= 100 * $seconds && (() = $sums->()) <= $seconds;



=== lines that a log would not show take none of the 100
--- config
    location /quiet { fanout_map $arg_ids http://$TEST_NGINX_REFUSED/; error_log logs/error.log crit; }
    location /      { fanout_task a http://$TEST_NGINX_REFUSED/; }
--- scenario
is fetch($_)->{status}, 502 for '/quiet?' . ids(500), '/';
is nginx->log_lines(qr/fanout task .* failed/), 1;



=== a task in a worker that is nearly full evicts no idle client
--- worker_connections: 128
--- fleet: 4
--- backend
'/' => [ gather(4), reply ]
--- config
    location /     { fanout_each http://fleet; }
    location /ping { return 204; }
--- scenario
my @clients = map { my $client = start '/ping'; $client->response; $client } 1 .. 115;
is $clients[0]->request('/')->json->{succeeded}, 4;
is nginx->log_lines(qr/reusing connections/), 0;
