# fanout_metrics: counters in shared memory.

use lib 't/lib';
use List::Util ();
use Test::Fanout;
use Test::Fanout::Formats;

sub metrics { samples(fetch("/metrics")->{body}) }

run_blocks;

__DATA__

=== requests, tasks, durations, retries and connections are counted
--- backend
'/bad'   => reply(500),
'/flaky' => in_turn(reply(503), reply(200)),
'/hang'  => hang
--- config
    location = /metrics { fanout_metrics; }
    location /list { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item retries=1; fanout_concurrency 1; fanout_max_tasks 3; }
    location /dead { fanout_task t http://$TEST_NGINX_REFUSED/; }
    location /race { fanout_map a,b http://$TEST_NGINX_BACKEND/; fanout_concurrency 1; fanout_require 1; fanout_stragglers cancel; }
--- scenario
fetch($_) for '/list?do=a,flaky', '/list?do=a', '/list?do=a,bad', '/list?do=1,2,3,4', '/race';
matches metrics(), { fanout_connections_opened_total => 1, fanout_connections_reused_total => 6 };
fetch('/dead');
matches metrics(), {
    'fanout_requests_total{location="/list",status="200"}'            => 2,
    'fanout_requests_total{location="/list",status="502"}'            => 1,
    'fanout_requests_total{location="/list",status="400"}'            => 1,
    'fanout_requests_total{location="/dead",status="502"}'            => 1,
    'fanout_tasks_total{location="/list",outcome="ok"}'               => 4,
    'fanout_tasks_total{location="/list",outcome="status"}'           => 1,
    'fanout_tasks_total{location="/dead",outcome="connect"}'          => 1,
    'fanout_tasks_total{location="/race",outcome="cancelled"}'        => 1,
    'fanout_retries_total{location="/list"}'                          => 1,
    'fanout_task_duration_seconds_count{location="/list"}'            => 5,
    'fanout_task_duration_seconds_bucket{le="+Inf",location="/list"}' => 5,
    'fanout_tasks_in_flight'                                          => 0,
};
like fetch('/metrics')->{headers}{'content-type'}, qr{^text/plain; version=0\.0\.4};



=== a duration lands in the buckets above it
--- backend
'*' => [ delay(0.12), reply(200) ]
--- config
    location = /metrics { fanout_metrics; }
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; }
--- scenario
my $seconds = fetch_json('/')->{results}{t}{time_ms} / 1000;
my $metrics = metrics();
cmp_ok abs($metrics->{'fanout_task_duration_seconds_sum{location="/"}'} - $seconds), '<', 0.002;

my %buckets = map { /_bucket\{le="([\d.]+)"/ ? ($1 => $metrics->{$_}) : () } keys %$metrics;
cmp_ok scalar keys %buckets, '>', 5;
is $buckets{$_}, $_ > $seconds ? 1 : 0, "le=$_" for grep { abs($_ - $seconds) > 0.002 } keys %buckets;



=== detached tasks are counted when they end, and a client that leaves frees the gauge
--- backend
'/held' => [ gate, reply(200) ],
'/hang' => hang
--- config
    location = /metrics { fanout_metrics; }
    location /forget { fanout_map a,b http://$TEST_NGINX_BACKEND/held; fanout_require 0; fanout_stragglers detach; }
    location /wait   { fanout_map a,b,c http://$TEST_NGINX_BACKEND/hang; fanout_concurrency 1; }
--- scenario
fetch('/forget');
my $client = start('/wait');
backend->wait_for(in_flight => 3);
matches metrics(), { fanout_tasks_in_flight => 3, 'fanout_requests_total{location="/forget",status="202"}' => 1 };

$client->reset;
backend->release;
backend->wait_for(closed_by_peer => 1);
nginx->wait_for_log(qr/detached fanout finished/);
my $metrics = metrics();
matches $metrics, { fanout_tasks_in_flight => 0, 'fanout_tasks_total{location="/forget",outcome="ok"}' => 2 };
ok !$metrics->{'fanout_tasks_total{location="/forget",outcome="pending"}'}, 'and only then';



=== the counts are summed over workers
--- workers: 4
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
        location / { fanout_map a,b http://$TEST_NGINX_BACKEND/; add_header X-Pid $pid; }
    }
--- backend
'*' => [ gate, reply(200) ]
--- config
    location = /metrics { fanout_metrics; }
--- scenario
my @clients = map { start('/', port => $TEST_NGINX_PORT_1) } 1 .. 50;
backend->wait_for(in_flight => 100);
is metrics()->{fanout_tasks_in_flight}, 100;
backend->release;

my %workers = map { $_->response->{headers}{'x-pid'} => 1 } @clients;
cmp_ok scalar keys %workers, '>', 1, 'several workers took part';
matches metrics(), {
    'fanout_requests_total{location="/",status="200"}' => 50,
    'fanout_tasks_total{location="/",outcome="ok"}'    => 100,
    'fanout_tasks_in_flight'                           => 0,
};



=== a reload keeps each count with its location, and the old worker still adds to it
--- backend
'/held' => [ gate, reply(200) ]
--- config
    location = /metrics { fanout_metrics; }
    location /gone { fanout_task t http://$TEST_NGINX_BACKEND/; }
    location /kept { fanout_task t http://$TEST_NGINX_BACKEND/$arg_to; }
--- scenario
fetch($_) for qw(/gone /kept /kept);
my $client = start('/kept?to=held');
backend->wait_for(in_flight => 1);

my $added = join '', map {"location /added$_ { fanout_task t http://$TEST_NGINX_BACKEND/; }\n"} 1 .. 20;
my $old   = nginx->reload(sub { s{location /gone.*}{$added} });
is metrics()->{fanout_tasks_in_flight}, 1;
backend->release;
$client->response;
nginx->wait_for_exit($old);
fetch($_) for qw(/kept /added1);

matches metrics(), {
    'fanout_requests_total{location="/kept",status="200"}'   => 4,
    'fanout_requests_total{location="/added1",status="200"}' => 1,
    'fanout_tasks_in_flight'                                 => 0,
};



=== a killed worker leaves its counts, but not its tasks in flight
--- backend
'/hang' => hang
--- config
    location = /metrics { fanout_metrics; }
    location / { fanout_map a,b http://$TEST_NGINX_BACKEND; }
--- expected_alert: exited on signal 9
--- scenario
my $done = 0;
for my $victim ('a current worker', 'one that is shutting down') {
    fetch('/') && $done++;
    my $client = start('/hang');
    backend->wait_for(in_flight => 2);
    is metrics()->{fanout_tasks_in_flight}, 2;

    my $pid = $victim =~ /current/ ? nginx->worker : nginx->reload;
    kill KILL => $pid;
    nginx->wait_for_log(qr/worker process $pid exited/);
    backend->wait_for(in_flight => 0);
    matches metrics(), { fanout_tasks_in_flight => 0, 'fanout_requests_total{location="/",status="200"}' => $done }, $victim;
}



=== clients cannot grow the labels
--- config
    location = /metrics { fanout_metrics; }
    location ~ ^/users/(.+) { fanout_map $1 http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my $visit = sub ($name) {
    fetch("/users/$name", headers => ["Host: $name"]);
    batch [ item($name, $name) ], to => "/batch/$name";
    return [ sort keys metrics()->%* ];
};
my $series = $visit->('first');
ok scalar(grep {m{location="\^/users/\(\.\+\)"}} @$series), 'the label is the location as it is written';
is_deeply $visit->("name$_"), $series for 1 .. 3;



=== a reload may bring in the metrics, and locations past 512 share one label
--- config
    location /old { fanout_task t http://$TEST_NGINX_BACKEND/; }
--- scenario
fetch('/old');
my @paths = map {"/new$_"} 1 .. 520;
my $added = join '', map {"location = $_ { fanout_task t http://$TEST_NGINX_BACKEND/; }\n"} @paths;
nginx->wait_for_exit(nginx->reload(sub { s{(?=location /old)}{location = /metrics { fanout_metrics; }\n$added} }));

my $client = client;
$client->request($_)->response for @paths;
my $metrics = metrics();
my @counts  = map { $metrics->{$_} } grep {/^fanout_requests_total.*"200"/} keys %$metrics;
is_deeply [ sort { $a <=> $b } @counts ], [ (1) x $#counts, $metrics->{'fanout_requests_total{location="(other)",status="200"}'} ];
is List::Util::sum(@counts), 520;
cmp_ok scalar @counts, '>=', 512;



=== results are counted under each directive's name, across a reload
--- fleet: 2
--- backend
'/bad' => reply(500)
--- config
    location = /metrics { fanout_metrics; }
    location /page {
        fanout_task user http://$TEST_NGINX_REFUSED/;
        fanout_each http://fleet/ 'name=p"ods';
        fanout_map a,bad http://fleet/$fanout_item name=items;
    }
    location /list  { fanout_map $arg_ids http://fleet/$fanout_item; }
    location /batch { fanout_batch http://fleet; }
--- scenario
fetch $_ for '/page', '/list?ids=x,y';
batch [ item(1, '/'), item(2, '/bad') ];
nginx->wait_for_exit(nginx->reload(sub { s{(?=fanout_task user)}{fanout_task new http://fleet/;} }));
fetch '/page';

my $metrics = metrics();
is_deeply { map { $metrics->{$_} && /^fanout_task_results_total\{(.*)\}/ ? ($1 => $metrics->{$_}) : () } keys %$metrics }, {
    'location="/page",outcome="ok",task="new"'       => 1,
    'location="/page",outcome="connect",task="user"' => 2,
    'location="/page",outcome="ok",task="p\"ods"'    => 4,
    'location="/page",outcome="ok",task="items"'     => 2,
    'location="/page",outcome="status",task="items"' => 2,
    'location="/list",outcome="ok",task=""'          => 2,
    'location="/batch",outcome="ok",task=""'         => 1,
    'location="/batch",outcome="status",task=""'     => 1,
};



=== names of tasks past 2,048 share one label
--- config
    location = /metrics { fanout_metrics; }
    location /leaf { return 204; }
    location /many { return 204; }
--- scenario
my $tasks = join '', map {"fanout_task t$_ http://127.0.0.1:$TEST_NGINX_SERVER_PORT/leaf;\n"} 1 .. 2060;
nginx->wait_for_exit(nginx->reload(sub { s/many \{\K return 204;/$tasks/ }));
fetch '/many';
matches metrics(), { map { (qq(fanout_task_results_total{location="/many",outcome="ok",task="$_->[0]"}) => $_->[1]) } [ t2048 => 1 ], [ '(other)' => 12 ] };



=== the gauges follow queued tasks, detached fan-outs and held bodies, and return to zero
--- backend
'/large' => reply(200, 'x' x 300_000), '*' => [ gate, reply ]
--- config
    location = /metrics { fanout_metrics; }
    location /wait   { fanout_map large,a,b,c,d http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 1; }
    location /forget { fanout_map a,b,c http://$TEST_NGINX_BACKEND/; fanout_concurrency 2; fanout_require 0; fanout_stragglers detach; }
--- scenario
my $gauges = sub { join ' ', metrics()->@{ map {"fanout_$_"} qw(tasks_in_flight tasks_queued detached buffered_bytes spool_pending) } };
is $gauges->(), '0 0 0 0 0';

my ($stays, $leaves) = (start('/wait'), start('/wait'));
fetch '/forget' for 1, 2;
backend->wait_for(requests => 8);
like $gauges->(), qr/^6 8 2 6\d{5} 0$/;

$leaves->reset;
backend->wait_for(closed_by_peer => 1);
like $gauges->(), qr/^5 5 2 3\d{5} 0$/;

backend->release;
$stays->response;
ok wait_until 'all are zero', sub { $gauges->() eq '0 0 0 0 0' };



=== the counters that alerts use are there at 0 before the first request
--- config
    location = /metrics { fanout_metrics; }
    location /page { fanout_task user http://$TEST_NGINX_REFUSED/; }
--- scenario
my @series = (
    (map {qq(fanout_requests_total{location="/page",status="$_"})} 200, 502, 503, 504),
    (map {qq(fanout_tasks_total{location="/page",outcome="$_"})} qw(ok connect overloaded)),
    (map {qq(fanout_task_results_total{location="/page",outcome="$_",task="user"})} qw(ok status connect timeout)),
    (map {qq(fanout_failed_attempts_total{location="/page",outcome="$_"})} qw(status connect timeout)),
);
matches metrics(), { map { $_ => 0 } @series };
fetch '/page';
matches metrics(), { map { $_ => /502|connect/ ? 1 : 0 } @series };



=== the metrics are only read
--- config
    location = /metrics { fanout_metrics; }
--- request
DELETE /metrics
--- error_code: 405
--- response_headers
Allow: GET, HEAD
