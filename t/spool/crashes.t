# The spool through crashes, reloads and damage, and what its files hold.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Spool;
use Test::Fanout::Tools;

use experimental 'signatures';

sub replace_workers ($edit) {
    my @old = nginx->workers;
    nginx->reload($edit);
    nginx->wait_for_exit($_) for @old;
    return;
}

# Runs CODE on the spool's files while no worker has them open.
sub while_closed ($code) {
    replace_workers sub { s/fanout_spool \S+\K/.other/ };
    $code->("$ENV{TEST_NGINX_SPOOL}/spool.db");
    my $files = spool_files;
    replace_workers sub { s/\.other// };
    return $files;
}

run_blocks;

__DATA__

=== after a crash, a task whose outcome is unknown is sent again, whatever its method
--- spool
--- workers: 2
--- backend
'/unknown' => in_turn(hang, reply(200))
--- config
    location / {
        fanout_map done,unknown,unsent http://$TEST_NGINX_BACKEND/$fanout_item forward;
        fanout_require 0;
        fanout_stragglers persist;
        fanout_concurrency 1;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- expected_alert: exited on signal 9
--- scenario
my $id = post_job 'POST /', body => 'an event';
job_when $id, sub { $_->{succeeded} };
backend->wait_for(requests => 2);
nginx->kill_workers;

matches finished_job($id), { succeeded => 3 };
is_deeply [ map { scalar backend->requests("/$_")->@* } qw(done unknown unsent) ], [ 1, 2, 1 ];
my ($first, $second) = backend->requests('/unknown')->@*;
matches $second, { head => $first->{head}, body => 'an event' };
ok nginx->wait_for_log(qr/\[warn\].*takes over 2 stored fanout tasks/);



=== at a reload, an attempt in flight is left to the old worker
--- spool
--- backend
'/slow' => [ gate, reply(200) ]
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
    location = /metrics { fanout_metrics; }
--- scenario
my $id = post_job '/slow';
backend->wait_for(in_flight => 1);
my $old = nginx->reload;
finished_job(post_job '/quick');
wait_until 'the new worker has looked', sub { pending_tasks == 1 };

backend->release;
nginx->wait_for_exit($old);
matches finished_job($id), { succeeded => 1 };
is scalar backend->requests('/slow')->@*, 1;



=== and those that have not started go to the new one
--- spool
--- backend
'/slow' => [ gate, reply(200) ]
--- config
    location / { fanout_map slow,a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 0; fanout_stragglers persist; fanout_concurrency 1; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $id = post_job '/';
backend->wait_for(in_flight => 1);
nginx->reload;
matches job_when($id, sub { $_->{succeeded} == 2 }), { results => { slow => { error => 'pending' } } };
backend->release;
matches finished_job($id), { succeeded => 3 };
is backend->stats->{requests}, 3;



=== an exiting worker goes on trying to note what it has done
--- needs: installed('sqlite3')
--- spool
--- backend
'/task' => [ gate, reply(200) ],
'/stay' => [ gate('stay'), reply(200) ]
--- config
    location /task { fanout_task t http://$TEST_NGINX_BACKEND; fanout_require 0; fanout_stragglers persist; }
    location /stay { proxy_pass http://$TEST_NGINX_BACKEND; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my ($id, $client) = (post_job('/task'), start('/stay'));
backend->wait_for(in_flight => 2);
my $old = nginx->reload;

sql q{CREATE TRIGGER broken BEFORE UPDATE ON tasks BEGIN SELECT raise(FAIL, 'planted'); END};
backend->release;
nginx->wait_for_log(qr/\[error\].*planted/);
sql 'DROP TRIGGER broken';
matches finished_job($id), { succeeded => 1 };

backend->release('stay');
is $client->response->{status}, 200;
nginx->wait_for_exit($old);



=== a task that this machine could not begin to send waits, with no retry allowed
--- spool
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers persist; fanout_bind 192.0.2.1; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- expected_alert: bind\(192\.0\.2\.1\) failed
--- scenario
my $id = post_job '/';
job_when $id, sub { $_->{results}{t}{message} =~ /^waits for a retry after connect/ };
nginx->reload(sub { s/fanout_bind \S+// });
matches finished_job($id), { results => { t => { ok => true, attempts => undef } } };



=== worker_shutdown_timeout hands stored tasks to the next worker
--- spool
--- main_config
    worker_shutdown_timeout 100ms;
--- backend
'/first' => in_turn(hang, reply(200)),
'/retry' => in_turn(reply(503), hang, reply(200))
--- config
    location / { fanout_map first,retry http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 0; fanout_stragglers persist; fanout_retries 1; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $id = post_job '/';
backend->wait_for(requests => 3);
nginx->wait_for_exit(nginx->reload);
matches finished_job($id), { succeeded => 2 };
is_deeply [ nginx->log_lines(qr/cancelling|lost|takes over/) ], [];



=== a job waits for its location until its deadline
--- spool
--- backend
'*' => in_turn(reply(503), reply(200))
--- config
    fanout_require 0;
    fanout_stragglers persist;
    fanout_retries 9 backoff=1s;
    location /long  { fanout_task old http://$TEST_NGINX_BACKEND/; }
    location /short { fanout_task t http://$TEST_NGINX_REFUSED/; fanout_timeout 3s; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my ($long, $short) = map { post_job $_ } qw(/long /short);
nginx->wait_for_exit(nginx->reload(sub { s{location /(?=long|short)}{location /moved/}g }));
matches finished_job($short), { results => { t => { error => 'timeout', message => qr/location has left/ } } };
ok nginx->wait_for_log(qr{\[error\].*stored fanout task "t" failed.*"/short"});
is backend->stats->{requests}, 1;

nginx->reload(sub { s{/moved/}{/}g; s{fanout_task old http://\S+}{fanout_task new http://127.0.0.1:1/;} });
matches finished_job($long), { results => exactly { old => { ok => true, attempts => 2 } } };



=== a job goes back to its own location, among others of its name
--- spool
--- backend
'*' => reply(503, '', map {"$_: 1"} qw(port prefix exact))
--- http_config
    fanout_require 0;
    fanout_stragglers persist;
    fanout_retries 1 backoff=500ms;
    # HERE
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1;
        location /a { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_report_headers port; }
    }
--- config
    location /a   { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_report_headers prefix; }
    location = /a { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_report_headers exact; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my %jobs = (exact => post_job('/a'), prefix => post_job('/ab'), port => post_job('/a', port => $TEST_NGINX_PORT_1));
nginx->reload(sub { s{# HERE}{server { listen 127.0.0.1:$TEST_NGINX_PORT_2; location /a { fanout_task t http://127.0.0.1/; } }} });
matches finished_job($jobs{$_}), { results => { t => { attempts => 2, headers => exactly { $_ => [1] } } } }, $_ for sort keys %jobs;



=== a body is stored once, for the workers' user alone, and erased with its job's last task
--- spool: keep=1h
--- fleet: 10
--- backend
'*' => [ gate, reply(200) ]
--- config
    client_body_buffer_size 2m;
    location / {
        fanout_each http://fleet/?token=SECRET-QUERY name=each;
        fanout_map a,b,c http://fleet/$fanout_item name=map forward;
        fanout_task one http://fleet/ method=POST body=$request_body$request_body "header=Content-Type: text/plain";
        fanout_task two http://fleet/ method=POST body=$request_body$request_body "header=Content-Type: text/plain";
        fanout_require 0;
        fanout_stragglers persist;
    }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $id = post_job 'POST /', headers => ['Authorization: SECRET-HEADER'], body => join ',', map {"SECRET-$_"} 1 .. 70_000;
wait_until 'the log is empty', sub { spool_files->{'spool.db-wal'} eq '' };
like spool_files->{'spool.db'}, qr/SECRET-$_/ for qw(QUERY HEADER 1);
matches length spool_files->{'spool.db'}, sub { $_ > 3 * 890_000 && $_ < 3 * 950_000 }, 'the client\'s body, and the one that is twice as long';

is_deeply [ map { (stat)[2] & 0777, (stat)[4] } '$TEST_NGINX_SPOOL' ], [ 0700, (stat '$TEST_NGINX_SPOOL/spool.db')[4] ];
is_deeply [ grep { (stat)[2] & 077 } glob "$TEST_NGINX_SPOOL/*" ], [];

backend->release;
matches finished_job($id), { succeeded => 15 };
ok wait_until 'nothing is left of it', sub { !grep {/SECRET/} values spool_files->%* };



=== a report is forgotten after keep=
--- needs: installed('sqlite3')
--- spool: keep=1s
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my $id = post_job '/';
ok wait_until 'the job is unknown', sub { fetch("/jobs/$id")->{status} == 404 };
ok wait_until 'its rows are gone', sub { sql('SELECT count(*) FROM jobs UNION SELECT count(*) FROM tasks') eq "0\n" };
is backend->stats->{requests}, 1;



=== at max_size a job is refused and not sent, until others have finished
--- spool: max_size=1m
--- http_config
    fanout_max_memory 1100k;
--- backend
'*' => [ gate, reply(200) ]
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_require 0; fanout_stragglers persist; }
    location /small { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_stragglers persist; fanout_max_buffered 1k; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my @ids = map { post_job 'PUT /taken', body => $_ x 300_000 } 1 .. 3;
matches fetch('PUT /refused', body => 4 x 300_000),
    { status => 503, headers => { 'fanout-job' => undef }, body => qr/"overloaded".*max_size \(1048576 bytes\)/ };
matches fetch('PUT /small', body => 'x' x 1025), { status => 413, body => qr/fanout_max_buffered/ };
matches fetch('PUT /refused', body => 'x' x 1_000_000), { status => 503, body => qr/would not fit in fanout_max_memory/ };

backend->release;
finished_job($_) for @ids;
finished_job(post_job 'PUT /taken', body => 5 x 900_000);
matches backend->requests, [ ({ path => '/taken' }) x 4 ];



=== a write that fails is a 503 with nothing sent, and the worker serves others meanwhile
--- needs: installed('sqlite3')
--- spool
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND; fanout_require 0; fanout_stragglers persist; }
    location /plain { fanout_task t http://$TEST_NGINX_BACKEND; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
finished_job(post_job '/before');
my $locker = IPC::Run::start([ 'sqlite3', "$TEST_NGINX_SPOOL/spool.db" ], \my $commands, \my $output);
$commands = ".timeout 10000\nBEGIN IMMEDIATE; SELECT 'locked';\n";
$locker->pump until $output =~ /locked/;

my $client = start('/refused');
is fetch('/plain')->{status}, 200;
ok !$client->answered;
matches $client->response, { status => 503, body => qr/"overloaded".*locked/ };

$locker->finish;
finished_job(post_job '/after');
matches backend->requests, [ map { +{ path => $_ } } qw(/before /plain /after) ];



=== a damaged spool, or one from a newer release, is left as it is
--- needs: installed('sqlite3')
--- spool
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_REFUSED/; fanout_require 0; fanout_stragglers persist; fanout_retries 9 backoff=1h; fanout_timeout 24h; }
    location /store { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers persist; }
    location /plain { return 200; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my ($id, $whole) = post_job '/?ids=' . join ',', 1 .. 500;
while_closed sub ($file) { $whole = read_file $file };
my $overwrite = sub ($at, $size) { sub ($file) { substr(my $bytes = $whole, $at, $size) = 'x' x $size; write_file $file, $bytes } };

for (
    [ 'version 2, from a newer release', sub ($) { sql 'PRAGMA user_version = 2' } ],
    [ 'damaged: file is not a database', $overwrite->(0, 100) ],
    [ 'damaged: ',                       $overwrite->(length($whole) - 4096, 4096) ],
    [ 'damaged: ',                       sub ($file) { truncate $file, 20_000 } ],
    [ 'damaged: it is some other',       sub ($file) { truncate $file, 0; sql 'CREATE TABLE mine (x)' } ],
) {
    my ($message, $damage) = @$_;
    my $line  = qr{\[error\].*fanout_spool "$TEST_NGINX_SPOOL": .*$message.*left as it is};
    my $lines = nginx->log_lines($line);
    my $files = while_closed $damage;
    matches fetch($_), { status => 503, body => qr/"overloaded".*$message/ }, "$_: $message" for '/store', "/jobs/$id";
    is fetch('/plain')->{status}, 200;
    is scalar nginx->log_lines($line), $lines + 1;
    while_closed sub ($file) { ok eq_hash(spool_files, $files), 'no file has changed'; write_file $file, $whole };
}
is backend->stats->{requests}, 0;
matches fetch_json("/jobs/$id"), { unfinished => 500 };



=== no worker takes a job for a spool that another has found damaged
--- spool
--- workers: 4
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_REFUSED/; fanout_require 0; fanout_stragglers persist; fanout_retries 9 backoff=1h; fanout_timeout 24h; }
--- scenario
post_job '/?ids=' . join ',', 1 .. 500;
my $files = while_closed sub ($file) { write_file $file, read_file($file) =~ s/.{4096}\z/'x' x 4096/ser };
matches $_->response, { status => 503, body => qr/damaged/ } for map { start('/?ids=1') } 1 .. 40;
while_closed sub ($) { ok eq_hash(spool_files, $files), 'no file has changed' };



=== a worker whose lock is removed takes another, so that its crash still loses nothing
--- spool
--- backend
'*' => in_turn(hang, reply(200))
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- expected_alert: exited on signal 9
--- scenario
is fetch('/jobs/' . 0 x 48)->{status}, 404;
ok unlink "$TEST_NGINX_SPOOL/owner-1.lock";
wait_until 'it has another', sub { -e "$TEST_NGINX_SPOOL/owner-2.lock" };
my $id = post_job '/';
backend->wait_for(requests => 1);
nginx->kill_workers;
matches finished_job($id), { succeeded => 1 };



=== a stored request that makes no sense fails alone
--- needs: installed('sqlite3')
--- spool
--- config
    location / { fanout_map a,b,c http://$TEST_NGINX_REFUSED/; fanout_require 0; fanout_stragglers persist; fanout_retries 1 backoff=1h; fanout_timeout 24h; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my ($id, $other) = map { post_job '/' } 1, 2;
while_closed sub ($) {
    sql q{UPDATE jobs SET context = '[' WHERE id = 2};
    sql q{UPDATE requests SET head = '[' WHERE number = 0; UPDATE tasks SET server = 'x' WHERE number = 1; UPDATE tasks SET due = 0; UPDATE lanes SET due = 0};
};
matches finished_job($id), { results => { a => { error => 'internal' }, b => { error => 'internal' }, c => { error => 'connect' } } };
matches finished_job($other), { results => { c => { error => 'internal' } } };



=== the spool opens in no cache manager
--- spool
--- http_config
    proxy_cache_path $TEST_NGINX_SANDBOX/cache keys_zone=cache:1m;
--- config
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
is fetch('/jobs/' . 0 x 48)->{status}, 404;
nginx->wait_for_log(qr/start cache manager process/);
nginx->wait_for_exit(nginx->reload);
is fetch('/jobs/' . 0 x 48)->{status}, 404;
ok wait_until 'one owner is left', sub { "@{[ grep {/lock/} keys spool_files->%* ]}" eq 'owner-2.lock' };
