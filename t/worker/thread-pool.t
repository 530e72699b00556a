# fanout_compute with thread_pool=: the rounds run off the worker's thread.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== the rounds run in order on the pool, and the answer follows
--- needs: nginx->built_with('threads')
--- main_config
    thread_pool work threads=2;
--- config
    location / { fanout_compute $arg_key rounds=4 iterations=1000 thread_pool=work; }
--- request
GET /?key=job
--- json
key => 'job', rounds => 4, time_ms => qr/^\d+$/
--- scenario
is_deeply [ nginx->error_log =~ /\[notice\].* job finished:(\d+)/g ], [ 1 .. 4 ];



=== the worker answers others meanwhile, and a client that leaves ends the rounds
--- needs: nginx->built_with('threads')
--- main_config
    thread_pool work threads=1;
--- config
    location /long  { fanout_compute long rounds=100 iterations=500000 thread_pool=work; }
    location /short { fanout_compute short iterations=10 thread_pool=work; }
    location /ping  { return 200; }
--- scenario
my $client = start('/long');
nginx->wait_for_log(qr/long finished:1\b/);
is fetch('/ping')->{status}, 200 for 1 .. 20;
ok !$client->answered, 'the work is still going on';

# Field 14 of a thread's stat is its CPU time in user mode.
my $worker = nginx->worker;
my %ticks  = map { (m{(\d+)$})[0] => (split ' ', read_file("$_/stat") =~ s/.*\) //r)[11] } glob "/proc/$worker/task/*";
my $own    = delete $ticks{$worker};
ok scalar(grep { $_ > $own } values %ticks), "and not on the worker's thread";

$client->reset;
is fetch_json('/short')->{rounds}, 3, 'the pool serves the next request';
cmp_ok scalar nginx->log_lines(qr/long finished/), '<', 100;



=== clients that leave while their rounds are queued or running do no harm
--- needs: nginx->built_with('threads')
--- config
    location / { fanout_compute $arg_key iterations=20000 thread_pool=default; }
--- scenario
for my $round (1 .. 3) {
    my @clients = map { start("/?key=gone$round") } 1 .. 10;
    my $http2   = http2_client;
    my $stream  = $http2->request('/?key=stream');
    nginx->wait_for_log(qr/gone$round finished/);
    $http2->cancel($stream);
    $_->reset for @clients, $http2;
}
is fetch_json('/?key=stays')->{key}, 'stays';



=== a reload lets the rounds finish
--- needs: nginx->built_with('threads')
--- config
    location / { fanout_compute job rounds=5 iterations=300000 thread_pool=default; }
--- scenario
my ($staying, $leaving) = (start('/'), start('/'));
nginx->wait_for_log(qr/job finished:1/, 2);
my $old = nginx->reload;
$leaving->reset;
matches $staying->json, { key => 'job', rounds => 5 };
nginx->wait_for_exit($old);



=== a full queue is an error for that request alone
--- needs: nginx->built_with('threads')
--- main_config
    thread_pool work threads=1 max_queue=1;
--- config
    location / { fanout_compute job rounds=1 iterations=500000 thread_pool=work; }
--- scenario
my @statuses = map { $_->response->{status} } map { start('/') } 1 .. 20;
ok scalar(grep { $_ == 200 } @statuses), 'some are answered';
ok scalar(grep { $_ >= 500 } @statuses), 'some are refused';
is fetch('/')->{status}, 200;



=== worker_shutdown_timeout ends the rounds
--- needs: nginx->built_with('threads')
--- main_config
    worker_shutdown_timeout 10ms;
--- config
    location / { fanout_compute job rounds=100 iterations=500000 thread_pool=default; }
--- scenario
my $client = start('/');
nginx->wait_for_log(qr/job finished:1/);
nginx->wait_for_exit(nginx->reload);
cmp_ok scalar nginx->log_lines(qr/job finished/), '<', 100;
