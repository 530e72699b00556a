# The method and headers of a task: fresh, forwarded, and set by the operator.

use lib 't/lib';
use Test::Fanout;

sub sent { fetch(@_); backend->requests->[-1] }

run_blocks;

__DATA__

=== fanout_task is a fresh GET
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/path; }
--- more_headers
Authorization: Bearer secret
Cookie: session=secret
--- request
POST /?query
secret
--- received
{ method => 'GET', target => '/path', body => '', head => qr{^GET /path HTTP/1\.1\r\n},
  headers => exactly({ host => '$TEST_NGINX_BACKEND', 'fanout-depth' => 1 }) }



=== method=, body= and header=, with variables
--- config
    location /json { fanout_task a http://$TEST_NGINX_BACKEND method=$arg_method 'body={"id":"$arg_id"}'; }
    location /form {
        fanout_task a http://$TEST_NGINX_BACKEND method=POST body=a=1 "header=content-type: text/plain"
            "header=X-Id: id-$arg_id" header=X-Tight:1 "header=X-Twice: 1" "header=X-Twice: 2";
    }
    location /bare { fanout_task a http://$TEST_NGINX_BACKEND method=POST; }
--- scenario
matches sent('/json?method=PURGE&id=7'),
    { method => 'PURGE', body => '{"id":"7"}', headers => { 'content-type' => 'application/json', 'content-length' => 10 } };
matches sent('/form?id=7'),
    { body => 'a=1', headers => { 'content-type' => 'text/plain', 'x-id' => 'id-7', 'x-tight' => 1, 'x-twice' => "1\n2" } };
matches sent('/bare'), { method => 'POST', headers => { 'content-length' => 0, 'content-type' => undef } },
    'a POST with no body says so, or servers answer 411';



=== forward repeats the method, the body and the end-to-end headers
--- config
    location /task { fanout_task a http://$TEST_NGINX_BACKEND forward; }
    location /each { fanout_each http://$TEST_NGINX_BACKEND; }
--- scenario
my @headers = (
    'Authorization: Bearer t', 'Content-Type: text/plain', 'X-Twice: 1', 'X-Twice: 2', "X-Bytes: caf\xe9", 'If-Match: "v1"',
    'Connection: keep-alive, X-Hop', 'X-Hop: 1', 'Keep-Alive: 5', 'TE: trailers', 'Upgrade: h2c', 'Trailer: X-Sum',
    'Proxy-Authorization: Basic x', 'Proxy-Connection: keep-alive', 'Accept-Encoding: gzip', 'Range: bytes=0-1',
    'X_Underscore: dropped by nginx',
);
for my $path (qw(/task /each)) {
    matches sent("POST $path?q=1", headers => \@headers, body => 'hello'), {
        method => 'POST', target => "$path?q=1", body => 'hello',
        headers => exactly({
            host => '$TEST_NGINX_BACKEND', 'content-length' => 5, 'fanout-depth' => 1, authorization => 'Bearer t',
            'content-type' => 'text/plain', 'x-twice' => "1\n2", 'x-bytes' => "caf\xe9", 'if-match' => '"v1"',
        }),
    }, $path;
}
matches sent('POST /task', body => 'untyped'), { headers => { 'content-type' => undef } }, 'no type is invented';



=== forward drops a GET's conditions, which would turn a report into 304s
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; }
--- more_headers
If-None-Match: "v1"
If-Modified-Since: Wed, 21 Oct 2015 07:28:00 GMT
If-Range: "v1"
Range: bytes=0-1
Accept: text/html
--- request
GET /
--- received
{ headers => exactly({ host => '$TEST_NGINX_BACKEND', 'fanout-depth' => 1, accept => 'text/html' }) }



=== the client's conditions do not apply to the report
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch('PUT /', headers => [$_], body => 'x')->{status}, 200, $_
    for 'If-Match: "v1"', 'If-None-Match: *', 'If-Unmodified-Since: Wed, 21 Oct 2015 07:28:00 GMT';



=== fanout_each with method= forwards nothing, unless told to
--- config
    location /fresh { fanout_each http://$TEST_NGINX_BACKEND method=PURGE; }
    location /both  { fanout_each http://$TEST_NGINX_BACKEND method=PUT forward; }
    location /body  { fanout_each http://$TEST_NGINX_BACKEND body=replaced; }
--- scenario
my @request = (headers => ['X-Client: 1'], body => 'hello');
matches sent('POST /fresh', @request), { method => 'PURGE', body => '',      headers => { 'x-client' => undef } };
matches sent('POST /both',  @request), { method => 'PUT',   body => 'hello', headers => { 'x-client' => 1 } };
matches sent('POST /body',  @request), { method => 'POST',  body => 'replaced', headers => { 'content-length' => 8 } };



=== header= beats fanout_set_header, which beats forward; an empty value removes
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND forward "header=x-a: task" "header=X-Gone-By-Task:"
            "header=X-Back: task" "header=X-Gone-By-Variable: $arg_absent";
        fanout_set_header X-A setting;
        fanout_set_header x-b setting;
        fanout_set_header X-Gone "";
        fanout_set_header X-Back "";
        fanout_set_header X-Gone-By-Task setting;
        fanout_set_header Host $host;
    }
--- more_headers
X-A: client
X-B: client
X-B: client again
X-C: client
X-Gone: client
X-Gone-By-Task: client
X-Gone-By-Variable: client
--- request
GET /
--- received
{ headers => exactly({
    'x-a' => 'task', 'x-b' => 'setting', 'x-c' => 'client', 'x-back' => 'task', host => 'localhost', 'fanout-depth' => 1,
}) }



=== a client's Connection header cannot remove what the operator set
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; fanout_set_header X-Real-IP $remote_addr; }
--- scenario
matches sent('/', headers => ['Connection: X-Real-IP, Fanout-Depth, Host']),
    { headers => { 'x-real-ip' => '127.0.0.1', 'fanout-depth' => 1, host => '$TEST_NGINX_BACKEND' } };



=== Host is the target's host, as proxy_pass sends it
--- fleet: 1
--- config
    location /upstream  { fanout_each http://fleet; }
    location /localhost { fanout_task a http://localhost:$TEST_NGINX_BACKEND_PORT; }
    location /unix      { fanout_task a http://$TEST_NGINX_BACKEND_UNIX:/; }
--- request eval
[ 'GET /upstream', 'GET /localhost', 'GET /unix' ]
--- received
map { { headers => { host => $_ } } } 'fleet', 'localhost:$TEST_NGINX_BACKEND_PORT', 'localhost'



=== the cookies of an HTTP/2 client arrive as one header
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; }
--- scenario
my $client = http2_client;
is $client->response($client->request('/', headers => [ 'Cookie: a=1', 'Cookie: b=2' ]))->{status}, 200;
matches backend->requests, [ { head => qr{^GET / HTTP/1\.1}, headers => { cookie => 'a=1; b=2' } } ];
