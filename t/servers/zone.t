# With a zone, all workers go by the same marks and counts.

use experimental 'signatures';
use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Workers;

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(workers => 4);
    $block->set_value(fleet   => 2);
    $block->set_value(backend => q{'/held' => [ gate, echo ], '/short' => [ delay(0.002), echo ], '/500' => reply(500)});
    $block->set_value(config  => <<'END');
    listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
    location = /pid  { return 200 $pid; }
    location /admin/ { fanout_admin; }
    location /       { fanout_task a http://pool; }
    location /many   { fanout_map $arg_ids http://pool/short; fanout_concurrency 5; }
    location /500    { fanout_task a http://pool; fanout_breaker 2 time=1h; }
END
});

sub result_in ($pid, $path) { start_in($pid, $path)->json->{results}{a} }

run_blocks;

__DATA__

=== a dead server is tried once, and not again after a reload
--- http_config
    upstream pool { zone pool 256k; server $TEST_NGINX_REFUSED fail_timeout=1h; server $TEST_NGINX_FLEET_1; }
--- scenario
ok ::result_in($_, '/')->{ok} for (nginx->workers) x 2;
my @old = nginx->workers;
nginx->reload;
nginx->wait_for_exit($_) for @old;
ok ::result_in($_, '/')->{ok} for (nginx->workers) x 2;
is nginx->log_lines(qr/attempt of task .* failed/), 1;



=== without a zone each worker tries it
--- http_config
    upstream pool { server $TEST_NGINX_REFUSED fail_timeout=1h; server $TEST_NGINX_FLEET_1; }
--- scenario
ok ::result_in($_, '/')->{ok} for (nginx->workers) x 2;
is nginx->log_lines(qr/attempt of task .* failed/), 4;



=== the breaker counts the errors of all workers
--- http_config
    upstream pool { zone pool 256k; server $TEST_NGINX_FLEET_1; }
--- scenario
matches [ map { ::result_in($_, '/500') } nginx->workers ], [ ({ status => 500 }) x 2, ({ error => 'unavailable', sent => false }) x 2 ];
my @old = nginx->workers;
nginx->reload;
nginx->wait_for_exit($_) for @old;
is servers('pool')->{'$TEST_NGINX_FLEET_1'}{state}, 'open', 'also after a reload';



=== max_conns holds for all workers together, and for the workers of two configurations
--- http_config
    upstream pool { zone pool 256k; server $TEST_NGINX_FLEET_1 max_conns=1; }
--- scenario
my @old     = nginx->workers;
my @clients = map { start_in $_, '/held' } @old;
wait_until 'three wait', sub { servers('pool')->{'$TEST_NGINX_FLEET_1'}{waiting} == 3 };
nginx->reload;
push @clients, map { start_in $_, '/held' } (nginx->workers)[ -4 .. -1 ];
wait_until 'seven wait', sub { servers('pool')->{'$TEST_NGINX_FLEET_1'}{waiting} == 7 };
backend->release;
is $_->json->{succeeded}, 1 for @clients;
is backend->stats->{peak}, 1;



=== a worker with a long queue leaves the others their turns
--- http_config
    upstream pool { zone pool 256k; server $TEST_NGINX_FLEET_1 max_conns=1; }
--- scenario
my ($busy, $other) = nginx->workers;
my $many = start_in $busy, '/many?ids=' . join ',', 1 .. 1000;
wait_until 'it has begun', sub { backend->stats->{requests} > 5 };
ok ::result_in($other, '/')->{ok} for 1 .. 5;
ok !$many->answered;
$many->reset;
is backend->stats->{peak}, 1;



=== least_conn sees the attempts of the other workers
--- http_config
    upstream pool { zone pool 256k; least_conn; server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2; }
--- scenario
my $held = start_in nginx->worker, '/held';
backend->wait_for(in_flight => 1);
is ::result_in($_, '/')->{body}{server}, '$TEST_NGINX_FLEET_2' for (nginx->workers) x 2;
backend->release;



=== a worker that is killed leaves no count behind, whether or not another takes its place
--- http_config
    upstream pool { zone pool 256k; server $TEST_NGINX_FLEET_1 max_conns=1; }
--- expected_alert: exited on signal 9
--- scenario
for my $reloads (0, 1) {
    my $victim  = nginx->worker;
    my @clients = map { start_in $victim, '/held' } 1, 2;
    wait_until 'one waits', sub { servers('pool')->{'$TEST_NGINX_FLEET_1'}{waiting} == 1 };
    nginx->reload if $reloads;
    my $next = start_in((nginx->workers)[-2], '/');

    kill KILL => $victim;
    is $next->json->{succeeded}, 1;
    matches servers('pool'), { '$TEST_NGINX_FLEET_1' => { in_flight => 0, waiting => 0 } };
    wait_until 'there are four workers', sub { nginx->workers == 4 };
}
