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



=== a repeated purge keeps the client's Host, unless the operator sets one
--- fleet: 1
--- config
    location /each    { fanout_each http://fleet; }
    location /forward { fanout_task a http://fleet forward; }
    location /same    { fanout_each http://fleet/page method=PURGE; }
    location /other   { fanout_task a http://fleet forward method=DELETE; }
    location /set     { fanout_each http://fleet; fanout_set_header Host own.example; }
    location /empty   { fanout_each http://fleet; fanout_set_header Host ""; }
--- scenario
my $host = sub ($request) { fetch $request, headers => ['Host: Shop.example:81']; backend->requests->[-1]{headers}{host} };
is $host->($_), 'Shop.example:81', $_ for 'PURGE /same', map { ("$_ /each", "$_ /forward") } qw(PURGE BAN REFRESH SOFTPURGE PURGEKEYS);
is $host->($_), 'fleet', $_ for 'GET /each', 'DELETE /each', 'BANG /each', 'POST /same', 'PURGE /other', 'PURGE /empty';
is $host->('PURGE /set'), 'own.example';

if (nginx->built_with('http_v2')) {
    my $client = http2_client;
    $client->response($client->request('PURGE /each'));
    is backend->requests->[-1]{headers}{host}, 'localhost', 'over HTTP/2 it is the authority';
}



=== a body of the task's own has none of the headers that describe the client's
--- config
    location /own  { fanout_task a http://$TEST_NGINX_BACKEND forward 'body={"new":1}'; }
    location /same { fanout_task a http://$TEST_NGINX_BACKEND forward body=$request_body; }
--- scenario
my @names = qw(content-md5 content-digest repr-digest digest content-range content-language content-disposition x-amz-content-sha256);
fetch "PUT $_", headers => [ 'X-Kept: 1', map {"$_: old"} @names ], body => 'old' for '/own', '/same';
matches backend->requests, [
    { body => '{"new":1}', headers => { 'x-kept' => 1, map { $_ => undef } @names } },
    { body => 'old',       headers => { 'x-kept' => 1, map { $_ => 'old' } @names } },
];



=== HEAD is sent as GET where the body is read or joined
--- backend
'/scrape' => reply(200, "a 1\n"), '*' => reply_json({ id => 7, tags => ['a'] })
--- config
    location /jq      { fanout_each http://$TEST_NGINX_BACKEND/; fanout_format jq '[.[].tags[]]'; }
    location /judged  { fanout_each http://$TEST_NGINX_BACKEND/; fanout_success_if .id; fanout_format raw; }
    location /agree   { fanout_each http://$TEST_NGINX_BACKEND/; fanout_agree .id; }
    location /merge   { fanout_each http://$TEST_NGINX_BACKEND/; fanout_format merge; }
    location /bodies  { fanout_task a http://$TEST_NGINX_BACKEND/ method=$request_method; fanout_format bodies; }
    location /scrape  { fanout_each http://$TEST_NGINX_BACKEND; fanout_format prometheus; }
    location /chain   {
        fanout_task a http://$TEST_NGINX_BACKEND/ forward;
        fanout_set  $id a /id;
        fanout_task b http://$TEST_NGINX_BACKEND/$id after=a;
        fanout_format raw;
    }
    location /raw     { fanout_each http://$TEST_NGINX_BACKEND/; fanout_format raw; }
    location /written { fanout_task a http://$TEST_NGINX_BACKEND/ method=HEAD; fanout_format bodies; }
--- scenario
my $client = client;
for (qw(/jq /judged /merge /bodies /scrape /chain)) {
    my $length = length $client->request($_)->response->{body};
    matches $client->request("HEAD $_")->response, { status => 200, headers => { 'content-length' => $length } }, $_;
}
is $client->request('HEAD /agree')->response->{status}, 200;
is_deeply [ grep { $_->{method} ne 'GET' } backend->requests->@* ], [];

$client->request("HEAD $_")->response for '/raw', '/written';
matches [ backend->requests->@[ -2, -1 ] ], [ ({ method => 'HEAD' }) x 2 ], 'and nowhere else';
