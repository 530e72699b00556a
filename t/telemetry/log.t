# fanout_log: a JSON line for each attempt.

use lib 't/lib';
use Fcntl qw(O_NONBLOCK O_RDWR);
use IO::Socket::IP;
use List::Util 'sum';
use POSIX 'mkfifo';
use Test::Fanout;
use Test::Fanout::Formats;
use Time::Local 'timegm';

certificate 'ca';
certificate 'site', issuer => 'ca', names => 'IP:127.0.0.1';

our $syslog = IO::Socket::IP->new(LocalHost => '127.0.0.1', Proto => 'udp', Blocking => 0) or die $@;
$ENV{TEST_NGINX_SYSLOG} = '127.0.0.1:' . $syslog->sockport;

mkfifo sandbox . '/pipe', 0666 or die $!;
sysopen our $pipe, sandbox . '/pipe', O_RDWR | O_NONBLOCK or die $!;

sub path { "$ENV{TEST_NGINX_SERVROOT}/logs/" . (shift // 'tasks.log') }
sub lines { [ map { decode_json $_ } split /\n/, read_file path shift ] }
sub by_task { +{ map { $_->{task} => $_ } lines->@* } }
sub wait_for_lines { my $count = shift; wait_until "the log has $count lines", sub { lines->@* >= $count }; lines }

our $ms = sub { $_ >= 0 };
sub over { my $least = shift; sub { $_ >= $least } }

run_blocks;

__DATA__

=== a line has every key, and the phases that happened
--- backend
'/users/7' => reply(200, 'seven')
--- config
    fanout_log logs/tasks.log;
    location /u { fanout_task user http://$TEST_NGINX_BACKEND/users/7?key=SECRET; add_header X-Id $request_id; }
--- scenario
my $before = time;
my @ids    = map { fetch('/u')->{headers}{'x-id'} } 1, 2;
my %line   = (
    time => qr/./, location => '/u', task => 'user', attempt => 1, method => 'GET', host => '$TEST_NGINX_BACKEND',
    path => '/users/7', server => '$TEST_NGINX_BACKEND', ok => true, status => 200, bytes => 5, detached => false,
    queue_ms => $::ms, first_byte_ms => $::ms, time_ms => $::ms,
);
matches lines, [
    exactly({ %line, request_id => $ids[0], reused => false, connect_ms => $::ms }),
    exactly({ %line, request_id => $ids[1], reused => true }),
];
is scalar(() = read_file(path) =~ /_ms":\d+\.\d{3}[,}]/g), 7, 'with three decimals';

my ($year, $month, @rest) = lines->[0]{time} =~ /^(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)\.\d{3}Z$/;
matches timegm(reverse(@rest), $month - 1, $year), sub { $before <= $_ && $_ <= time }, 'the time is UTC';



=== a wait lands in its own phase
--- dns
'silent.test' => 'silent'
--- backend
'/head' => [ delay(0.2), reply ],
'/body' => [ head(200, 'Content-Length: 4'), raw('ab'), delay(0.2), raw('cd') ],
'/cut'  => [ head(200, 'Content-Length: 4'), raw('ab'), hang ]
--- config
    resolver $TEST_NGINX_RESOLVER;
    fanout_log logs/tasks.log;
    location / {
        fanout_task resolve http://silent.test/ timeout=300ms;
        fanout_task connect http://$TEST_NGINX_STALLED/ timeout=300ms;
        fanout_task head    http://$TEST_NGINX_BACKEND/head;
        fanout_task body    http://$TEST_NGINX_BACKEND/body;
        fanout_task cut     http://$TEST_NGINX_BACKEND/cut timeout=300ms;
        fanout_task later   http://$TEST_NGINX_BACKEND/ after=head;
    }
    location /queue { fanout_map a,b http://$TEST_NGINX_BACKEND/head; fanout_concurrency 1; }
--- scenario
my $report = fetch_json '/';
fetch '/queue';
my $lines = by_task;
matches $lines, {
    resolve => { error => 'timeout', resolve_ms => over(250), server => undef, reused => undef, connect_ms => undef },
    connect => { error => 'timeout', connect_ms => over(250), server => '$TEST_NGINX_STALLED', first_byte_ms => undef },
    head    => { first_byte_ms => over(190) },
    body    => { bytes => 4, time_ms => over(190 + $lines->{body}{first_byte_ms}) },
    cut     => { error => 'timeout', message => qr/^$TEST_NGINX_BACKEND: no response/, status => undef, bytes => 2 },
    b       => { queue_ms => over($lines->{a}{time_ms}) },
};
cmp_ok $lines->{later}{queue_ms}, '<', $report->{results}{later}{start_ms} - 150, 'waiting for after= is no queue';
for my $line (values %$lines) {
    my $sum = 0;
    $sum += $line->{"${_}_ms"} // 0 for qw(resolve connect tls first_byte);
    cmp_ok $sum, '<=', $line->{time_ms} + 0.0001, "the phases of $line->{task} do not overlap";
}



=== a wait for max_conns is queue, and no part of the server's time
--- http_config
    upstream narrow { server $TEST_NGINX_BACKEND max_conns=1; }
--- backend
'/a' => [ delay(0.3), reply ]
--- config
    location / { fanout_map a,b http://narrow/$fanout_item; fanout_log logs/tasks.log; }
--- scenario
my $whole = fetch_json('/')->{results}{b}{time_ms};
matches by_task->{b}, { host => 'narrow', queue_ms => over(290), time_ms => sub { $_ < $whole - 250 } };



=== TLS has a phase of its own, over HTTP/1.1 and on a shared HTTP/2 connection
--- needs: nginx->built_with('http_ssl')
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 ssl;
        ssl_certificate     $TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key $TEST_NGINX_SANDBOX/site.key;
        return 204;
    }
--- config
    fanout_log logs/tasks.log;
    fanout_ssl_trusted_certificate $TEST_NGINX_SANDBOX/ca.crt;
    location /good { fanout_task good https://127.0.0.1:$TEST_NGINX_PORT_1/; }
    location /mute {
        fanout_task one https://127.0.0.1:$TEST_NGINX_PORT_2/;
        fanout_map a,b https://127.0.0.1:$TEST_NGINX_PORT_2/ name=two http_version=2;
        fanout_timeout 400ms;
    }
--- scenario
my $mute = IO::Socket::IP->new(LocalAddr => '127.0.0.1:$TEST_NGINX_PORT_2', ReuseAddr => 1, Listen => 9) or die $@;
fetch $_ for '/good', '/mute';
my $stuck = { error => 'timeout', reused => false, connect_ms => $::ms, tls_ms => over(200), first_byte_ms => undef };
matches by_task, {
    good => { status => 204, connect_ms => $::ms, tls_ms => sub { $_ > 0 }, first_byte_ms => $::ms },
    map { $_ => $stuck } qw(one two/a two/b),
};



=== HTTP/2 and gRPC
--- streams: 10
--- backend
'/slow' => [ delay(0.2), reply(200, 'four') ],
'/call' => [ head(200, 'content-type: application/grpc'), trailers('grpc-status: 9') ]
--- config
    fanout_log logs/tasks.log;
    location / {
        fanout_task first http://$TEST_NGINX_BACKEND/slow http_version=2;
        fanout_task again http://$TEST_NGINX_BACKEND/slow http_version=2 after=first;
        fanout_task call  grpc://$TEST_NGINX_BACKEND/call;
    }
--- scenario
fetch '/';
matches by_task, {
    first => { reused => false, connect_ms => $::ms, first_byte_ms => over(190), bytes => 4 },
    again => { reused => true,  connect_ms => undef, first_byte_ms => over(190), bytes => 4 },
    call  => { method => 'POST', ok => false, status => 200, grpc_status => 9 },
};



=== each task of a DNS name has its lookup, and so has one that stands for them
--- dns
'pods.test' => [ '127.0.0.1', '127.0.0.2' ], 'silent.test' => 'silent'
--- config
    resolver $TEST_NGINX_RESOLVER ipv6=off;
    fanout_log logs/tasks.log;
    location / {
        fanout_task plain http://$TEST_NGINX_BACKEND/;
        fanout_each http://pods.test:$TEST_NGINX_BACKEND_PORT/ name=pods;
        fanout_each http://silent.test/ name=lost;
        fanout_timeout 400ms;
    }
--- scenario
fetch '/';
matches by_task, exactly {
    plain              => { resolve_ms => undef },
    'lost/silent.test' => { attempt => 0, error => 'timeout', resolve_ms => over(350), time_ms => over(350) },
    map { ("pods/$_" => { host => 'pods.test:$TEST_NGINX_BACKEND_PORT', server => $_, resolve_ms => sub { $_ > 0 } }) }
        map {"127.0.0.$_:$TEST_NGINX_BACKEND_PORT"} 1, 2
};



=== a failover and a retry each have a line as they end, with their own server
--- http_config
    upstream pool { server $TEST_NGINX_REFUSED; server $TEST_NGINX_BACKEND backup; }
--- backend
'/x' => in_turn(reply(503, 'busy'), [ gate, reply(200, '{}') ])
--- config
    location / { fanout_task a http://pool/x; fanout_retries 1 backoff=300ms; fanout_log logs/tasks.log; }
--- scenario
my $client = start '/';
backend->wait_for(requests => 2);
my @failed = (
    { attempt => 1, server => '$TEST_NGINX_REFUSED', path => '/x', ok => false, error  => 'connect', message => qr/refused/ },
    { attempt => 2, server => '$TEST_NGINX_BACKEND', path => '/x', ok => false, status => 503,       bytes   => 4 },
);
matches lines, \@failed;
backend->release;
my $whole = $client->json->{results}{a}{time_ms};
matches lines, [ @failed, { attempt => 3, ok => true, bytes => 2, queue_ms => sub { $_ < $whole - 250 } } ];



=== a task that made no attempt has one line, and one that ends in a pause has no more
--- backend
'/bad' => [ gate, reply(200, 'false') ], '/busy' => reply(503), '/hang' => hang
--- config
    fanout_log logs/tasks.log;
    location / {
        fanout_task pausing http://$TEST_NGINX_BACKEND/busy retries=1;
        fanout_task running http://$TEST_NGINX_BACKEND/hang;
        fanout_task bad     http://$TEST_NGINX_BACKEND/bad success_if=.;
        fanout_task blocked http://$TEST_NGINX_BACKEND/b?key=SECRET after=bad;
        fanout_task queued  http://$TEST_NGINX_BACKEND/q method=PUT;
        fanout_task absent  http://$TEST_NGINX_BACKEND/ if=0;
        fanout_retries 0 backoff=30s;
        fanout_concurrency 3;
        fanout_stragglers cancel;
    }
--- scenario
my $client = start '/';
backend->wait_for(requests => 3);
wait_for_lines 1;
backend->release;
$client->response;
is lines->@*, 5;
matches by_task, {
    pausing => { attempt => 1, status => 503 },
    running => { attempt => 1, error  => 'cancelled',  server => '$TEST_NGINX_BACKEND', first_byte_ms => $::ms },
    bad     => { attempt => 1, status => 200,          ok     => false, rejected => true },
    blocked => { attempt => 0, error  => 'dependency', path   => '/b',  server => undef, queue_ms => undef, time_ms => 0 },
    queued  => { attempt => 0, error  => 'cancelled',  method => 'PUT', server => undef, queue_ms => $::ms, time_ms => 0 },
};



=== the work behind a 202 has the request's id, through a reload too
--- backend
'/late' => [ gate, reply(500) ]
--- config
    fanout_log logs/tasks.log;
    add_header X-Id $request_id always;
    fanout_stragglers detach;
    location /forget { fanout_task forgotten http://$TEST_NGINX_BACKEND/late; fanout_require 0; }
    location /quorum { fanout_map soon,late http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; }
--- scenario
my ($forget, $quorum) = map { fetch($_)->{headers}{'x-id'} } '/forget', '/quorum';
matches lines, [ { task => 'soon', detached => false, request_id => $quorum } ];
my $old = nginx->reload;
backend->release;
nginx->wait_for_exit($old);
matches by_task, {
    forgotten => { status => 500, detached => true, request_id => $forget },
    late      => { status => 500, detached => true, request_id => $quorum },
};



=== a client that leaves has its tasks cancelled
--- backend
'*' => hang
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_log logs/tasks.log; }
--- scenario
my $client = start '/';
backend->wait_for(requests => 1);
$client->reset;
matches wait_for_lines(1), [ { error => 'cancelled', message => 'the client left', detached => false } ];



=== a streamed winner's line comes at the end of its body
--- backend
'/whole' => [ head(200, 'Content-Length: 4'), raw('ab'), gate('whole'), raw('cd') ],
'/small' => reply(200, 'x'),
'/cut'   => [ head(200, 'Content-Length: 4'), raw('ab'), gate('cut'), hangup ],
'/left'  => [ head(200, 'Content-Length: 4'), raw('ab'), hang ]
--- config
    location = /metrics { fanout_metrics; }
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND;
        fanout_format raw;
        fanout_buffering off;
        fanout_log logs/tasks.log;
    }
--- scenario
my %client = map { $_ => start "/$_" } qw(whole cut left);
$_->head && $_->take(2) for values %client;
is_deeply lines, [];

backend->release('whole');
wait_for_lines 1;
backend->release('cut');
wait_for_lines 2;
$client{left}->reset;
wait_for_lines 3;
fetch '/small';
matches wait_for_lines(4), [
    { path => '/whole', ok => true,  status => 200,        bytes => 4 },
    { path => '/cut',   ok => false, error  => 'protocol', bytes => 2, server => '$TEST_NGINX_BACKEND' },
    { path => '/left',  ok => true,  status => 200,        bytes => 2 },
    { path => '/small', ok => true,  status => 200,        bytes => 1 },
];
is samples(fetch('/metrics')->{body})->{'fanout_failed_attempts_total{location="/",outcome="protocol"}'}, 1;



=== the winner that a client waits for is not detached, and a body that is dropped after it is
--- backend
'/first'  => [ head(200, 'Content-Length: 2'), raw('a'), gate('first'), raw('b') ],
'/second' => [ gate('head'), head(200, 'Content-Length: 2'), raw('a'), gate('second'), raw('b') ]
--- config
    fanout_format raw;
    fanout_buffering off;
    fanout_require 1;
    fanout_log logs/tasks.log;
    location / { fanout_map first,second http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stragglers detach; }
--- scenario
my $client = start '/';
$client->head;
backend->release($_) for 'head', 'first';
$client->response;
backend->release('second');
matches wait_for_lines(2), [ { task => 'first', bytes => 2, detached => false }, { task => 'second', bytes => 2, detached => true } ];



=== each format and a batch have one line for each task, with its last outcome
--- backend
'/object' => reply_json({ a => 1 }), '/array' => reply_json([1])
--- config
    fanout_log logs/tasks.log;
    location /merge  { fanout_map object,array http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format merge; }
    location /ndjson { fanout_map object,array http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format ndjson; fanout_agree .; }
    location /batch  { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
fetch $_ for '/merge', '/ndjson';
batch [ item('mine', '/object?key=SECRET'), item('theirs', 'http://other/x?key=SECRET') ];
is_deeply [ sort map { "$_->{location} $_->{task} " . ($_->{error} // $_->{status}) } lines->@* ],
    [ '/batch mine 200', '/batch theirs forbidden', '/merge array protocol', '/merge object 200', '/ndjson array 200', '/ndjson object 200' ];
unlike read_file(path), qr/SECRET/;



=== failed, if=, several logs, inheritance and off
--- http_config
    fanout_log logs/all.log;
--- backend
'/bad' => reply(500), '/hang' => hang
--- config
    fanout_stragglers cancel;
    fanout_concurrency 1;
    location /inherits { fanout_task a http://$TEST_NGINX_BACKEND/; if ($arg_if) { add_header X-If 1; } }
    location /off      { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_log logs/all.log; fanout_log off; }
    location /own {
        fanout_map good,bad,spare http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_log logs/failed.log failed;
        fanout_log logs/asked.log if=$arg_log;
    }
--- scenario
fetch $_ for qw(/inherits /inherits?if=1 /off /own /own?log=0 /own?log=1);
matches lines('all.log'),    [ ({ location => '/inherits' }) x 2 ];
matches lines('failed.log'), [ ({ task     => 'bad' }) x 3 ];
matches lines('asked.log'),  [ map { +{ task => $_ } } qw(good bad spare) ];



=== a line is JSON whatever a client sent, and has the id of a trace that it names
--- config
    large_client_header_buffers 2 64k;
    fanout_log logs/tasks.log;
    location /list  { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /each  { fanout_each http://$TEST_NGINX_BACKEND; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my $long = 'x' x 9000;
fetch "/list?ids=%22%7D%0A%7B,a%5C,%00%1B,%FF,%C3%A9,$long";
is_deeply [ sort keys by_task->%* ], [ sort qq("}\n{), 'a\\', "\0\e", '%FF', "\x{e9}", $long ];

fetch qq(/each/\xff"\\), headers => ['traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00'];
matches lines->[-1], { path => qr{^/each/.}, trace_id => '4bf92f3577b34da6a3ce929d0e0e4736' };

batch [ item("\1" x 50_000, '/') ];
matches lines->[-1], { task => qr/^\x01{1000,}\.\.\.$/, status => 200, trace_id => undef };



=== four workers write whole lines to a file and to a pipe
--- workers: 4
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
        fanout_log logs/tasks.log;
        fanout_log $TEST_NGINX_SANDBOX/pipe;
        location / { fanout_map $arg_ids http://$TEST_NGINX_REFUSED/$arg_pad; }
    }
--- scenario
my $ids     = join ',', 1 .. 50;
my @clients = map { start "/?ids=$ids&pad=" . 'p' x (300 * $_), port => $TEST_NGINX_PORT_1 } 1 .. 20;
my $piped   = '';
wait_until 'the pipe has every line', sub { 1 while sysread $::pipe, $piped, 1000, length $piped; $piped =~ tr/\n// == 1000 };
$_->response for @clients;

is scalar(grep { decode_json($_)->{error} eq 'connect' && length() < 4096 } split /\n/, $piped), 1000;
is scalar(grep { length($_->{path}) % 300 == 1 } lines->@*), 1000, 'and in the file none is cut';



=== USR1 reopens the file, for detached work too
--- backend
'/late' => [ gate, reply ]
--- config
    location / {
        fanout_map soon,late http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers detach;
        fanout_log logs/tasks.log;
    }
--- scenario
fetch '/';
rename path, path 'rotated.log' or die $!;
nginx->signal('USR1');
nginx->wait_for_log(qr/ @{[ nginx->worker ]}#\d+: reopening logs/);
backend->release;
matches wait_for_lines(1),    [ { task => 'late' } ];
matches lines('rotated.log'), [ { task => 'soon' } ];



=== syslog gets a datagram for each line
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_concurrency 1;
        fanout_log syslog:server=$TEST_NGINX_SYSLOG,facility=local1,severity=notice,tag=tasks,nohostname;
        fanout_log syslog:server=$TEST_NGINX_SYSLOG failed;
    }
--- scenario
fetch '/?ids=a,b,' . 'x' x 5000;
my @got;
wait_until 'three have come', sub { push @got, $_ if $::syslog->recv(local $_, 1 << 16); @got == 3 };
matches [ map { /^<141>\w{3} [ \d]\d [\d:]{8} tasks: (\{.*\})\z/ ? decode_json($1)->{task} : $_ } @got ], [ 'a', 'b', qr/^x{500,}\.\.\.$/ ];



=== a log that cannot be written costs no task, and its losses are counted
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/;
        fanout_concurrency 1;
        fanout_log /dev/full;
        fanout_log syslog:server=unix:$TEST_NGINX_SANDBOX/absent;
    }
--- expected_alert: fanout_log "/dev/full" lost|connect\(\) failed \(2: 
--- scenario
is fetch_json('/?ids=' . join ',', 1 .. 200)->{succeeded}, 200;
cmp_ok scalar nginx->log_lines(qr/connect\(\) failed/), '<', 50, 'nor does nginx log each line';
nginx->wait_for_exit(nginx->reload);
for my $line (qr{\[alert\] .* fanout_log "/dev/full" lost (\d+) lines: No space left}, qr{\[warn\] .* fanout_log "syslog:.*" lost (\d+) lines}) {
    my @counts = nginx->error_log =~ /$line/g;
    is_deeply [ scalar @counts, sum @counts ], [ 2, 200 ], 'at once, and at the exit';
}



=== a pipe that nobody reads holds up no request, and each line that it loses is counted
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$arg_pad; fanout_log $TEST_NGINX_SANDBOX/pipe; fanout_report_body off; }
--- scenario
is fetch_json('/?ids=' . join(',', 1 .. 500) . '&pad=' . 'p' x 3000)->{succeeded}, 500 for 1 .. 3;
nginx->wait_for_exit(nginx->reload);

my ($piped, $lost) = ('', 0);
1 while sysread $::pipe, $piped, 1 << 16, length $piped;
$lost += $_ for map {/\[warn\].* lost (\d+) lines: the reader is behind/} nginx->log_lines(qr/fanout_log/);
cmp_ok $lost, '>', 1000;
is $lost + (grep { decode_json $_ } split /\n/, $piped), 1500;
