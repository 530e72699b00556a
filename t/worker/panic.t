# A panic, planted where a response is read: the task holds a connection and the worker's buffer.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a panic fails one task, and the worker goes on
--- needs: $ENV{FANOUT_TEST_PANIC}
--- backend
'/bad' => reply(200, 'x', 'X-Panic: 1'),
'/held' => [ gate, reply(200, 'held') ]
--- config
    location / { fanout_map $arg_paths http://$TEST_NGINX_BACKEND/$fanout_item; }
--- expected_alert: panic
--- scenario
my ($worker, $neighbour) = (nginx->worker, start('/?paths=held'));
matches fetch_json('/?paths=a,bad,b'), {
    succeeded => 2,
    failed    => 1,
    results   => { bad => { error => 'internal', message => 'the task panicked' } },
};
backend->wait_for(closed_by_peer => 1);
backend->release;
matches $neighbour->json, { results => { held => { body => 'held' } } };
matches fetch_json('/?paths=c'), { succeeded => 1 };
is scalar nginx->log_lines(qr/\[alert\].*a planted panic/), 1, 'the panic is logged once';
is nginx->worker, $worker, 'the worker is the same';
