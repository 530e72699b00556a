# fanout_timeout, fanout_task_timeout and fanout_connect_timeout.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== fanout_timeout ends running and queued tasks with a 504, and keeps what had ended
--- backend
'/hang' => hang
--- config
    location / {
        fanout_task done    http://$TEST_NGINX_BACKEND/;
        fanout_task running http://$TEST_NGINX_BACKEND/hang;
        fanout_task queued  http://$TEST_NGINX_BACKEND/never;
        fanout_concurrency 1;
        fanout_timeout 700ms;
    }
--- request
GET /
--- error_code: 504
--- response_headers
Cache-Control: no-store
--- json
succeeded => 1, failed => 2, unfinished => 0,
results => { done => { ok => true }, map { $_ => { ok => false, error => 'timeout' } } qw(running queued) }
--- received
{ path => '/' }, { path => '/hang' }
--- scenario
backend->wait_for(open => 0);
is nginx->log_lines(qr/fanout task "$_" failed/), 1, "$_ is logged" for qw(running queued);



=== fanout_timeout covers DNS, connecting, TLS, the body and the wait for a retry
--- dns
'silent.test' => 'silent'
--- backend
'/body' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"), hang ], '/busy' => reply(503)
--- config
    resolver $TEST_NGINX_RESOLVER;
    fanout_timeout 200ms;
    fanout_connect_timeout 1h;
    location /resolve { fanout_task a http://silent.test; }
    location /each    { fanout_each http://silent.test; }
    location /connect { fanout_task a http://$TEST_NGINX_STALLED; }
    location /tls     { fanout_task a https://$TEST_NGINX_BACKEND; fanout_ssl_verify off; }
    location /body    { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /busy    { fanout_task a http://$TEST_NGINX_BACKEND; fanout_retries 1 backoff=1h; }
--- scenario
my %client = map { $_ => start "/$_" } qw(resolve each connect tls body busy);
like delete($client{busy})->response->{status}, qr/^50[24]$/, 'a retry is not awaited past the deadline';
for my $name (sort keys %client) {
    my $response = $client{$name}->response;
    matches [ $response->{status}, values decode_json($response->{body})->{results}->%* ],
        [ 504, { error => 'timeout' } ], $name;
}



=== a task's timeout is a 502, and timeout= overrides fanout_task_timeout both ways
--- backend
'/hang' => hang, '/slow' => [ delay(0.3), reply ]
--- config
    location / {
        fanout_task default http://$TEST_NGINX_BACKEND/hang;
        fanout_task shorter http://$TEST_NGINX_BACKEND/hang timeout=20ms;
        fanout_task longer  http://$TEST_NGINX_BACKEND/slow timeout=1m;
        fanout_task_timeout 100ms;
    }
--- request
GET /
--- error_code: 502
--- json
results => {
    default => { error => 'timeout', message => qr/\b100ms/, time_ms => sub { $_ >= 95 } },
    shorter => { error => 'timeout', message => qr/\b20ms/ },
    longer  => { ok => true },
}
--- scenario
backend->wait_for(open => 1);



=== time in the queue does not count against a task
--- backend
'/first' => [ delay(1.1), reply ]
--- config
    location / {
        fanout_task first  http://$TEST_NGINX_BACKEND/first;
        fanout_task second http://$TEST_NGINX_BACKEND/ timeout=1s;
        fanout_concurrency 1;
    }
--- request
GET /
--- json
succeeded => 2



=== a byte every 200 ms does not extend a limit of 1 s
--- backend
'/head' => drip("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", 0.2),
'/body' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n"), drip('x' x 50, 0.2) ]
--- config
    location / {
        fanout_task head http://$TEST_NGINX_BACKEND/head;
        fanout_task body http://$TEST_NGINX_BACKEND/body;
        fanout_task_timeout 1s;
    }
--- request
GET /
--- error_code: 502
--- json
results => { map { $_ => { error => 'timeout', time_ms => sub { $_ >= 990 } } } qw(head body) }



=== fanout_connect_timeout covers the connect and the handshake, not the answer
--- backend
'/slow' => [ delay(0.6), reply ]
--- config
    location / {
        fanout_task connect   http://$TEST_NGINX_STALLED/;
        fanout_task handshake https://$TEST_NGINX_BACKEND/;
        fanout_task answer    http://$TEST_NGINX_BACKEND/slow;
        fanout_connect_timeout 400ms;
        fanout_ssl_verify off;
    }
--- request
GET /
--- error_code: 502
--- json
results => { connect => { error => 'timeout' }, handshake => { error => 'timeout' }, answer => { ok => true } }



=== the answer to a task that timed out reaches no other task
--- backend
'/late' => [ gate, reply(200, 'late') ], '/next' => reply(200, 'next')
--- config
    location /late { fanout_task a http://$TEST_NGINX_BACKEND timeout=100ms; }
    location /next { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch_json('/late')->{results}{a}{error}, 'timeout';
my $client = start '/next';
backend->release;
is $client->json->{results}{a}{body}, 'next';
