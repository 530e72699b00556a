# The pool of connections to servers.

use lib 't/lib';
use Test::Fanout;

sub connections_of { join ' ', map { $_->{connection} } backend->requests->@* }

run_blocks;

__DATA__

=== connections are reused by default, across requests and locations
--- fleet: 20
--- config
    location /a { fanout_each http://fleet; }
    location /b { fanout_each http://fleet; }
--- scenario
is fetch_json($_)->{succeeded}, 20 for qw(/a /a /b);
matches backend->stats, { requests => 60, connections => 20, open => 20 };



=== the tasks of one runner share a connection, whatever their status
--- backend
'/500' => reply(500, 'broken')
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/a;
        fanout_task b http://$TEST_NGINX_BACKEND/500;
        fanout_task c http://$TEST_NGINX_BACKEND/c method=POST body=1;
        fanout_concurrency 1;
    }
--- request
GET /
--- error_code: 502
--- received
({ connection => 1 }) x 3



=== fanout_keepalive 0 turns pooling off
--- http_config
    fanout_keepalive 0;
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch('/')->{status}, 200 for 1 .. 3;
is connections_of, '1 2 3';
backend->wait_for(open => 0);



=== fanout_keepalive caps the idle connections
--- fleet: 10
--- backend
'/' => [ gather(10), reply ]
--- http_config
    fanout_keepalive 3;
--- config
    location / { fanout_each http://fleet; }
--- scenario
is fetch_json('/')->{succeeded}, 10;
backend->wait_for(open => 3);
is fetch_json('/')->{succeeded}, 10;
is backend->stats->{connections}, 17, 'those three are reused';



=== idle connections close after timeout=
--- http_config
    fanout_keepalive 8 timeout=100ms;
--- backend
'/slow' => [ delay(0.25), reply ]
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch($_)->{status}, 200, 'the timeout spares a connection in use' for qw(/ /slow);
backend->wait_for(open => 0);
is backend->stats->{requests}, 2;



=== a connection that must not be reused is not
--- backend
'/close'  => reply(200, 'ok', 'Connection: close'),
'/http10' => raw("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok"),
'/extra'  => raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nextra"),
'/late'   => [ reply(200, 'ok'), gate, reply(200, 'late') ],
'/next'   => reply(200, 'next')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
for my $path (qw(/close /http10 /extra /late)) {
    is fetch_json($path)->{results}{a}{body}, 'ok', $path;
    if ($path eq '/late') {
        backend->release;
        backend->wait_for(open => 0);
    }
    is fetch_json('/next')->{results}{a}{body}, 'next', 'the next task gets its own answer';
    my ($this, $next) = backend->requests->@[ -2, -1 ];
    isnt $next->{connection}, $this->{connection}, 'on another connection';
}



=== nothing of one server's answer reaches the task that is read next
--- fleet: 2
--- backend
my $stray = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray";
'/length'  => raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok$stray"),
'/chunked' => raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nA: b\r\n\r\n$stray"),
'/empty'   => raw("HTTP/1.1 204 No Content\r\n\r\n$stray"),
'/blank'   => raw("HTTP/1.1 204 No Content\r\n\r\n\r\n"),
'/stalled' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n$stray"), hang ],
'/huge'    => reply(200, $stray x 100),
'/next'    => reply(200, 'next')
--- config
    fanout_max_body 100;
    location /     { fanout_task a http://$TEST_NGINX_FLEET_1 method=$request_method timeout=300ms; }
    location /next { fanout_task a http://$TEST_NGINX_FLEET_2; }
--- scenario
for my $request (qw(/length /chunked /empty /blank /stalled /huge), 'HEAD /length') {
    fetch $request;
    is fetch_json('/next')->{results}{a}{body}, 'next', $request;
}
is scalar backend->requests('/next')->@*, 7, 'each was sent once';



=== a task that says "Connection: close" leaves no connection, even if its server would
--- backend
'/' => raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ header=Connection:close; }
--- scenario
is fetch_json('/')->{succeeded}, 1 for 1, 2;
is connections_of, '1 2';



=== small and large bodies take turns on one connection, and arrive whole
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ forward; }
--- scenario
my @bodies = map { substr '0123456789' x 10_000, 0, $_ } 4096, 4097, 1, 100_000, 4095;
is fetch_json('POST /', body => $_)->{succeeded}, 1 for @bodies;
matches backend->requests, [ map { { connection => 1, body => $_ } } @bodies ];



=== a server closes an idle connection
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND method=POST; }
--- scenario
my $client = client;
is $client->request('/')->json->{succeeded}, 1;
my $pooled = nginx->descriptors;
backend->close_idle;
wait_until 'nginx has closed its end', sub { nginx->descriptors == $pooled - 1 };
is $client->request('/')->json->{succeeded}, 1, 'even a POST succeeds';
is connections_of, '1 2';



=== a pooled connection closes as it is reused: an idempotent request goes again, unseen
--- backend
'/close' => in_turn(reply, hangup, reply), '/reset' => in_turn(reply, reset_connection, reply)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND method=PUT body=payload; }
--- scenario
for my $path (qw(/close /reset)) {
    matches fetch_json($path), { results => { a => { ok => true, attempts => undef } } }, $path for 1, 2;
    matches backend->requests($path), [ ({ body => 'payload' }) x 3 ];
}
is connections_of, '1 1 2 2 2 3';
is nginx->log_lines(qr/fanout task .* failed/), 0;



=== a POST that was written is not sent again
--- backend
'/' => in_turn(reply, hangup, reply)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND method=POST body=1; }
--- scenario
is fetch('/')->{status}, 200;
matches fetch_json('/'), { results => { a => { ok => false, error => 'protocol' } } };
is connections_of, '1 1';



=== nor is a request whose answer had begun, or whose connection was new
--- backend
'/begun' => in_turn(reply, [ raw('HTTP/1.1 2'), hangup ], reply), '/new' => in_turn(hangup, reply)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch('/begun')->{status}, 200;
is fetch_json($_)->{results}{a}{error}, 'protocol', $_ for qw(/begun /new);
is connections_of, '1 1 2';



=== the resend takes a new connection, not the next stale one, and happens once
--- backend
'/fill' => [ gather(3), reply ], '/stale' => hangup
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is $_->json->{succeeded}, 1 for map { start '/fill' } 1 .. 3;
is fetch_json('/stale')->{results}{a}{error}, 'protocol';
matches backend->requests('/stale'), [ { connection => sub { $_ <= 3 } }, { connection => 4 } ];
