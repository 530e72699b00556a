# Reload, graceful stop and worker_shutdown_timeout with work in flight.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a reload in mid-flight loses neither running nor queued tasks
--- fleet: 12
--- backend
'/held' => [ gate, reply(200, 'done') ]
--- config
    location /     { fanout_each http://fleet; fanout_concurrency 4; }
    location /idle { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch('/idle')->{status}, 200;
my $client = start '/held';
backend->wait_for(in_flight => 4);

my $old = nginx->reload;
backend->wait_for(closed_by_peer => 1);
ok nginx->alive($old), 'the old worker closes its idle connection, and stays for the fan-out';
is fetch_json('/')->{succeeded}, 12, 'the new worker serves';

backend->release;
matches $client->json, { succeeded => 12, results => { map { $_ => { body => 'done' } } backend->fleet } };
nginx->wait_for_exit($old);
is nginx->log_lines(qr/\[warn\].*worker is exiting/), 1, 'it warned, once';
is backend->requests('/held')->@*, 12, 'no task ran twice';



=== idle connections do not keep the old worker
--- fleet: 10
--- http_config
    fanout_keepalive 100 timeout=1h;
--- config
    location / { fanout_each http://fleet; }
--- scenario
is fetch_json('/')->{succeeded}, 10;
nginx->wait_for_exit(nginx->reload);
backend->wait_for(open => 0);
is nginx->log_lines(qr/worker is exiting/), 0, 'nothing was in flight, so nothing warns';



=== a reload takes up the new servers and settings
--- fleet: 3
--- config
    location / { fanout_each http://fleet/old; }
--- scenario
is fetch_json('/')->{succeeded}, 3;
nginx->reload(sub { s{/old}{/new}; s/server $TEST_NGINX_FLEET_2;// });
matches fetch_json('/')->{results},
    exactly({ map { $_ => { body => { target => '/new' } } } (backend->fleet)[ 0, 2 ] });



=== a refused reload leaves the running configuration whole
--- fleet: 3
--- config
    location / { fanout_each http://fleet; }
--- expected_alert: \[emerg\].*never
--- scenario
write_file nginx->config_file, read_file(nginx->config_file) =~ s{http://fleet;}{http://fleet timeout=never;}r;
nginx->signal('HUP');
nginx->wait_for_log(qr/\[emerg\]/);

# A new worker is forked from the master that met the error.
my $worker = nginx->worker;
kill QUIT => $worker;
nginx->wait_for_log(qr/start worker process \d+/, 2);
is fetch_json('/')->{succeeded}, 3;



=== a graceful stop waits for tasks, over both protocols
--- fleet: 3
--- backend
'/' => [ gate, reply ]
--- config
    location / { fanout_each http://fleet; fanout_concurrency 2; }
--- scenario
my ($client, $http2) = (start('/'), http2_client);
my $stream = $http2->request('/');
backend->wait_for(in_flight => 4);
nginx->signal('QUIT');
nginx->wait_for_log(qr/gracefully shutting down/);
backend->release;
is $client->json->{succeeded}, 3;
is decode_json($http2->response($stream)->{body})->{succeeded}, 3;



=== a task that waits to retry, with no connection open, survives a reload
--- backend
'/' => in_turn(reply(503, '', 'Retry-After: 1', 'Connection: close'), reply)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND retries=1; }
--- scenario
my $client = start '/';
backend->wait_for(closed_by_peer => 1);
nginx->reload;
matches $client->json, { results => { a => { ok => true, attempts => 2 } } };



=== a request whose body is still arriving fans out in the old worker
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND forward; }
--- scenario
my $client = start 'POST /', headers => [ 'Content-Length: 4', 'Expect: 100-continue' ];
is $client->response->{status}, 100;
my $old = nginx->reload;
is $client->write('body')->json->{results}{a}{body}{body}, 'body';
$client->leave;
nginx->wait_for_exit($old);



=== writes whose client has left are finished by the old worker
--- fleet: 4
--- backend
'/' => [ gate, reply ]
--- config
    location / { fanout_each http://fleet; fanout_concurrency 1; }
--- scenario
my $client = start 'POST /', body => 'purge';
backend->wait_for(in_flight => 1);
$client->reset;
my $old = nginx->reload;
backend->release;
nginx->wait_for_exit($old);
matches backend->requests, [ ({ body => 'purge' }) x 4 ];



=== worker_shutdown_timeout ends whatever a fan-out is waiting for
--- main_config
    worker_shutdown_timeout 100ms;
--- fleet: 3
--- dns
'silent.test' => 'silent'
--- backend
'/hang' => hang, '/later' => reply(503, '', 'Retry-After: 600')
--- config
    fanout_timeout 1h;
    fanout_connect_timeout 1h;
    resolver $TEST_NGINX_RESOLVER;
    resolver_timeout 1h;
    location /hang    { fanout_each http://fleet; fanout_concurrency 1; fanout_retries 5; }
    location /connect { fanout_task a http://$TEST_NGINX_STALLED; }
    location /resolve { fanout_task a http://silent.test:$TEST_NGINX_BACKEND_PORT; }
    location /later   { fanout_task a http://$TEST_NGINX_BACKEND retries=1; }
--- scenario
my @clients = map { start $_ } qw(/connect /resolve /later /hang), 'PUT /hang', 'PUT /later';
my $http2   = http2_client;
$http2->request($_) for '/hang', 'PUT /hang';
backend->wait_for(requests => 6);
nginx->wait_for_exit(nginx->reload);
unlike $_->rest, qr/^HTTP\S+ 200/, 'the client is not told of success' for @clients;



=== worker_shutdown_timeout ends writes that outlived their client
--- main_config
    worker_shutdown_timeout 100ms;
--- fleet: 3
--- backend
'/hang' => hang, '/later' => reply(503, '', 'Retry-After: 600')
--- config
    fanout_timeout 1h;
    location / { fanout_each http://fleet retries=3; fanout_concurrency 1; }
--- scenario
my ($client, $http2) = (start('PUT /hang'), http2_client);
my $stream = $http2->request('PUT /later');
backend->wait_for(requests => 2);
$client->reset;
$http2->cancel($stream)->leave;
nginx->wait_for_exit(nginx->reload);
is backend->stats->{requests}, 2, 'no more tasks start after the timeout';



=== a fast stop with tasks in flight is clean
--- fleet: 3
--- backend
'/' => hang
--- config
    location / { fanout_each http://fleet; }
--- scenario
my ($client, $master) = (start('/'), nginx->master);
backend->wait_for(in_flight => 3);
nginx->signal('TERM');
nginx->wait_for_exit($master);
is $client->rest, '';
