# More tasks than worker_connections: they queue, and clients are still accepted.

use lib 't/lib';
use Test::Fanout;

sub open_files_limit { (read_file("/proc/$$/limits") =~ /^Max open files\s+(\d+)/m)[0] }

run_blocks;

__DATA__

=== 200 servers with worker_connections 64
--- worker_connections: 64
--- fleet: 200
--- backend
'/' => [ delay(0.01), reply ]
--- config
    location / { fanout_each http://fleet; }
--- scenario
is fetch_json('/')->{succeeded}, 200 for 1, 2;
is $_->json->{succeeded}, 200 for map { start '/' } 1 .. 8;
cmp_ok backend->stats->{peak}, '>', 8, 'tasks still overlap';



=== generous settings do not change that, and clients are accepted meanwhile
--- worker_connections: 64
--- fleet: 200
--- backend
'/' => [ gate, reply ]
--- http_config
    fanout_max_runners 1000;
    fanout_keepalive 1000;
--- config
    location /     { fanout_each http://fleet; fanout_concurrency 200; }
    location /ping { return 204; }
--- scenario
my $client = start '/';
wait_until 'tasks are in flight', sub { backend->stats->{in_flight} >= 16 };
my @others = map { start '/ping' } 1 .. 16;
is $_->response->{status}, 204 for @others;
backend->release;
is $client->json->{succeeded}, 200;
is $_->request('/ping')->response->{status}, 204, 'no idle client was evicted' for @others;
is nginx->log_lines(qr/worker_connections are not enough/), 0;



=== idle connections make way for tasks to other servers
--- worker_connections: 64
--- fleet: 60
--- backend
'/new' => [ gather(8), reply ]
--- http_config
    fanout_keepalive 1000;
--- config
    location /fill { fanout_each http://fleet; }
    location /new  { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch_json('/fill')->{succeeded}, 60;
is $_->json->{succeeded}, 1 for map { start '/new' } 1 .. 8;



=== a task that finds no room waits until its deadline, or until room is made
--- worker_connections: 64
--- fleet: 100
--- backend
'/hog' => hang
--- http_config
    fanout_max_runners 1000;
--- config
    location /hog     { fanout_each http://fleet; }
    location /brief   { fanout_task a http://fleet; fanout_timeout 1200ms; }
    location /patient { fanout_task a http://fleet timeout=1s; }
--- scenario
my $hog = start '/hog';
wait_until 'tasks are in flight', sub { backend->stats->{in_flight} >= 16 };
my ($leaving, $patient) = map { start '/patient' } 1, 2;
matches fetch_json('/brief'), { results => { a => { error => 'timeout', sent => false, message => qr/^no connection was free/ } } };
is nginx->log_lines(qr{\[warn\].* tasks for http://fleet wait for a connection}), 1;
$leaving->reset;
$hog->reset;
is $patient->json->{succeeded}, 1, "the wait does not count against a task's own timeout";



=== a fan-out runs although waiting clients hold most connections
--- worker_connections: 64
--- fleet: 20
--- config
    location /     { fanout_each http://fleet; }
    location /ping { return 204; }
--- scenario
my @idle = map { start '/ping' } 1 .. 54;
$_->response for @idle;
is fetch_json('/')->{succeeded}, 20;



=== 2,000 clients at once, with 10 tasks each
Under the sanitizer the servers count as stalled, so it takes more slots for nothing to be shed.
--- needs: open_files_limit >= ($ENV{FANOUT_TEST_ASAN} ? 8300 : 4200)
--- worker_connections eval: $ENV{FANOUT_TEST_ASAN} ? 8192 : 4096
--- fleet: 10
--- backend
'/' => [ gate, sub ($request) { reply(200, $request->{target}) } ]
--- config
    location / { fanout_each http://fleet; fanout_timeout 5m; }
--- scenario
my $descriptors = nginx->descriptors;
my @clients     = map {client} 1 .. 2000;
wait_until 'all are accepted', sub { nginx->descriptors >= $descriptors + 2000 };
$clients[$_]->request("/?client=$_") for keys @clients;
backend->release;

my @wrong = grep {
    my $response = $clients[$_]->response;
    $response->{status} != 200 || 10 != (() = $response->{body} =~ m{"/\?client=$_"}g);
} keys @clients;
is "@wrong", '', 'each gets the ten bodies that are its own';
is backend->stats->{requests}, 20_000;
is nginx->log_lines(qr/worker_connections are not enough/), 0;



=== tasks queue for descriptors too
--- main_config
    worker_rlimit_nofile 40;
--- fleet: 60
--- backend
'/' => [ delay(0.05), reply ]
--- config
    location /    { fanout_each http://fleet; }
    location /one { fanout_task a http://fleet; }
--- scenario
my $client = client;
is $client->request('/')->json->{succeeded}, 60;
is $client->request('/one')->json->{succeeded}, 1;



=== tasks that call this nginx leave room for their other ends
--- worker_connections: 64
--- config
    location /leaf { return 204; }
    location /     { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_SERVER_PORT/leaf; }
--- scenario
is $_->json->{succeeded}, 100 for map { start '/?ids=' . join ',', 1 .. 100 } 1 .. 4;



=== and for the tasks of a second level in the same worker
--- worker_connections: 64
--- config
    fanout_max_depth 2;
    location /middle { fanout_task leaf http://$TEST_NGINX_BACKEND; }
    location /       { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_SERVER_PORT/middle; }
--- scenario
is fetch_json('/?ids=' . join ',', 1 .. 100)->{succeeded}, 100;



=== the table of descriptors has its full size from the start, since growing it would block the worker
--- worker_connections: 900
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch('/')->{status}, 200;
cmp_ok +(read_file('/proc/' . nginx->worker . '/status') =~ /^FDSize:\s*(\d+)/m)[0], '>=', 900;
