# fanout_report_timing and $fanout_server_timing.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== by default a result has no server and no phase
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_report_body off; fanout_log logs/tasks.log; }
--- request
GET /
--- response_body_like: ^\{"results":\{"a":\{"ok":true,"status":200,"start_ms":\d+,"time_ms":\d+\}\},



=== a result has the server and the phases of its last attempt, which are those in the log
--- fleet: 2
--- backend
'/flaky' => in_turn(reply(503), [ delay(0.1), reply ])
--- config
    fanout_report_timing on;
    fanout_log logs/tasks.log;
    location / {
        fanout_task a http://fleet/flaky retries=1;
        fanout_task b http://$TEST_NGINX_REFUSED/;
        fanout_task c http://fleet/ after=b;
    }
--- request
GET /
--- error_code: 502
--- response_body_like: "start_ms":\d+,"server":"[\d.:]+","queue_ms":\d+\.\d{3},"connect_ms":\d+\.\d{3},"first_byte_ms":\d+\.\d{3},"time_ms":\d+\.\d{3},"attempts":2
--- json
results => {
    a => { server => '$TEST_NGINX_FLEET_2', first_byte_ms => sub { $_ >= 90 }, time_ms => sub { $_ >= 140 } },
    b => { server => '$TEST_NGINX_REFUSED', connect_ms    => qr/^\d/,          first_byte_ms => undef },
    c => { server => undef,                 queue_ms      => undef,            time_ms => 0 },
}
--- scenario
my $line = decode_json((split /\n/, read_file "$ENV{TEST_NGINX_SERVROOT}/logs/tasks.log")[-1]);
matches decode_json(answer)->{results}{a}, { $line->%{qw(server queue_ms connect_ms first_byte_ms)} };



=== ndjson, programs and a task that is pending have them too
--- backend
'/held' => [ gate, reply ], '/after' => [ gather(1), delay(0.1), reply ]
--- config
    fanout_report_timing on;
    location /ndjson { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format ndjson; }
    location /jq {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_set $server a '$result.server';
        fanout_format jq '[$server, $results.a.server]';
    }
    location /detach { fanout_map held,after http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; fanout_stragglers detach; }
--- scenario
like fetch('/ndjson')->{body}, qr/^\{"name":"a",.*"server":"$TEST_NGINX_BACKEND","queue_ms":/;
is_deeply fetch_json('/jq'), [ ('$TEST_NGINX_BACKEND') x 2 ];
matches fetch_json('/detach')->{results}{held}, { error => 'pending', server => '$TEST_NGINX_BACKEND', queue_ms => qr/^\d/ };
backend->release;



=== a waterfall's timings are not in $result
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ 'success_if=$result | has("server") | not'; fanout_format html; }
--- request
GET /
--- error_code: 200



=== Server-Timing has the 20 slowest, the slowest first
--- backend
'/slow' => [ delay(0.2), reply ]
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item;
        add_header Server-Timing $fanout_server_timing;
    }
--- scenario
my $response = fetch '/?ids=' . join ',', 1 .. 15, 'slow', 16 .. 30;
my @metrics  = map { [/^(\w+);dur=(\d+\.\d{3})$/] } split /, /, $response->{headers}{'server-timing'};
my $results  = decode_json($response->{body})->{results};
is $metrics[0][0], 'slow';
is_deeply [ map { int $_->[1] } @metrics ], [ (sort { $b <=> $a } map { $_->{time_ms} } values %$results)[ 0 .. 19 ] ];



=== a key that is no token is described, and cannot leave its quotes
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/;
        add_header Server-Timing $fanout_server_timing;
    }
--- request
GET /?ids=a%22%0D%0Ab:%5C%3B
--- response_headers_like
Server-Timing: a___b___;dur=[\d.]+;desc="a%22%0D%0Ab:%5C%3B"



=== where no task started, there is no such header
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/; add_header Server-Timing $fanout_server_timing; }
--- request
GET /
--- response_headers
!Server-Timing
