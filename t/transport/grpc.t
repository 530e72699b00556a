# gRPC servers that misbehave. peers/grpc.t has real clients and servers.

use lib 't/lib';
use Test::Fanout;

plan skip_all => 'nginx is built without HTTP/2 or SSL' if grep { !nginx->built_with($_) } qw(http_v2 http_ssl);

our $HEAD = head(200, 'content-type: application/grpc');

# The status that a gRPC client gets in the head of its answer.
sub status_of { fetch("POST $_[0]", body => "\0" x 5, headers => ['Content-Type: application/grpc'])->{headers}{'grpc-status'} }

run_blocks;

__DATA__

=== a gRPC client gets 14 only for a call that was not sent, or whose connection was lost
--- streams: 10
--- backend
'/large' => [ $::HEAD, raw('x' x 2000), trailers('grpc-status: 0') ],
'/fine'  => [ $::HEAD, raw("\0" x 5), trailers('grpc-status: 0') ],
'/busy'  => head(200, 'content-type: application/grpc', 'grpc-status: 14'),
'/hang'  => hang,
'/lost'  => [ $::HEAD, hangup ],
map { ("/reset/$_" => reset_stream($_), "/within/$_" => [ $::HEAD, reset_stream($_) ]) } 1, 2, 7, 8, 11, 12
--- config
    fanout_format raw;
    fanout_max_body 1k;
    location /         { fanout_task a grpc://$TEST_NGINX_BACKEND forward; }
    location /whole    { fanout_task a grpc://$TEST_NGINX_BACKEND/hang forward; fanout_timeout 200ms; }
    location /task     { fanout_task a grpc://$TEST_NGINX_BACKEND/hang forward timeout=200ms; }
    location /refused  { fanout_task a grpc://$TEST_NGINX_REFUSED forward; }
    location /stalled  { fanout_task a grpc://$TEST_NGINX_STALLED forward; fanout_connect_timeout 50ms; }
    location /rejected { fanout_task a grpc://$TEST_NGINX_BACKEND/fine forward success_if=false; }
    location /several  { fanout_map busy,large grpc://$TEST_NGINX_BACKEND/$fanout_item forward; }
--- scenario
my %of_reset = (1 => 13, 2 => 13, 7 => 14, 8 => 1, 11 => 8, 12 => 7);
my %expected = (
    large => 8, several => 8, whole => 4, task => 4, rejected => 13, refused => 14, stalled => 14, lost => 14, busy => 14,
    map { ("reset/$_" => $of_reset{$_}, "within/$_" => $of_reset{$_}) } keys %of_reset
);
is ::status_of("/$_"), $expected{$_}, $_ for sort keys %expected;



=== a status in a head that does not end the stream does not count
--- streams: 10
--- needs: nginx->built_with('http_auth_request')
--- backend
my $says = sub ($code, @more) { head(200, 'content-type: application/grpc', "grpc-status: $code", @more) };
'/failed' => [ $says->(0),  raw("\0" x 5), trailers('grpc-status: 13') ],
'/empty'  => [ $says->(0, 'content-length: 0'), delay(0.05), trailers('grpc-status: 13') ],
'/fine'   => [ $says->(13), raw("\0" x 5), trailers('grpc-status: 0') ],
'/none'   => [ $says->(0),  raw("\0" x 5) ],
'/denied' => [ $::HEAD, delay(0.05), trailers('grpc-status: 7') ]
--- config
    location /all   { fanout_map failed,empty,fine,none grpc://$TEST_NGINX_BACKEND/$fanout_item; }
    location /      { fanout_task a grpc://$TEST_NGINX_BACKEND forward; fanout_format raw; }
    location /check { fanout_task a grpc://$TEST_NGINX_BACKEND/denied; fanout_format raw; fanout_buffering off; }
    location /page  { auth_request /check; proxy_pass http://$TEST_NGINX_BACKEND; }
--- scenario
my %code = (failed => 13, empty => 13, fine => 0, none => 2);
matches fetch_json('/all')->{results}, { map { $_ => { grpc_status => $code{$_}, ok => $code{$_} ? false : true } } keys %code };
matches start('POST /failed', body => "\0" x 5, headers => ['Content-Type: application/grpc'])->head,
    { status => 200, headers => { 'grpc-status' => undef } }, 'nor does it reach the client';
is fetch('/page')->{status}, 403, 'auth_request waits for the trailers, also where a winner would be streamed';



=== a server's pushback forbids a retry, or times it
--- streams: 10
--- backend
my $only = sub ($time) { head(200, 'content-type: application/grpc', 'grpc-status: 14', "grpc-retry-pushback-ms: $time") };
'/never' => $only->(-1), '/junk' => $only->('soon'), '/now' => $only->(0), '/later' => $only->(3_600_000),
'/trailers' => [ $::HEAD, trailers('grpc-status: 14', 'grpc-retry-pushback-ms: -1') ]
--- config
    location / {
        fanout_map never,junk,trailers,now,later grpc://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_retries 1 backoff=1ms non_idempotent;
    }
    location /max { fanout_map never,later grpc://$TEST_NGINX_BACKEND/$fanout_item; fanout_retries 1 max=1ms non_idempotent; }
--- request
GET /
--- error_code: 502
--- json
results => { now => { attempts => 2 }, map { $_ => { grpc_status => 14, attempts => undef } } qw(never junk trailers later) }
--- scenario
matches fetch_json('/max')->{results}, { never => { attempts => undef }, later => { attempts => 2 } }, 'as with Retry-After, max= cuts the pause';



=== a server that keeps to the client's deadline is not at fault, but one that gives up on its own is
--- streams: 10
--- backend
my $late = head(200, 'content-type: application/grpc', 'grpc-status: 4');
'/status' => [ delay(0.35), $late ], '/reset' => [ delay(0.35), reset_stream(8) ], '/own' => $late,
'/fine'   => [ $::HEAD, raw("\0" x 5), trailers('grpc-status: 0') ]
--- config
    location / { fanout_task a grpc://$TEST_NGINX_BACKEND forward; fanout_format raw; fanout_breaker 1 time=1h; }
--- scenario
my $call = sub ($path, $timeout) {
    fetch("POST $path", body => "\0" x 5, headers => [ 'Content-Type: application/grpc', "grpc-timeout: $timeout" ]);
};
$call->($_, '600m') for '/status', '/reset';
is ::status_of('/fine'), undef, 'the call has gone through, and its status is in its trailers';
$call->('/own', '1M');
is ::status_of('/fine'), 14;
