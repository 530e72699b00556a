# Every task gets one result, one line in the log if it failed, and spoils no other.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== refusal, timeout, a 500 and the other failures side by side
--- backend
'/500' => reply(500, 'broken'), '/hang' => hang, '/close' => hangup, '/reset' => reset_connection,
'/big' => reply(200, 'x' x 2000)
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / {
        fanout_task good    http://$TEST_NGINX_BACKEND/;
        fanout_task refused http://$TEST_NGINX_REFUSED/refused;
        fanout_task slow    http://$TEST_NGINX_BACKEND/hang timeout=100ms;
        fanout_task broken  http://$TEST_NGINX_BACKEND/500;
        fanout_task closed  http://$TEST_NGINX_BACKEND/close;
        fanout_task reset   http://$TEST_NGINX_BACKEND/reset;
        fanout_task big     http://$TEST_NGINX_BACKEND/big;
        fanout_task unknown http://unknown.test/;
        fanout_task dots    http://$TEST_NGINX_BACKEND/$arg_path;
        fanout_task socket  http://unix:$TEST_NGINX_SANDBOX/absent.sock:/;
        fanout_max_body 1k;
    }
--- request
GET /?path=..
--- error_code: 502
--- response_headers
Cache-Control: no-store
Content-Type: application/json
--- expected_alert: connect\(\) to unix:.*absent.sock failed
--- scenario
my %error = (
    refused => 'connect',  slow => 'timeout',   closed  => 'protocol', reset => 'protocol',
    socket  => 'connect',  big  => 'too_large', unknown => 'resolve',  dots  => 'invalid',
);
matches decode_json(answer), {
    succeeded => 1, failed => 9, unfinished => 0,
    results   => exactly({
        good   => { ok => true,  status => 200 },
        broken => { ok => false, status => 500, body => 'broken', error => undef },
        map { $_ => { ok => false, error => $error{$_}, message => qr/\w/, body => undef, time_ms => qr/^\d+$/ } }
            keys %error
    }),
};
is_deeply report_keys(answer), [qw(good refused slow broken closed reset big unknown dots socket)];

is nginx->log_lines(qr/\[error\].*fanout task "$_" failed: /), 1, "$_ is logged once" for 'broken', sort keys %error;
is nginx->log_lines(qr/fanout task "good"/), 0;
matches [ nginx->log_lines(qr/task "refused"/) ], [qr/(?=.*\Q$TEST_NGINX_REFUSED\E)(?=.*refused\b[^"])/i], 'target and cause';
matches [ nginx->log_lines(qr/task "broken"/) ], [qr{(?=.*\Q$TEST_NGINX_BACKEND\E/500)(?=.*[^/]\b500\b)}];



=== a failure is logged where its location logs
--- config
    location / {
        error_log $TEST_NGINX_SANDBOX/location.log;
        fanout_task a http://$TEST_NGINX_REFUSED;
    }
--- request
GET /path
--- error_code: 502
--- scenario
like read_file(sandbox() . '/location.log'), qr{fanout task "a" failed: .*request: "GET /path}, 'with the request';
is nginx->log_lines(qr/\[error\]/), 0, 'and nowhere else';



=== a server that is down does not hold up the rest of the queue
--- fleet: 6
--- config
    location / { fanout_each http://fleet; fanout_concurrency 1; }
--- before
backend->stop_listening($_) for (backend->fleet)[ 0, 3 ];
--- request
GET /
--- error_code: 502
--- json
succeeded => 4, failed => 2,
results => { map { $_ => { error => 'connect' } } (backend->fleet)[ 0, 3 ] }



=== a failed fan-out leaves the client's connection usable
--- config
    location /bad  { fanout_task a http://$TEST_NGINX_REFUSED; }
    location /good { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
my $client = client;
$client->request($_) for qw(/bad /good /bad /good);
is_deeply [ map { $client->response->{status} } 1 .. 4 ], [ 502, 200, 502, 200 ], 'pipelined';
