# fanout_format raw: one server's response, as it came.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== the status, end-to-end headers and bytes pass, and hop-by-hop headers do not
--- backend
'*' => raw(join "\r\n",
    'HTTP/1.1 201 Created', 'Content-Type: image/png', 'ETag: "v1"', 'Location: http://example.test/7',
    'Set-Cookie: a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT', 'Set-Cookie: b=2', 'Cache-Control: max-age=60',
    'Connection: X-Hop', 'X-Hop: 1', 'Keep-Alive: timeout=5', 'Transfer-Encoding: chunked',
    '', '100', join('', map {chr} 0 .. 255), '0', '', '')
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_format raw; }
--- scenario
matches fetch('/'), {
    status  => 201,
    body    => join('', map {chr} 0 .. 255),
    headers => {
        'content-type'  => 'image/png',
        'etag'          => '"v1"',
        'location'      => 'http://example.test/7',
        'set-cookie'    => "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT\nb=2",
        'cache-control' => 'max-age=60',
        'x-hop'         => undef,
        'keep-alive'    => undef,
    },
};



=== the first success in time wins, not the first declared
--- backend
'/slow' => [ gather(2), gate, reply(200, 'slow') ],
'/fast' => [ gather(2), reply(200, 'fast') ]
--- config
    location / { fanout_map slow,fast,next http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 2; fanout_format raw; }
--- scenario
my $client = start('/');
backend->wait_for(requests => 3);
backend->release;
matches $client->response, { status => 200, body => 'fast' };



=== with no success the last response passes, and with none at all the report
--- backend
'/busy' => reply(503, 'busy'),
'/gone' => reply(404, 'gone', 'X-Why: deleted'),
'/cut'  => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf"), hangup ],
'/hang' => hang
--- config
    fanout_require 1;
    fanout_stragglers cancel;
    fanout_concurrency 1;
    fanout_format raw;
    location /     { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /late { fanout_task hang http://$TEST_NGINX_BACKEND/hang; fanout_timeout 100ms; }
--- scenario
matches fetch('/?do=busy,gone,cut'), { status => 404, body => 'gone', headers => { 'x-why' => 'deleted' } };

my ($cut, $late) = (fetch('/?do=cut'), fetch('/late'));
matches [ $cut, $late ], [ { status => 502 }, { status => 504 } ];
is_deeply outcomes($cut->{body}),  { cut  => 'protocol' };
is_deeply outcomes($late->{body}), { hang => 'timeout' };



=== ranges and conditions are the server's to answer, once
--- backend
'/range' => reply(206, 'bcd', 'Content-Range: bytes 1-3/26'),
'/same'  => raw(qq(HTTP/1.1 304 Not Modified\r\nETag: "v1"\r\n\r\n))
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_success 2xx 304; fanout_format raw; }
--- scenario
matches fetch('/range', headers => ['Range: bytes=1-3']),
    { status => 206, body => 'bcd', headers => { 'content-range' => 'bytes 1-3/26' } };
matches fetch('/same', headers => ['If-None-Match: "v1"']), { status => 304, headers => { etag => '"v1"' } };
matches backend->requests, [ { headers => { range => 'bytes=1-3' } }, { headers => { 'if-none-match' => '"v1"' } } ];



=== HEAD keeps the server's length, and bodiless answers leave the connection usable
--- backend
'/file'    => reply(200, 'x' x 500),
'/empty'   => reply(200),
'/nothing' => raw("HTTP/1.1 204 No Content\r\n\r\n")
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_format raw; }
--- scenario
my $client = client;
matches $client->request('HEAD /file')->response, { status => 200, headers => { 'content-length' => 500 } };
matches $client->request('/empty')->response,     { status => 200, body => '' };
matches $client->request('/file')->response,      { status => 200, body => 'x' x 500 };
matches $client->request('/nothing')->response,   { status => 204 };
matches $client->request('/empty')->response,     { status => 200 };



=== a decoded body loses its Content-Encoding, and another encoding keeps it
--- backend
'/gzip' => reply(200, gzipped('plain text'), 'Content-Encoding: gzip'),
'/br'   => reply(200, "\x8b\x00", 'Content-Encoding: br')
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND; fanout_format raw; }
--- scenario
matches fetch('/gzip'), { body => 'plain text', headers => { 'content-encoding' => undef } };
matches fetch('/br'),   { body => "\x8b\x00",   headers => { 'content-encoding' => 'br' } };



=== as with proxy_pass, no header is doubled and nginx's filters see the type
--- backend
'*' => reply(200, 'x' x 500, 'Content-Type: text/css; charset=utf-8', 'Server: origin',
    'Date: Mon, 01 Jan 2001 00:00:00 GMT', 'Last-Modified: Mon, 01 Jan 2001 00:00:00 GMT')
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_format raw; gzip on; gzip_types text/css; }
--- scenario
my $headers = fetch('/', headers => ['Accept-Encoding: gzip'])->{headers};
matches $headers, { 'content-encoding' => 'gzip', 'content-type' => 'text/css; charset=utf-8', 'content-length' => undef };
is_deeply [ grep { $headers->{$_} =~ /\n/ } keys %$headers ], [];



=== no length is made up for a 304, or for HEAD
--- backend
'/same'    => raw("HTTP/1.1 304 Not Modified\r\n\r\n"),
'/unsized' => raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND forward; fanout_format raw; }
--- scenario
matches fetch('/same'),         { status => 304, headers => { 'content-length' => undef } };
matches fetch('HEAD /unsized'), { status => 200, headers => { 'content-length' => undef } };



=== expires replaces the server's cache headers
--- backend
'*' => reply(200, 'text', 'Cache-Control: max-age=3600', 'Expires: Wed, 21 Oct 2099 07:28:00 GMT')
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_format raw; expires 5m; }
--- scenario
matches fetch('/')->{headers}, { 'cache-control' => 'max-age=300', expires => sub { !/2099/ } };



=== a task that another waits for is never the answer, under any policy
--- backend
'/token' => reply_json({ token => 'SECRET' }, 200, 'Set-Cookie: SECRET'),
'/call'  => reply(200, 'call'),
'/busy'  => reply(503, 'busy'),
'/cut'   => hangup
--- config eval
CORE::join '', map { <<"END" } [ all => '' ], [ race => 'fanout_require 1; fanout_stragglers cancel;' ], [ detach => 'fanout_require 1; fanout_stragglers detach;' ];
    location /$_->[0] {
        fanout_task token http://\$TEST_NGINX_BACKEND/\$arg_token;
        fanout_task call  http://\$TEST_NGINX_BACKEND/\$arg_call after=token;
        fanout_format raw;
        fanout_report_headers etag;
        $_->[1]
    }
END
--- scenario
for my $path (qw(/all /race /detach)) {
    matches fetch("$path?token=token&call=call"), { status => 200, body => 'call' }, $path;
    matches fetch("$path?token=token&call=busy"), { status => 503, body => 'busy' };
    matches fetch("$path?token=token&call=cut"),  { status => 502, body => sub { /"results"/ && !/SECRET/ } };
    matches fetch("$path?token=busy&call=call"),  { status => 502, body => qr/"dependency"/ };
}



=== nor is its success a 200 when the task after it is optional, or left out
--- backend
'/cut' => hangup,
'*'    => sub ($request) { reply(200, $request->{path}) }
--- config
    location / {
        fanout_task token http://$TEST_NGINX_BACKEND/token;
        fanout_task call  http://$TEST_NGINX_BACKEND/$arg_call after=token optional if=$arg_call;
        fanout_stragglers cancel;
        fanout_format raw;
    }
--- scenario
matches fetch('/?call=call'), { status => 200, body => '/call' };
matches fetch($_), { status => 502, body => qr/"results"/ }, $_ for '/?call=cut', '/';



=== an optional task answers only where there is no required one
--- backend
'/shadow' => reply(200, 'shadow'),
'/real'   => [ gate, reply(200, 'real') ],
'/gone'   => reply(404, 'gone'),
'/cut'    => hangup
--- config
    location / {
        fanout_task shadow http://$TEST_NGINX_BACKEND/shadow optional;
        fanout_task real   http://$TEST_NGINX_BACKEND/$arg_real if=$arg_real;
        fanout_concurrency 1;
        fanout_format raw;
    }
--- scenario
backend->release('');
matches fetch('/?real=real'), { status => 200, body => 'real' };
matches fetch('/?real=gone'), { status => 404, body => 'gone' };
matches fetch('/?real=cut'),  { status => 502, body => qr/"results"/ };
matches fetch('/'),           { status => 200, body => 'shadow' };



=== a server's Cache-Control holds, unless its response stands in for a better one
--- backend
'/good' => reply(200, '', 'Cache-Control: max-age=5'),
'/gone' => reply(404, '', 'Cache-Control: max-age=5'),
'/cut'  => hangup
--- config
    fanout_format raw;
    location /all { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /one { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; }
--- scenario
is fetch($_)->{headers}{'cache-control'}, 'max-age=5', $_ for '/all?do=gone', '/one?do=cut,good';
is fetch($_)->{headers}{'cache-control'}, 'no-store',  $_ for '/all?do=cut,good', '/one?do=cut,gone';



=== an unmet requirement is never a success: a failed task's own response passes, or else it is a 502
--- fleet: 3
--- backend
'/stored' => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? reply(200, 'stored') : reply(507, 'full') },
'/cut'    => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? reply(200, 'stored') : hangup },
'/hang'   => sub ($request) { $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? reply(200, 'stored') : hang }
--- config
    fanout_format raw;
    fanout_require majority;
    location /wait     { fanout_each http://fleet/$arg_do; fanout_timeout 1s; }
    location /cancel   { fanout_each http://fleet/$arg_do; fanout_stragglers cancel; fanout_concurrency 1; }
    location /detach   { fanout_each http://fleet/$arg_do; fanout_stragglers detach; fanout_concurrency 1; }
    location /streamed { fanout_each http://fleet/$arg_do; fanout_buffering off; }
--- scenario
for (qw(wait cancel detach streamed)) {
    matches fetch("PUT /$_?do=stored", body => 'x'), { status => 507, body => 'full', headers => { 'cache-control' => 'no-store' } }, $_;
    matches fetch("PUT /$_?do=cut", body => 'x'), { status => 502, body => qr/"succeeded":1,/ }, $_;
}
is fetch('PUT /wait?do=hang', body => 'x')->{status}, 504;



=== one denial in two keeps a client out of auth_request
--- needs: nginx->built_with('http_auth_request')
--- backend
'/no' => reply(403), '/cut' => hangup
--- config
    location = /auth { internal; fanout_map yes,$http_x_second http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format raw; }
    location /       { auth_request /auth; proxy_pass http://$TEST_NGINX_BACKEND; }
--- scenario
my %status = (also => 200, no => 403, cut => 500);
is fetch('/page', headers => ["X-Second: $_"])->{status}, $status{$_}, $_ for sort keys %status;
is backend->requests('/page')->@*, 1;



=== a 200 that is no success is a 502 with its body
--- backend
'/gone' => reply(404, 'gone'),
'*'     => reply_json('{"error":"quota"}', 200, 'ETag: "1"', 'Cache-Control: max-age=60')
--- config
    fanout_format raw;
    fanout_success_if '.error == null';
    fanout_concurrency 1;
    location /all   { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /race  { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; fanout_stragglers cancel; }
    location /none  { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 0; }
    location /other { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_success 201; }
    location /pass  { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_pass_status 200; fanout_format json; }
    location /page  { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_intercept_errors on; error_page 502 /sorry; }
    location /sorry { return 200 sorry; }
--- scenario
my $headers = { 'content-type' => 'application/json', 'cache-control' => 'no-store', etag => undef };
for my $path (qw(all race none other pass)) {
    matches fetch("/$path?do=$_"), { status => 502, body => '{"error":"quota"}', headers => $headers }, "$path $_" for 'a', 'a,b';
}
matches fetch("/race?do=$_"), { status => 404, body => 'gone' }, "a status that tells comes first: $_" for 'gone,a', 'a,gone';
matches fetch('/page?do=a'), { status => 502, body => 'sorry' };



=== a 304 wins a race if the request has a condition, and only then
--- fleet: 2
--- backend
'*' => raw(qq(HTTP/1.1 304 Not Modified\r\nETag: "v1"\r\nCache-Control: max-age=60\r\n\r\n))
--- config
    location / {
        fanout_each http://fleet;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_format raw;
        add_header X-Succeeded $fanout_succeeded always;
    }
--- scenario
for ('If-None-Match: "v1"', 'If-Modified-Since: Mon, 01 Jan 2001 00:00:00 GMT') {
    matches fetch('/', headers => [$_]), { status => 304, headers => { 'cache-control' => 'max-age=60', 'x-succeeded' => 1 } }, $_;
}
is nginx->log_lines(qr/failed: status 304/), 0;
matches fetch('/'), { headers => { 'cache-control' => 'no-store', 'x-succeeded' => 0 } };



=== a task whose body is read, or is not the answer, gets no condition and no range of the client's
--- config
    location / {
        fanout_task first  http://$TEST_NGINX_BACKEND/first  forward;
        fanout_task judged http://$TEST_NGINX_BACKEND/judged forward after=first success_if=.method;
        fanout_task plain  http://$TEST_NGINX_BACKEND/plain  forward after=first;
        fanout_concurrency 1;
        fanout_format raw;
    }
--- request
GET /
--- more_headers
If-None-Match: "v1"
Range: bytes=0-1
--- received
({ headers => { 'if-none-match' => undef, range => undef } }) x 2, { headers => { 'if-none-match' => '"v1"', range => 'bytes=0-1' } }
