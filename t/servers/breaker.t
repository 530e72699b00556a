# fanout_breaker.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

sub outcome { my $result = fetch_json(shift)->{results}{a}; $result->{error} // $result->{status} }

run_blocks;

__DATA__

=== errors, timeouts and 5xx in a row open it, and any other answer begins the count again
--- backend
'/hang' => hang, '/close' => [ raw('HTTP/1.1 2'), hangup ], map { ("/$_" => reply($_)) } 200, 404, 500, 501
--- config
    fanout_success 200 501;
    location /        { fanout_task a http://$TEST_NGINX_BACKEND timeout=300ms; fanout_breaker 3 time=1h; }
    location /off     { fanout_task a http://$TEST_NGINX_BACKEND/200; }
    location /batch   { fanout_batch http://$TEST_NGINX_BACKEND; fanout_breaker 3 time=1h; }
    location /metrics { fanout_metrics; }
--- scenario
is_deeply [ map { outcome "/$_" } qw(500 500 404 500 500 501 500 close hang 200) ],
    [qw(500 500 404 500 500 501 500 protocol timeout unavailable)];
is backend->stats->{requests}, 9;
matches batch([ item(1, '/200') ]), [ { status => 503, body => { error => { code => 'unavailable' } } } ];
is samples(fetch('/metrics')->{body})->{'fanout_tasks_total{location="/",outcome="unavailable"}'}, 1;
is nginx->log_lines(qr/\[warn\].* server $TEST_NGINX_BACKEND is left out for 3600s \(fanout_breaker\)/), 1;
is outcome('/off'), 200, 'a location with no breaker goes on';



=== after its time one attempt is let through, which opens it again or closes it
--- backend
'/bad' => [ gate('bad'), reply(500) ], '/500' => reply(500), '/good' => reply
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_breaker 1 time=1500ms; }
--- scenario
is outcome('/500'), 500;
sleep 1.6;
my $trial = start '/bad';
backend->wait_for(in_flight => 1);
is outcome('/good'), 'unavailable', 'only one';
backend->release('bad');
is $trial->json->{results}{a}{status}, 500;
is outcome('/good'), 'unavailable';
sleep 1.6;
is outcome('/good'), 200 for 1 .. 3;



=== a single task goes to another server, and one of fanout_each fails without a retry
--- fleet: 2
--- backend
'*' => sub ($request) { reply($request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? 500 : 200) }
--- config
    fanout_breaker 2 time=1h;
    fanout_retries 3;
    location /task { fanout_task a http://fleet; }
    location /each { fanout_each http://fleet; }
--- scenario
is_deeply [ map { outcome '/task' } 1 .. 8 ], [ 500, 200, 500, (200) x 5 ];
matches fetch_json('/each')->{results},
    { '$TEST_NGINX_FLEET_1' => { error => 'unavailable', attempts => undef }, '$TEST_NGINX_FLEET_2' => { ok => true } };



=== attempts that are cancelled count for nothing
--- backend
'/hang' => hang
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_breaker 1 time=1h; }
--- scenario
my $client = start '/hang';
backend->wait_for(in_flight => 1);
$client->reset;
backend->wait_for(open => 0);
is outcome('/'), 200;



=== it closes for a fan-out that fails fast, which cancels the attempt that is let through
--- backend
'/500' => reply(500)
--- config
    location / { fanout_map a,b http://$TEST_NGINX_BACKEND; fanout_breaker 1 time=100ms; fanout_stragglers cancel; }
--- scenario
is fetch('/500')->{status}, 502;
wait_until 'the server is called again', sub { fetch('/')->{status} == 200 };
is fetch('/')->{status}, 200;



=== tasks that waited for a connection heed it too
--- worker_connections: 64
--- backend
'/hang' => hang
--- http_config
    fanout_max_runners 1000;
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/hang timeout=500ms; fanout_breaker 1 time=1h; }
--- scenario
my @errors = map { $_->{error} } values fetch_json('/?ids=' . join ',', 1 .. 100)->{results}->%*;
cmp_ok scalar(grep { $_ eq 'unavailable' } @errors), '>', 60;
