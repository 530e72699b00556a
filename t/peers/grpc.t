# gRPC, with its own Python package as the client and as the servers a, b, c and "secure".

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

my $python = $ENV{FANOUT_TEST_GRPC};
plan skip_all => 'needs FANOUT_TEST_GRPC' if !$python && !missing('grpcio');
plan skip_all => 'nginx is built without HTTP/2 or SSL' if grep { !nginx->built_with($_) } qw(http_v2 http_ssl);

certificate 'ca';
certificate 'site', issuer => 'ca', names => 'IP:127.0.0.1';
$ENV{SSL_CERT_FILE} = sandbox() . '/ca.crt';

our %POD = map { $_ => '127.0.0.1:' . free_port } qw(a b c secure);
$ENV{ 'TEST_NGINX_' . uc } = $POD{$_} for keys %POD;
my $log = sandbox() . '/servers.log';

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(http_config => "upstream pods { server $POD{a}; server $POD{b}; server $POD{c}; }\n" . ($block->http_config // ''));
});

sub call {
    my %call = @_;
    return decode_json output_of [ $python, 't/peers/grpc/client.py', "127.0.0.1:$ENV{TEST_NGINX_HTTP2_PORT}" ], encode_json \%call;
}

# How often the servers have printed a line.
sub said { scalar(() = read_file($log) =~ /^\Q$_[0]\E$/mg) }

sub framed { pack 'x N/a', $_[0] }

# A call from a client that has no clock of its own.
sub plain_call {
    my ($path, $orders, @headers) = @_;
    return fetch "POST $path", body => framed(encode_json $orders), headers => [ 'Content-Type: application/grpc', @headers ];
}

while_running [ $python, 't/peers/grpc/server.py', (map { sandbox() . "/site.$_" } qw(crt key)), map {"$_=$POD{$_}"} keys %POD ], $log, sub {
    wait_until 'the servers are ready', sub { said 'ready' };
    run_blocks;
};

__DATA__

=== a call to one server keeps its message, its metadata and its trailers
--- config
    location / { fanout_task a grpc://$TEST_NGINX_A forward; fanout_format raw; }
--- scenario
matches call(send => [ { a => { head => 1 }, text => 'x' x 500_000 } ], metadata => { 'x-user' => 'ada' }), {
    code     => 0,
    messages => [ { server => 'a', left => undef, got => [ { text => 'x' x 500_000 } ], metadata => { 'x-user' => 'ada' } } ],
    head     => { 'x-first' => 'a' },
    trailers => { 'x-last'  => 'a' },
};



=== over TLS
--- config
    location / { fanout_task a grpcs://$TEST_NGINX_SECURE forward; fanout_format raw; }
--- scenario
matches call, { code => 0, messages => [ { server => 'secure' } ] };



=== a call to all gives the first failure's status, from the head or from the trailers
--- config
    location / { fanout_each grpc://pods; fanout_format raw; }
--- scenario
my @before = map { said "$_ done" } qw(a b c);
matches call, { code => 0, messages => [ { number => 0 } ] };
is_deeply [ map { said("$_ done") - 1 } qw(a b c) ], \@before, 'each had it once';

for my $head (0, 1) {
    my %orders = (b => { code => 5, message => "n\x{e9}ant 100%", head => $head }, c => { code => 7 });
    matches call(send => [ \%orders ]), { code => 5, details => "n\x{e9}ant 100%", trailers => { 'x-last' => 'b' } };
}
matches call(method => '/test.Pod/Other'), { code => 12 };



=== with no status to pass on it is 14, and a failure that is outvoted does not count
--- config
    location /     { fanout_each grpc://pods; fanout_require majority; fanout_format raw; }
    location /down { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward; fanout_task b grpc://$TEST_NGINX_REFUSED forward; fanout_format raw; }
    location /hide { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward hidden; fanout_task b grpc://$TEST_NGINX_B/test.Pod/Call forward; fanout_format raw; }
    location /mail { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward; fanout_require 0; fanout_stragglers detach; fanout_format raw; }
--- scenario
matches call(send => [ { a => { code => 13 } } ]), { code => 0, messages => [ { server => qr/b|c/ } ] };
matches call(method => '/down/X'), { code => 14, details => 'too few servers succeeded', messages => [] };
matches call(method => '/hide/X', send => [ { a => { code => 16, message => 'secret' } } ]), { code => 16, details => '', trailers => { 'x-last' => undef } };
matches call(method => '/mail/X', timeout => 2, send => [ { a => { wait => 2.5 } } ]), { code => 0, messages => [undef] },
    'an accepted call gets an empty message, and outlasts its timeout';
nginx->wait_for_log(qr/detached fanout finished: 1 succeeded/);



=== a client that is not gRPC gets a report, and its body is the one message
--- config
    location /each { fanout_each grpc://pods/test.Pod/Call; }
    location /own  { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call 'body={"a":{"code":3,"message":"<b>"}}'; fanout_format html; }
--- scenario
my $report = fetch_json 'POST /each', body => '{"b":{"code":5,"message":"no \"key\""},"c":{"code":9,"count":1}}';
matches $report->{results}, {
    $::POD{a} => { ok => true,  status => 200, grpc_status => 0, grpc_message => undef },
    $::POD{b} => { ok => false, status => 200, grpc_status => 5, grpc_message => 'no "key"' },
    $::POD{c} => { ok => false, grpc_status => 9 },
};
like fetch('/own')->{body}, qr/grpc-status 3 &#60;b/;
ok nginx->log_lines(qr/failed: grpc-status 5/);



=== a failed call is no 200 to anybody but a gRPC client
--- needs: nginx->built_with('http_auth_request')
--- config
    fanout_format raw;
    location /raw  { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward; }
    location /pass { fanout_each grpc://pods/test.Pod/Call; fanout_format json; fanout_pass_status 404; }
    location /deny { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call 'body={"a":{"code":7}}'; }
    location /down { fanout_task a grpc://$TEST_NGINX_REFUSED/; }
    location /a    { auth_request /deny; fanout_task a http://$TEST_NGINX_BACKEND/; }
    location /b    { auth_request /down; fanout_task a http://$TEST_NGINX_BACKEND/; }
--- scenario
matches start('POST /raw', body => '{"a":{"code":5}}')->head, { status => 404, headers => { 'grpc-status' => 5 } };
matches start('POST /raw', body => '{"a":{"code":14,"head":1}}')->head, { status => 503 };
is fetch('POST /pass', body => '{"c":{"code":5}}')->{status}, 404;
is plain_call('/a', {})->{status}, 403;
is plain_call('/b', {})->{status}, 500;
is backend->stats->{requests}, 0;



=== grpc-timeout is passed on, less the time that has gone
--- config
    location / {
        fanout_task a grpc://$TEST_NGINX_A forward;
        fanout_task b grpc://$TEST_NGINX_B forward after=a;
        fanout_format raw;
    }
--- scenario
matches call(timeout => 20, send => [ { a => { wait => 1 } } ]), { messages => [ { server => 'b', left => sub { $_ > 5 && $_ < 19.3 } } ] };
matches plain_call('/test.Pod/Call', {}, 'grpc-timeout: soon'), { status => 400, body => qr/grpc-timeout/ };



=== and honoured, without counting against the server
--- config
    location / { fanout_task a grpc://$TEST_NGINX_A forward; fanout_format raw; fanout_breaker 1; fanout_timeout 10s; }
--- scenario
my $cancelled = said 'a cancelled';
matches plain_call('/test.Pod/Call', { a => { wait => 600 } }, 'grpc-timeout: 2S'), { status => 200, headers => { 'grpc-status' => 4 } };
wait_until 'the server gives up', sub { said('a cancelled') > $cancelled };
matches plain_call('/test.Pod/Call', {}, 'grpc-timeout: 1n'), { headers => { 'grpc-status' => 4 } };
matches call, { code => 0 };



=== retries and the breaker go by what a status means
--- config
    location / {
        fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward;
        fanout_retries 1 backoff=1ms non_idempotent;
        fanout_breaker 2;
    }
--- scenario
my $result = sub ($code) { fetch_json('POST /', body => qq({"a":{"code":$code}}))->{results}{a} };
matches $result->(5), { grpc_status => 5, attempts => undef } for 1 .. 3;
matches $result->(14), { grpc_status => 14, attempts => 2 };
matches $result->(5), { error => 'unavailable' };



=== a client's stream is read whole, and a server's is passed whole
--- config
    location / { fanout_each grpc://pods; fanout_format raw; }
--- scenario
my @send = ({ map { $_ => { count => 3 } } qw(a b c) }, { n => 2 }, { n => 3 });
matches call(kind => 'stream', send => \@send), { code => 0, messages => [ map { +{ number => $_, got => \@send } } 0 .. 2 ] };



=== a server's stream goes on as it comes, with the status at its end
--- config
    location / { fanout_each grpc://pods; fanout_require 1; fanout_stragglers cancel; fanout_format raw; fanout_buffering off; }
    location /cut { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward; fanout_format raw; fanout_buffering off; fanout_read_timeout 2s; }
--- scenario
my $stream = sub ($orders, @rest) { call kind => 'stream', send => [ { a => $orders, b => { wait => 600 }, c => { code => 14 } } ], @rest };
matches $stream->({ count => 1000 }), { code => 0, messages => [ map { +{ number => $_ } } 0 .. 999 ], trailers => { 'x-last' => 'a' } };
matches $stream->({ count => 2, code => 10, message => 'late' }), { code => 10, details => 'late', messages => [ {}, {} ] };
matches $stream->({ count => 0 }), { code => 0, messages => [] };

my $cancelled = said 'a cancelled';
my $stalls    = { count => 3, at => 2, wait => 600 };
matches $stream->($stalls, take => 2), { code => 1, messages => [ {}, {} ] };
wait_until 'the server hears of it', sub { said('a cancelled') > $cancelled };
matches $stream->($stalls, method => '/cut/X'), { code => 13, messages => [ {}, {} ] }, 'a stream that breaks';

ok !eval { plain_call '/test.Pod/Call', { map { $_ => $stalls } qw(a b c) }, 'grpc-timeout: 2S' } && $@ =~ /closed the connection/,
    'grpc-timeout holds to the end';



=== a response that is not gRPC has the status that a gRPC client would give it
--- streams: 10
--- needs: has_module('Protocol::HTTP2')
--- backend
'/busy'  => reply(503, 'busy'),
'/page'  => reply(200, 'page', 'Content-Type: text/html'),
'/bare'  => [ head(200, 'Content-Type: application/grpc'), raw("\0" x 5) ],
'/fine'  => head(200, 'Content-Type: application/grpc', 'grpc-status: 0'),
--- config
    location /raw/ { fanout_task a grpc://$TEST_NGINX_BACKEND/$http_x_path forward; fanout_format raw; }
    location /     { fanout_map busy,page,bare,fine grpc://$TEST_NGINX_BACKEND/$fanout_item; }
--- scenario
my %code = (busy => 14, page => 2, bare => 2, fine => 0);
matches fetch_json('/')->{results}, { map { $_ => { grpc_status => $code{$_}, ok => $code{$_} ? false : true } } keys %code };
matches call(kind => 'stream', method => '/raw/X', metadata => { 'x-path' => $_ }), { code => $code{$_}, messages => [] }, $_ for keys %code;
matches backend->requests->[0], { method => 'POST', body => "\0" x 5, headers => { te => 'trailers', 'content-type' => 'application/grpc' } };



=== a client with a retry policy does not call again after a reply that is too large, a timeout or a reset
--- streams: 10
--- backend
'/test.Pod/Reset' => reset_stream(2),
'/test.Pod/Calm'  => [ head(200, 'content-type: application/grpc'), raw(::framed('{}')), gate, reset_stream(11) ],
'/test.Pod/Lost'  => hangup
--- config
    fanout_format raw;
    location /test.Pod/Large { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward; fanout_max_body 10; }
    location /test.Pod/Slow  { fanout_task a grpc://$TEST_NGINX_A/test.Pod/Call forward; fanout_timeout 200ms; }
    location /test.Pod/Calm  { fanout_task a grpc://$TEST_NGINX_BACKEND forward; fanout_buffering off; }
    location /               { fanout_task a grpc://$TEST_NGINX_BACKEND forward; }
--- scenario
my $calls = sub ($name) { scalar grep {m{POST /test\.Pod/$name }} split /\n/, nginx->access_log };
my %expected = (Large => [ 8, 1 ], Slow => [ 4, 1 ], Reset => [ 13, 1 ], Lost => [ 14, 4 ]);
for (sort keys %expected) {
    my $code = call(method => "/test.Pod/$_", retries => 3, send => [ { a => { wait => /Slow/ ? 600 : 0 } } ])->{code};
    is_deeply [ $code, $calls->($_) ], $expected{$_}, $_;
}

backend->release;
is call(method => '/test.Pod/Calm', kind => 'stream')->{code}, 8, 'a streamed winner passes the meaning of its reset on';



=== a streamed reply that fails in its trailers is the same when all of it arrives at once
--- streams: 10
--- backend
'*' => [ gate, head(200, 'content-type: application/grpc'), raw(::framed('{}')), trailers('grpc-status: 10') ]
--- config
    location / { fanout_task a grpc://$TEST_NGINX_BACKEND forward; fanout_format raw; fanout_buffering off; }
--- scenario
my $client = start 'POST /test.Pod/Call', body => framed('{}'), headers => ['Content-Type: application/grpc'];
backend->wait_for(in_flight => 1);
kill STOP => nginx->worker;
backend->release;
backend->wait_for(in_flight => 0);
kill CONT => nginx->worker;
matches $client->head, { status => 200, headers => { 'grpc-status' => undef } };
is $client->chunk, framed('{}');
is $client->take_through("\r\n\r\n"), "0\r\ngrpc-status: 10\r\n\r\n";
