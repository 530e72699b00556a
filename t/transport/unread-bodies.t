# Where nothing reads a body, the status decides.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Spool;

our %ERROR = (large => 'too_large', endless => 'too_large', cut => 'protocol', stalled => 'timeout', coded => 'protocol', broken => 'protocol');

# A route for each of those, with this status.
sub bad_bodies {
    my ($status) = @_;
    return (
        '/large'   => reply($status, 'x' x 5_000_000),
        '/endless' => [ head($status), endless('x' x 65_536) ],
        '/cut'     => [ head($status, 'Content-Length: 9'), raw('cut'), hangup ],
        '/stalled' => [ head($status, 'Content-Length: 9'), raw('and'), hang ],
        '/coded'   => reply($status, 'bytes', 'Content-Encoding: br'),
        '/broken'  => reply($status, 'bytes', 'Content-Encoding: gzip'),
    );
}

run_blocks;

__DATA__

=== a stored task that got its 200 is not sent again, whatever becomes of the body
--- spool
--- backend
::bad_bodies(200)
--- config
    fanout_stragglers persist;
    fanout_task_timeout 1s;
    location /now/    { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do method=POST; fanout_require 0; }
    location /waited/ { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do method=POST; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
for my $path (qw(now waited)) {
    for (sort keys %::ERROR) {
        my $id = fetch("/$path/?do=$_")->{headers}{'fanout-job'};
        matches finished_job($id)->{results}{t}, { ok => true, status => 200, attempts => undef }, "$path $_";
    }
}
is backend->stats->{requests}, 2 * keys %::ERROR;
backend->wait_for(in_flight => 0);



=== nor is one from the spool, and its 503 is retried whatever the body
--- spool
--- backend
my (%busy, %fine) = ::bad_bodies(503);
%fine = ::bad_bodies(200);
map { $_ => in_turn($busy{$_}, $fine{$_}) } keys %busy
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND method=POST timeout=1s; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
my %job = map { $_ => post_job "/$_" } keys %::ERROR;
matches finished_job($job{$_})->{results}{t}, { ok => true, attempts => 2 }, $_ for sort keys %job;



=== so it is with no spool, and the result says what became of the body
--- streams: 10
--- backend
::bad_bodies(200)
--- config
    fanout_task_timeout 1s;
    location /off    { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do; fanout_report_body off; }
    location /http2  { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do http_version=2; fanout_report_body off; }
    location /hidden { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do hidden; }
    location /whole  { fanout_task t http://$TEST_NGINX_BACKEND/stalled timeout=1h; fanout_report_body off; fanout_timeout 1s; }
--- scenario
for my $path (qw(off http2 hidden)) {
    my %client = map { $_ => start "/$path?do=$_" } grep { $path ne 'http2' || $_ ne 'cut' } qw(large endless cut stalled);
    matches $client{$_}->json->{results}{t}, { ok => true, body_error => $::ERROR{$_} }, "$path $_" for sort keys %client;
}
matches fetch_json('/whole'), { results => { t => { ok => true, body_error => 'timeout' } } };



=== a body that is shown or read must be whole
--- spool
--- backend
::bad_bodies(200)
--- config
    fanout_task_timeout 1s;
    fanout_retries 0;
    location /shown  { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do; }
    location /read   { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do success_if=length; fanout_report_body off; }
    location /joined { fanout_task t http://$TEST_NGINX_BACKEND/$arg_do; fanout_format bodies; fanout_stragglers persist; }
--- scenario
for my $path (qw(shown read joined)) {
    my %client = map { $_ => start "/$path?do=$_" } keys %::ERROR;
    matches $client{$_}->json->{results}{t}, { ok => false, error => $::ERROR{$_} }, "$path $_" for sort keys %client;
}
