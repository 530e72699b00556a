# fanout_compute: plain work holds the worker, and yield= shares it.

use lib 't/lib';
use Test::Fanout;

# Both requests are in the worker's sockets before it reads either, whatever the load.
sub two_at_once {
    my @clients = map { client } 1, 2;
    $_->request('/ping')->response for @clients;

    kill STOP => nginx->worker;
    wait_until 'the worker is stopped', sub { read_file('/proc/' . nginx->worker . '/stat') =~ /\) T / };
    $clients[0]->request('/compute?key=first');
    $clients[1]->request('/compute?key=second');
    kill CONT => nginx->worker;

    matches [ map { $_->json } @clients ], [ map { { key => $_, rounds => 3 } } qw(first second) ], 'both are answered';
    return nginx->error_log =~ /\[notice\] .*?(\w+ finished:\d)/g;
}

run_blocks;

__DATA__

=== plain: the second request starts when the first has ended
--- config
    location /ping    { return 204; }
    location /compute { fanout_compute $arg_key iterations=2000; }
--- scenario
is_deeply [two_at_once], [ (map {"first finished:$_"} 1 .. 3), (map {"second finished:$_"} 1 .. 3) ];



=== yield: their rounds interleave
--- config
    location /ping    { return 204; }
    location /compute { fanout_compute $arg_key iterations=2000 yield=1ms; }
--- scenario
my @lines = two_at_once;
my %place = map { $lines[$_] => $_ } keys @lines;
for my $key (qw(first second)) {
    is_deeply [ grep {/^$key/} @lines ], [ map {"$key finished:$_"} 1 .. 3 ], "the rounds of $key";
}
ok $place{'second finished:1'} < $place{'first finished:3'}, 'the second starts before the first ends';
ok $place{'first finished:1'} < $place{'second finished:3'}, 'and the first before the second ends';



=== rounds= and the answer
--- config
    location / { fanout_compute job rounds=2 iterations=10; }
--- request
GET /
--- response_headers
Content-Type: application/json
--- json
key => 'job', rounds => 2, time_ms => qr/^\d+$/
--- grep_error_log eval: qr/job finished:\d+/
--- grep_error_log_out
job finished:1
job finished:2



=== a key stays text in the answer and in the log
--- config
    location / { fanout_compute $uri rounds=1 iterations=1; }
--- request
GET /a%22b%5Cc%0Aforged%25s
--- json
key => qq{/a"b\\c\nforged%s}
--- scenario
is nginx->log_lines(qr/^forged/), 0, 'the key starts no log line';



=== a request body is no obstacle to the next request
--- config
    location / { fanout_compute job rounds=2 iterations=1 yield=1ms; }
--- scenario
my $client = client;
is $client->request('POST /', body => 'x' x 100_000)->json->{rounds}, 2 for 1, 2;



=== a client that leaves ends the rounds
--- config
    location / { fanout_compute job rounds=2 iterations=1 yield=5m; }
--- scenario
my $client = start '/';
nginx->wait_for_log(qr/job finished:1/);
$client->leave;
wait_until 'the request has ended', sub { nginx->access_log =~ /" 499 / };
is nginx->log_lines(qr/job finished/), 1;



=== a reload between rounds loses nothing
--- config
    location / { fanout_compute job rounds=3 iterations=1 yield=200ms; }
--- scenario
my $client = start '/';
nginx->wait_for_log(qr/job finished:1/);
nginx->reload;
is $client->json->{rounds}, 3;
