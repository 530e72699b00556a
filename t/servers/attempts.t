# Where a task's attempts go, and what the log and the metrics say of each.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

sub servers { [ map { $_->{server} } backend->requests->@* ] }
sub metrics { samples fetch('/metrics')->{body} }

run_blocks;

__DATA__

=== retries go through the primary servers to the backup
--- fleet: 3
--- http_config
    upstream one { server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_3 backup; }
    upstream two { server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2; server $TEST_NGINX_FLEET_3 backup; }
--- config
    location / { fanout_task a http://$arg_name; fanout_retries 3 backoff=1ms; }
--- backend
map {
    my $failure = $_->[1];
    $_->[0] => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_3} ? reply : $failure }
} [ '/closes' => hangup ], [ '/busy' => reply(503) ]
--- scenario
matches fetch_json('/closes?name=one')->{results}{a}, { ok => true, attempts => 2 };
matches fetch_json('/busy?name=two')->{results}{a},   { ok => true, attempts => 3 };
is_deeply servers, [ map { $ENV{"TEST_NGINX_FLEET_$_"} } 1, 3, 1, 2, 3 ];



=== a retry goes on from the server that a failover came to, and round again
--- fleet: 2
--- http_config
    upstream pool { server $TEST_NGINX_REFUSED; server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2; }
--- config
    location / { fanout_task a http://pool; fanout_retries 3 backoff=1ms; }
--- backend
'*' => reply(503)
--- scenario
matches fetch_json('/')->{results}{a}, { status => 503, attempts => 4 };
is_deeply servers, [ map { $ENV{"TEST_NGINX_FLEET_$_"} } 1, 2, 1, 2 ];



=== for each kind of failure, the log names the server and the report does not
--- fleet: 1
--- config
    location /task   { fanout_task a http://fleet/hang timeout=50ms; }
    location /whole  { fanout_task b http://fleet/hang; fanout_timeout 500ms; }
    location /status { fanout_task c http://fleet/busy; }
    location /format { fanout_task d http://fleet/text; fanout_format merge; }
--- backend
'/hang' => hang, '/busy' => reply(503), '/text' => reply(200, 'text')
--- scenario
like fetch_json('/task')->{results}{a}{message},  qr/^no response in 50ms/;
like fetch_json('/whole')->{results}{b}{message}, qr/^no response within fanout_timeout/;
fetch $_ for '/status', '/format';
is nginx->log_lines(qr/fanout task "$_" failed: .*$TEST_NGINX_FLEET_1/), 1, $_ for 'a' .. 'd';



=== a failover is logged and counted before its task ends
--- http_config
    upstream pool { server $TEST_NGINX_REFUSED; server $TEST_NGINX_BACKEND backup; }
--- config
    location /        { fanout_task a http://pool/x; }
    location /metrics { fanout_metrics; }
--- backend
'/x' => [ gate, reply ]
--- scenario
my $client = start '/';
nginx->wait_for_log(qr{\[error\].* fanout attempt of task "a" failed: connect: $TEST_NGINX_REFUSED: .*, target: GET http://pool/x});
is metrics->{'fanout_failed_attempts_total{location="/",outcome="connect"}'}, 1;

backend->release('');
is $client->json->{succeeded}, 1;
is nginx->log_lines(qr/fanout .*failed/), 1;



=== retries are logged and counted while their task goes on
--- config
    location /        { fanout_task a http://$TEST_NGINX_BACKEND/x; fanout_retries 3 backoff=1ms; }
    location /metrics { fanout_metrics; }
--- backend
'/x' => in_turn(reply(503, '', 'Connection: close'), hangup, reply(429), [ gate, reply(500) ])
--- scenario
my $client = start '/';
backend->wait_for(requests => 4);
matches [ nginx->log_lines(qr/fanout .*failed/) ], [
    map {qr/fanout attempt of task "a" failed: $_/} 'status 503 from $TEST_NGINX_BACKEND,',
    'protocol: $TEST_NGINX_BACKEND: ', 'status 429 from $TEST_NGINX_BACKEND,'
];
matches metrics, {
    'fanout_retries_total{location="/"}'                            => 3,
    'fanout_failed_attempts_total{location="/",outcome="status"}'   => 2,
    'fanout_failed_attempts_total{location="/",outcome="protocol"}' => 1,
};

backend->release('');
is $client->json->{failed}, 1;
matches metrics, { 'fanout_retries_total{location="/"}' => 3, 'fanout_failed_attempts_total{location="/",outcome="status"}' => 3 };



=== no query reaches the log, at any level
--- log_level: debug
--- config
    set $query "?key=SECRET";
    location /fixed  { fanout_task a http://$TEST_NGINX_REFUSED/x?key=SECRET retries=1; }
    location /bad    { fanout_task a http://$TEST_NGINX_BACKEND/../x?key=SECRET; }
    location /host   { fanout_task a http://localhost${arg_x}${query}; set $arg_x "other?key=SECRET"; }
    location /each   { fanout_each http://$arg_none/x?key=SECRET; }
    location /after  { fanout_task a http://$TEST_NGINX_REFUSED/; fanout_task b http://localhost/x?key=SECRET after=a; }
    location /batch  { fanout_batch http://$TEST_NGINX_REFUSED/; }
--- scenario
is fetch($_)->{status}, 502, $_ for qw(/fixed /bad /host /each /after);
batch [ item(1, '/x?key=SECRET'), item(2, 'http://other/x?key=SECRET') ];
is nginx->log_lines(qr/fanout task .* failed/), 8;
is_deeply [ nginx->log_lines(qr/fanout .*SECRET/) ], [];
