# fanout_trace: spans over OTLP/HTTP, read with OpenTelemetry's own package. The backend is the collector too.

use lib 't/lib';
use List::Util qw(sum0 uniq);
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Tools;

my $python = $ENV{FANOUT_TEST_OTLP};
plan skip_all => 'needs FANOUT_TEST_OTLP' if !$python && !missing('opentelemetry-proto');

certificate 'ca';
certificate 'site', issuer => 'ca', names => 'DNS:collector.test';

our ($TRACE, $PARENT) = qw(4bf92f3577b34da6a3ce929d0e0e4736 00f067aa0ba902b7);

sub posts { backend->requests(shift // '/v1/traces') }
sub metrics { samples fetch('/metrics')->{body} }

# Waits for at least so many.
sub spans {
    my ($count, $path) = @_;
    wait_until "$count spans have come", sub { $count <= sum0 map { scalar(() = $_->{body} =~ /"spanId"/g) } posts($path)->@* };
    return decode_json output_of [ $python, 't/peers/otlp/decode.py' ], join '', map {"$_->{body}\n"} posts($path)->@*;
}

# An exiting worker sends what it has, so these are all.
sub all_spans { nginx->wait_for_exit(nginx->reload); spans 0 }

# The headers of that name in each request for a path.
sub sent { my ($path, $name) = @_; [ map { [ $_->{head} =~ /^$name: (.*?)\r$/gim ] } backend->requests($path)->@* ] }

run_blocks;

__DATA__

=== a span for the fan-out and one for each attempt continue the client's trace
--- http_config
    upstream pool { server $TEST_NGINX_REFUSED; server $TEST_NGINX_BACKEND backup; }
--- backend
'/x' => in_turn(reply(503), reply(200, 'four')), '/v1/traces' => reply_json({})
--- config
    location /shop {
        fanout_task cart http://pool/x?key=SECRET retries=1;
        fanout_trace http://$TEST_NGINX_BACKEND service=shop;
        fanout_log logs/tasks.log;
        add_header X-Id $request_id;
    }
--- scenario
my $before = time;
my $id     = fetch('/shop', headers => [ "traceparent: 00-$::TRACE-$::PARENT-01", 'tracestate: a=1', 'TraceState: b=2' ])->{headers}{'x-id'};
my $spans  = spans 4;
my $whole  = $spans->[3];

my %any     = (trace => $::TRACE, state => 'a=1,b=2', 'service.name' => 'shop', scope => 'ngx_http_fanout_module');
my %attempt = (
    %any, parent => $whole->{id}, flags => 0x101, kind => 'CLIENT', name => 'GET', 'fanout.task' => 'cart',
    'http.request.method' => 'GET', 'url.full' => 'http://pool/x', 'server.address' => 'pool', 'server.port' => 80,
    'server.port:kind' => 'int_value', 'network.peer.address' => '127.0.0.1', 'fanout.queue_ms:kind' => 'double_value',
    start => sub { $_ >= $whole->{start} }, end => sub { $_ <= $whole->{end} },
);
matches $spans, [
    {   %attempt, status => 'ERROR', message => qr/refused/, 'error.type' => 'connect', 'http.request.resend_count' => undef,
        'http.response.status_code' => undef, 'network.peer.port' => '$TEST_NGINX_REFUSED' =~ s/.*://r },
    {   %attempt, status => 'ERROR', message => '', 'error.type' => '503', 'error.type:kind' => 'string_value',
        'http.request.resend_count' => 1, 'http.response.status_code' => 503, 'http.response.status_code:kind' => 'int_value' },
    {   %attempt, status => 'UNSET', 'error.type' => undef, 'http.request.resend_count' => 2, 'fanout.bytes' => 4,
        'network.protocol.version' => '1.1', 'network.peer.port' => $TEST_NGINX_BACKEND_PORT, 'fanout.first_byte_ms' => qr/^\d/ },
    {   %any, parent => $::PARENT, flags => 0x301, kind => 'INTERNAL', name => 'fanout /shop', status => 'UNSET',
        'fanout.request_id' => $id, 'fanout.succeeded' => 1, 'fanout.failed' => 0, 'http.response.status_code' => 200,
        start => sub { $before <= $_ / 1e9 && $_ / 1e9 <= time + 1 } },
];
is uniq(map { $_->{id} } @$spans), 4;
cmp_ok $spans->[2]{start} - $spans->[1]{end}, '>=', 45e6, 'the pause is in neither span';

is_deeply sent('/x', 'traceparent'), [ map { ["00-$::TRACE-$_->{id}-01"] } @$spans[ 1, 2 ] ];
is_deeply sent('/x', 'tracestate'),  [ (['a=1,b=2']) x 2 ];
matches posts, [ { method => 'POST', headers => { 'content-type' => 'application/json' }, body => sub { !/SECRET/ } } ];
is scalar(() = read_file("$ENV{TEST_NGINX_SERVROOT}/logs/tasks.log") =~ /"trace_id":"$::TRACE"/g), 3;



=== a malformed traceparent starts a new trace, and neither it nor its state is forwarded
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND/x; fanout_trace http://$TEST_NGINX_BACKEND; }
--- scenario
my @bad = ([], ['nonsense'], ["00-\U$::TRACE\E-$::PARENT-01"], [ "00-$::TRACE-" . 0 x 16 . '-01' ], ["ff-$::TRACE-$::PARENT-00"],
    [ ("00-$::TRACE-$::PARENT-01") x 2 ]);
fetch '/', headers => [ 'tracestate: a=1', map {"traceparent: $_"} @$_ ] for @bad;

my $spans = spans 2 * @bad;
matches [ grep { $_->{kind} eq 'INTERNAL' } @$spans ], [ ({ parent => '', flags => 0x101, state => '', 'service.name' => 'nginx' }) x @bad ];
is uniq($::TRACE, map { $_->{trace} } @$spans), 1 + @bad;
is_deeply sent('/x', 'traceparent'), [ map { ["00-$_->{trace}-$_->{id}-01"] } grep { $_->{kind} eq 'CLIENT' } @$spans ];
is_deeply sent('/x', 'tracestate'), [ ([]) x @bad ];



=== the client's flag decides, and the ratio only where there is none
--- config
    location /all  { fanout_task a http://$TEST_NGINX_BACKEND/all;  fanout_trace http://$TEST_NGINX_BACKEND; }
    location /none { fanout_task a http://$TEST_NGINX_BACKEND/none; fanout_trace http://$TEST_NGINX_BACKEND ratio=0; }
    location /some { fanout_task a http://$TEST_NGINX_BACKEND/some; fanout_trace http://$TEST_NGINX_BACKEND ratio=0.25; }
--- scenario
fetch '/all',  headers => ["traceparent: 00-$::TRACE-$::PARENT-00"];
fetch '/none', headers => ["traceparent: 00-$::TRACE-$::PARENT-01"];
fetch '/none';
matches sent('/all',  'traceparent'), [ [qr/^00-$::TRACE-(?!$::PARENT)\w{16}-00$/] ];
matches sent('/none', 'traceparent'), [ [qr/^00-$::TRACE-\w{16}-01$/], [qr/^00-\w{32}-\w{16}-00$/] ];

my $client = client;
$client->request('/some')->response for 1 .. 400;
my $sampled = grep { $_->[0] =~ /-01$/ } sent('/some', 'traceparent')->@*;
cmp_ok abs($sampled - 100), '<', 60, 'about a quarter';

my %spans;
$spans{ $_->{'fanout.location'} // 'attempts' }++ for all_spans->@*;
is_deeply \%spans, { '/none' => 1, '/some' => $sampled, attempts => 1 + $sampled };



=== with it off, a traceparent is a header like any other
--- http_config
    fanout_trace http://$TEST_NGINX_BACKEND;
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND/x; fanout_trace off; }
--- request
GET /
--- more_headers
traceparent: nonsense
--- scenario
is_deeply sent('/x', 'traceparent'), [ ['nonsense'] ];
is_deeply all_spans, [];



=== each task has a traceparent of its own, over HTTP/2, with a body, and in a batch
--- fleet: 3
--- streams: 10
--- config
    fanout_trace http://$TEST_NGINX_BACKEND;
    location /each  { fanout_each http://fleet/x; }
    location /h2    { fanout_each http://fleet/x http_version=2; }
    location /batch { fanout_batch http://fleet; }
--- scenario
fetch "PURGE $_", body => 'all of it' for '/each', '/h2';
batch [ item(qq("\n\\), '/x', headers => { TraceParent => 'mine' }) ];

my @spans = grep { $_->{kind} eq 'CLIENT' } spans(10)->@*;
is_deeply [ sort map { $_->{headers}{traceparent} } backend->requests('/x')->@* ], [ sort map {"00-$_->{trace}-$_->{id}-01"} @spans ];
is uniq(map { $_->{id} } @spans), 7;
is scalar(grep { $_->{body} eq 'all of it' } backend->requests('/x')->@*), 6;

my %purge = (name => 'HTTP', 'http.request.method' => '_OTHER', 'http.request.method_original' => 'PURGE');
matches \@spans, [ (map { ({ %purge, 'network.protocol.version' => $_ }) x 3 } '1.1', '2'), { 'fanout.task' => qq("\n\\) } ];



=== what is an error: not a success by fanout_success, nor a task that was cancelled
--- backend
'/gone' => reply(404), '/no' => [ gather(1), delay(0.1), reply(200, 'false') ], '/hang' => hang
--- config
    fanout_trace http://$TEST_NGINX_BACKEND;
    location / {
        fanout_task gone    http://$TEST_NGINX_BACKEND/gone;
        fanout_task no      http://$TEST_NGINX_BACKEND/no success_if=. after=gone;
        fanout_task hang    http://$TEST_NGINX_BACKEND_UNIX:/hang;
        fanout_task blocked http://$TEST_NGINX_BACKEND/ after=no;
        fanout_success 200 404;
        fanout_stragglers cancel;
    }
    location /invalid { fanout_task a http://$TEST_NGINX_BACKEND/../; }
    location /refused { fanout_map a,b http://$TEST_NGINX_BACKEND/; fanout_max_tasks 1; }
--- scenario
fetch $_ for '/', '/invalid', '/refused';
matches all_spans, [
    { 'fanout.task' => 'gone', status => 'UNSET', 'error.type' => undef },
    { 'fanout.task' => 'no',   status => 'ERROR', 'error.type' => 'rejected', 'http.response.status_code' => 200 },
    {   'fanout.task' => 'hang', status => 'UNSET', 'error.type' => undef, 'fanout.cancelled' => true,
        'network.peer.address' => '$TEST_NGINX_BACKEND_UNIX' =~ s/^unix://r, 'network.peer.port' => undef },
    { name => 'fanout /', status => 'ERROR', 'error.type' => '502', 'fanout.failed' => 2, 'fanout.unfinished' => 1 },
    { name => 'task', kind => 'INTERNAL', 'error.type' => 'invalid', 'url.full' => undef },
    { name => 'fanout /invalid' },
    { name => 'fanout /refused', status => 'UNSET', 'http.response.status_code' => 400 },
];



=== detached work is traced to its end, in a worker that is exiting
--- backend
'/late' => [ gate, reply(500) ]
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/late;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_trace http://$TEST_NGINX_BACKEND;
    }
--- scenario
fetch '/';
my $old = nginx->reload;
backend->release;
nginx->wait_for_exit($old);
my $spans = spans 0;
matches $spans, [
    { 'fanout.detached' => true, 'error.type' => '500' },
    { 'http.response.status_code' => 202, 'fanout.failed' => 1, end => sub { $_ >= $spans->[0]{end} } },
];



=== a worker that stays for its tasks keeps all their spans, though its queue is never empty
--- backend
'/v1/traces' => [ delay(0.2), reply_json({}) ], '/slow' => [ delay(0.05), reply ]
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/slow;
        fanout_concurrency 1;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_trace http://$TEST_NGINX_BACKEND;
    }
--- scenario
fetch '/?ids=' . join ',', 1 .. 60;
is all_spans->@*, 61;
is nginx->log_lines(qr/fanout_trace/), 0;



=== many spans go in few batches, each once, on one connection, and ids differ among workers
--- workers: 2
--- http_config
    fanout_trace http://$TEST_NGINX_BACKEND/own/path;
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
        location /leaf { return 204; }
        location /     { fanout_map $arg_ids http://127.0.0.1:$TEST_NGINX_PORT_1/leaf; fanout_concurrency 8; }
    }
--- backend
'*' => reply_json({})
--- config
    location = /metrics { fanout_metrics; }
--- scenario
fetch '/?ids=' . join(',', 1 .. 99), port => $TEST_NGINX_PORT_1 for 1 .. 20;
my $spans = spans 2000, '/own/path';
is uniq(map { $_->{id} } @$spans),    2000;
is uniq(map { $_->{trace} } @$spans), 20;
cmp_ok scalar posts('/own/path')->@*, '<', 40;
cmp_ok length $_->{body}, '<', 300_000 for posts('/own/path')->@*;
cmp_ok backend->stats->{connections}, '<=', 2;
wait_until 'they are counted', sub { metrics->{fanout_spans_sent_total} == 2000 };
is metrics->{fanout_spans_dropped_total}, 0;



=== a collector has the TLS settings and the resolver of the block that names it
--- needs: nginx->built_with('http_ssl')
--- dns
'collector.test' => ['127.0.0.1']
--- http_config
    resolver $TEST_NGINX_RESOLVER ipv6=off;
    fanout_ssl_trusted_certificate $TEST_NGINX_SANDBOX/ca.crt;
    fanout_ssl_name $host;
    fanout_trace https://collector.test:$TEST_NGINX_PORT_1;
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 ssl;
        resolver $TEST_NGINX_REFUSED;
        ssl_certificate     $TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key $TEST_NGINX_SANDBOX/site.key;
        location / { proxy_pass http://$TEST_NGINX_BACKEND; }
    }
--- config
    location /inherits { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_ssl_name other.test; }
    location /wrong    { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_trace https://127.0.0.1:$TEST_NGINX_PORT_1; }
--- scenario
fetch $_ for '/inherits', '/wrong';
nginx->wait_for_log(qr/fanout_trace dropped 2 spans for https:..127.0.0.1:\d+: tls: /);
matches spans(2), [ { kind => 'CLIENT' }, { name => 'fanout /inherits' } ];



=== the environment can replace the methods that are known
--- backend
# This section runs before nginx starts, and this block is the last.
$ENV{OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS} = 'BAN, PURGE';
'*' => reply
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND/x; fanout_trace http://$TEST_NGINX_BACKEND; }
--- scenario
fetch "$_ /" for qw(PURGE GET);
matches all_spans, [ { name => 'PURGE' }, {}, { 'http.request.method' => '_OTHER' }, {} ];
