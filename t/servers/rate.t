# fanout_rate. A rate of one in a minute shows what goes at once, with no need to measure time.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Spool;
use Test::Fanout::Workers;

sub ids { 'ids=' . join ',', 1 .. shift }

run_blocks;

__DATA__

=== a burst goes at once, and the rest wait with no connection until fanout_timeout
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/ timeout=100ms; fanout_rate 1r/m burst=3; fanout_timeout 500ms; }
--- scenario
my $late = { error => 'timeout', sent => false, message => qr/^its turn under fanout_rate did not come within fanout_timeout/ };
matches fetch_json('/?' . ids(5))->{results}, { (map { $_ => { ok => true } } 1 .. 3), 4 => $late, 5 => $late };
is backend->stats->{connections}, 3;



=== each host has a count for each rate, which locations and batches share
--- fleet: 2
--- config
    fanout_timeout 200ms;
    fanout_rate 1r/m;
    location /a     { fanout_task a http://$arg_host/; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
    location /own   { fanout_task a http://$TEST_NGINX_BACKEND/ rate=1r/m; fanout_rate off; }
    location /other { fanout_task a http://$TEST_NGINX_BACKEND/ rate=2r/m; }
    location /off   { fanout_task a http://$TEST_NGINX_BACKEND/ rate=off; }
    location /each  { fanout_each http://fleet; }
--- scenario
is_deeply [ map { fetch("/a?host=$_")->{status} } ('$TEST_NGINX_BACKEND', '$TEST_NGINX_FLEET_1') x 2 ], [ 200, 200, 504, 504 ];
is_deeply statuses(batch([ item(1, '/') ])), [504];
is_deeply [ map { fetch($_)->{status} } qw(/own /other /other /off /off) ], [ 504, 200, 504, 200, 200 ];
is fetch_json('/each')->{succeeded}, 1, 'an upstream is one host';



=== all workers, retries and stored jobs count together, and a reload changes nothing
--- workers: 3
--- spool
--- backend
'/503' => reply(503)
--- http_config
    upstream api { server $TEST_NGINX_BACKEND; }
--- config
    listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
    location = /pid  { return 200 $pid; }
    location /admin/ { fanout_admin; }
    fanout_rate 1r/m burst=4;
    location /       { fanout_task a http://api retries=1; fanout_timeout 500ms; }
    location /stored { fanout_task a http://api; fanout_require 0; fanout_stragglers persist; }
--- scenario
my @workers = nginx->workers;
is start_in($workers[0], '/503')->json->{results}{a}{attempts}, 2;
is_deeply [ map { start_in($_, '/')->response->{status} } @workers ], [ 200, 200, 504 ];
post_job '/stored' for 1 .. 3;
my $three_wait = sub { servers('api')->{'$TEST_NGINX_BACKEND'}{waiting} == 3 };
wait_until 'the stored tasks wait', $three_wait;

nginx->reload;
nginx->wait_for_exit($_) for @workers;
wait_until 'they wait in the next worker', $three_wait;
is fetch('/')->{status}, 504;
is backend->stats->{requests}, 4;



=== tasks go in order and never ahead of the rate, and those that leave waste no turn
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$arg_n/$fanout_item; fanout_rate 50r/s; fanout_concurrency 1000; fanout_timeout 15s; }
--- scenario
my $leaving = start '/?n=gone&' . ids(1000);
wait_until 'it has begun', sub { backend->stats->{requests} };
$leaving->reset;

my $start = Time::HiRes::time;
is fetch_json('/?n=kept&' . ids(25))->{succeeded}, 25;
cmp_ok Time::HiRes::time - $start, '>', 24 / 50 - 0.01;
is_deeply [ map { $_->{path} =~ m{/kept/(\d+)} } backend->requests->@* ], [ 1 .. 25 ];



=== tasks that wait for their turn leave the runners to others
--- http_config
    fanout_max_runners 4;
--- backend
'/five' => [ gather(5), reply ]
--- config
    location /slow { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/ rate=1r/m; }
    location /five { fanout_map 1,2,3,4,5 http://$TEST_NGINX_BACKEND/five; }
--- scenario
my $slow = start '/slow?' . ids(20);
backend->wait_for(requests => 1);
is fetch_json('/five')->{succeeded}, 5;
$slow->reset;



=== tasks that have waited for max_conns after their turns do not all go at once
--- backend
'/1' => [ gate, reply ]
--- http_config
    upstream api { server $TEST_NGINX_BACKEND max_conns=1; }
--- config
    location / { fanout_map $arg_ids http://api/$fanout_item rate=20r/s; }
--- scenario
my $client = start '/?' . ids(8);
sleep 0.5;
my $start = Time::HiRes::time;
backend->release;
is $client->json->{succeeded}, 8;
cmp_ok Time::HiRes::time - $start, '>', 6 / 20;



=== a backlog of detached jobs loses no task, and leaves room for other locations
--- main_config
    worker_shutdown_timeout 100ms;
--- http_config
    fanout_max_detached 32;
--- config
    fanout_require 0;
    fanout_stragglers detach;
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ rate=1r/m; fanout_timeout 1h; }
--- scenario
is_deeply [ map { fetch('/')->{status} } 1 .. 30 ], [ (202) x 26, (503) x 4 ];
is nginx->log_lines(qr/shed while/), 0;
