# fanout_trace when the collector fails. The backend is the collector too. peers/trace.t reads the spans.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

sub posts   { backend->requests('/v1/traces') }
sub metrics { samples fetch('/metrics')->{body} }

run_blocks;

__DATA__

=== a batch goes again after 503 or a broken connection, and not after 500 or a partial success
--- backend
'/v1/traces' => in_turn(
    reply(503), hangup, reply_json({}), reply(500),
    reply_json({ partialSuccess => { rejectedSpans => '1', errorMessage => 'too old' } }))
--- config
    location = /metrics { fanout_metrics; }
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_trace http://$TEST_NGINX_BACKEND; }
--- scenario
for my $counts ('2 0', '2 2', '3 3') {
    fetch '/';
    ok wait_until "sent and dropped are $counts", sub { "@{ +metrics }{qw(fanout_spans_sent_total fanout_spans_dropped_total)}" eq $counts };
}
my @bodies = map { $_->{body} } posts->@*;
is_deeply [ map { $_ eq $bodies[0] ? 1 : 0 } @bodies ], [ 1, 1, 1, 0, 0 ];
nginx->wait_for_exit(nginx->reload);
matches [ nginx->log_lines(qr/fanout_trace/) ], [ qr/dropped 2 spans for http:..$TEST_NGINX_BACKEND: status 500/, qr/dropped 1 spans/ ];



=== a collector that hangs holds up no request, no memory past the queue and no exit
--- backend
'/v1/traces' => hang
--- config
    large_client_header_buffers 2 16k;
    location = /metrics { fanout_metrics; }
    location /leaf { return 204; }
    location / {
        fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_SERVER_PORT/leaf/$arg_pad;
        fanout_concurrency 8;
        fanout_trace http://$TEST_NGINX_BACKEND;
    }
--- scenario
my $many = sub { is fetch('/?pad=' . 'p' x 3000 . '&ids=' . join ',', 1 .. 999)->{status}, 200 };
$many->() for 1 .. 4;
my $memory = nginx->memory;
$many->() for 1 .. 8;
cmp_ok nginx->memory - $memory, '<', 4096 if !nginx->sanitized;
matches metrics, { fanout_spans_dropped_total => sub { 8000 < $_ && $_ < 11_000 }, fanout_spans_sent_total => 0 };
ok nginx->log_lines(qr/\[warn\] .* fanout_trace dropped \d+ spans for .*: the queue is full/);

nginx->wait_for_exit(nginx->reload);
is metrics->{fanout_spans_dropped_total}, 12_000;
ok nginx->log_lines(qr/fanout_trace dropped \d+ spans for .*: the worker is exiting/);



=== the spans for a collector that is dead, or has no address, are counted as dropped
--- config
    resolver $TEST_NGINX_RESOLVER;
    location = /metrics { fanout_metrics; }
    location /dead { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_trace http://$TEST_NGINX_REFUSED; }
    location /lost { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_trace http://absent.test; }
--- scenario
is fetch($_)->{status}, 200 for '/dead', '/lost';
wait_until 'they are dropped', sub { metrics->{fanout_spans_dropped_total} == 4 };
is nginx->log_lines(qr/dropped 2 spans for http:..$TEST_NGINX_REFUSED: connect: $TEST_NGINX_REFUSED: .*refused/), 1;
is nginx->log_lines(qr/dropped 2 spans for http:..absent.test: resolve: /), 1;
