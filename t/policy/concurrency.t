# Runners: how many tasks are in flight, and in which order the others start.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== one request reaches 100 servers at once
--- fleet: 100
--- backend
'/' => [ gather(100), echo ]
--- config
    location / { fanout_each http://fleet; }
--- request
GET /
--- json
succeeded => 100, failed => 0, unfinished => 0,
results => exactly({ map { $_ => { ok => true, status => 200, body => { server => $_ } } } backend->fleet })
--- scenario
is_deeply report_keys(answer), [ backend->fleet ], 'results are in declared order';
matches backend->stats, { peak => 100, requests => 100 };



=== the peak at the servers equals fanout_concurrency
--- fleet: 30
--- backend
map { ("/$_" => [ gather($_), delay(0.005), reply ]) } 1, 3, 10
--- config
    location = /1  { fanout_each http://fleet; fanout_concurrency 1; }
    location = /3  { fanout_each http://fleet; fanout_concurrency 3; }
    location = /10 { fanout_each http://fleet; fanout_concurrency 10; }
--- scenario
for my $limit (1, 3, 10) {
    is fetch_json("/$limit")->{succeeded}, 30;
    is backend->stats->{peak}, $limit, "the peak is $limit";
}
is_deeply [ map { $_->{server} } backend->requests('/1')->@* ], [ backend->fleet ], 'tasks start in declared order';



=== the default is 128
--- fleet: 140
--- backend
'/' => [ gate, reply ]
--- config
    location / { fanout_each http://fleet; }
--- scenario
my $client = start '/';
backend->wait_for(in_flight => 128);
backend->release('', 1);
backend->wait_for(requests => 129);
backend->release;
is $client->json->{succeeded}, 140;
is backend->stats->{peak}, 128;



=== a slow task holds only its own runner
--- fleet: 10
--- backend
'/slow' => [ gate, reply ]
--- config
    location /ping { return 204; }
    location / {
        fanout_task slow http://$TEST_NGINX_BACKEND/slow;
        fanout_each http://fleet/quick name=quick;
        fanout_concurrency 2;
    }
--- scenario
my $client = start '/';
backend->wait_for(requests => 11);
is fetch('/ping')->{status}, 204, 'the worker serves others meanwhile';
ok !$client->answered, 'the answer waits for the last result';
backend->release;
my $body = $client->response->{body};
is_deeply report_keys($body), [ 'slow', map {"quick/$_"} backend->fleet ], 'declared order, not the order of ending';
is decode_json($body)->{succeeded}, 11;



=== the limit is for each fan-out, and each gets its own results
--- fleet: 4
--- backend
'/' => [ gather(6), echo ]
--- config
    location / { fanout_each http://fleet; fanout_concurrency 2; }
--- scenario
my @clients = map { start "/?client=$_" } 0 .. 2;
for my $n (keys @clients) {
    matches [ values $clients[$n]->json->{results}->%* ], [ ({ body => { target => "/?client=$n" } }) x 4 ];
}
is backend->stats->{peak}, 6;



=== with no spare runner, tasks run one by one after a warning
--- fleet: 5
--- backend
'/' => [ delay(0.005), reply ]
--- http_config
    fanout_max_runners 0;
--- config
    location / { fanout_each http://fleet; }
--- scenario
is fetch_json('/')->{succeeded}, 5 for 1 .. 10;
is backend->stats->{peak}, 1;
my $warnings = nginx->log_lines(qr/\[warn\].*fanout_max_runners/);
ok $warnings >= 1 && $warnings < 10, "it warns, but not each time ($warnings)";



=== a fan-out takes more runners as they come free
--- fleet: 4
--- backend
'/first' => [ gate('first'), reply ], '/second' => [ gate('second'), reply ]
--- http_config
    fanout_max_runners 3;
--- config
    location / { fanout_each http://fleet; }
--- scenario
my $first = start '/first';
backend->wait_for(in_flight => 4);
is nginx->log_lines(qr/fanout_max_runners/), 0, 'no warning while there are runners';

my $second = start '/second';
backend->wait_for(in_flight => 5);
nginx->wait_for_log(qr/\[warn\].*fanout_max_runners/);
is backend->requests('/second')->@*, 1, 'the second has only its own runner';

backend->release('first');
is $first->json->{succeeded}, 4;
backend->release('second', 1);
backend->wait_for(requests => 8);
backend->release('second');
is $second->json->{succeeded}, 4;



=== runners come back after timeouts and after clients that leave
--- fleet: 4
--- backend
'/hang' => hang, '/all' => [ gather(4), reply ]
--- http_config
    fanout_max_runners 3;
--- config
    location /        { fanout_each http://fleet; }
    location /timeout { fanout_each http://fleet/hang; fanout_timeout 50ms; }
--- scenario
my $client = start '/hang';
backend->wait_for(in_flight => 4);
$client->reset;
backend->wait_for(open => 0);
is fetch('/timeout')->{status}, 504;
is fetch_json('/all')->{succeeded}, 4;
