# A fan-out among nginx's other features.

use lib 't/lib';
use Test::Fanout;

use IO::Uncompress::Gunzip 'gunzip';

run_blocks;

__DATA__

=== under error_page
--- config
    location /missing { error_page 404 = /fan; return 404; }
    location /kept    { error_page 404 /fan; return 404; }
    location /named   { error_page 502 = @fan; proxy_pass http://$TEST_NGINX_REFUSED; }
    location /large   { error_page 413 = /fan; client_max_body_size 1; }
    location /fan     { fanout_task a http://$TEST_NGINX_BACKEND forward; }
    location @fan     { fanout_task a http://$TEST_NGINX_BACKEND forward; }
--- scenario
my %expected = (
    '/missing' => [ 200, { method => 'GET',  target => '/fan' } ],
    '/kept'    => [ 404, { method => 'GET',  target => '/fan' } ],
    '/large'   => [ 200, { method => 'GET',  body   => '' } ],
    '/named'   => [ 200, { method => 'POST', target => '/named', body => 'payload' } ],
);
for my $path (sort keys %expected) {
    my $response = fetch "POST $path", body => 'payload';
    matches [ $response->{status}, decode_json($response->{body})->{results}{a}{body} ], $expected{$path}, $path;
}



=== error_page does not replace a report, as it does not a proxied answer
--- config
    error_page 502 /oops;
    location /oops { return 200 oops; }
    location /     { fanout_task a http://$TEST_NGINX_REFUSED; }
--- request
GET /
--- error_code: 502
--- json
failed => 1



=== as the error page of a request that nginx could not parse
--- config
    error_page 400 = /fan;
    location /fan { fanout_task a http://$TEST_NGINX_BACKEND forward; }
--- scenario
like client->write($_)->rest, qr/"succeeded":\s*1/ for "nonsense\r\n\r\n", "GET / HTTP/1.1\r\n\r\n";



=== under auth_request, which leaves the body for the location that it guards
--- needs: nginx->built_with('http_auth_request')
--- backend
'/check/yes' => reply(200, 'granted'), '/check/no' => reply(403)
--- config
    location = /auth { internal; fanout_task check http://$TEST_NGINX_BACKEND/check/$http_x_allow; }
    location /proxy  { auth_request /auth; proxy_pass http://$TEST_NGINX_BACKEND; }
    location /fan    { auth_request /auth; fanout_task a http://$TEST_NGINX_BACKEND forward; }
--- scenario
my $client = client;
my @allowed = (headers => ['X-Allow: yes'], body => 'payload');
is $client->request('POST /proxy', @allowed)->json->{body}, 'payload';
matches $client->request('POST /fan', @allowed)->json, { results => exactly({ a => { body => { body => 'payload' } } }) };
is fetch('/proxy', headers => ['X-Allow: no'])->{status}, 500, 'a 502 from the subrequest is an error to auth_request';
is backend->requests('/proxy')->@*, 1;



=== a client leaves during auth_request
--- needs: nginx->built_with('http_auth_request')
--- backend
'/check' => hang
--- config
    location = /auth { internal; fanout_task check http://$TEST_NGINX_BACKEND/check; }
    location /       { auth_request /auth; proxy_pass http://$TEST_NGINX_BACKEND; }
--- scenario
my ($client, $http2) = (start('/'), http2_client);
my $stream = $http2->request('/');
backend->wait_for(in_flight => 2);
$client->reset;
$http2->cancel($stream);
backend->wait_for(open => 0);



=== under mirror: the client is answered while the copies are still running
--- fleet: 3
--- backend
'/copy' => [ gate, reply ]
--- config
    location = /mirror { internal; fanout_each http://fleet/copy; fanout_concurrency 2; }
    location /proxy    { mirror /mirror; proxy_pass http://$TEST_NGINX_BACKEND; }
    location /fan      { mirror /mirror; mirror /mirror; fanout_task a http://$TEST_NGINX_BACKEND forward; }
    location /bodiless { mirror /mirror; mirror_request_body off; proxy_pass http://$TEST_NGINX_BACKEND; }
--- scenario
my $body = 'x' x 50_000;
my ($proxied, $fanned) = map { start "POST $_", body => $body } qw(/proxy /fan);
ok $proxied->json->{body} eq $body;
ok $fanned->json->{results}{a}{body}{body} eq $body;
backend->wait_for(in_flight => 6);
$fanned->leave;
backend->release;
backend->wait_for(requests => 11);
matches backend->requests('/copy'), [ ({ method => 'POST', body => $body }) x 9 ];

is $proxied->request('POST /bodiless', body => 'payload')->json->{body}, 'payload', 'the connection goes on';
backend->wait_for(requests => 15);
matches [ backend->requests('/copy')->@[ 9 .. 11 ] ], [ ({ body => '' }) x 3 ];



=== two fan-outs included by SSI run side by side and keep their places
--- user_files
>>> page.html
[<!--# include virtual="/fan/first" -->,<!--# include virtual="/fan/second" -->]
--- backend
'/fan/first' => [ gather(2), delay(0.02), reply(200, 'first') ], '/fan/second' => [ gather(2), reply(200, 'second') ]
--- config
    location /     { ssi on; ssi_types *; }
    location /fan/ { fanout_task a http://$TEST_NGINX_BACKEND; }
--- request
GET /page.html
--- scenario
matches decode_json(answer), [ map { { results => { a => { body => $_ } } } } qw(first second) ];



=== behind gzip, with add_header
--- fleet: 20
--- config
    location / { fanout_each http://fleet; gzip on; gzip_types application/json; add_header X-Added yes; }
--- scenario
my $response = fetch '/', headers => ['Accept-Encoding: gzip'];
matches $response->{headers}, { 'content-encoding' => 'gzip', 'x-added' => 'yes' };
gunzip \$response->{body}, \my $report;
is decode_json($report)->{succeeded}, 20;



=== large bodies, which are sent from where they lie, pass through every filter whole
--- user_files
>>> page.html
[<!--# include virtual="/json?a,b" -->,<!--# include virtual="/json?c" -->]
--- backend
'*' => sub ($request) { reply_json('["' . substr($request->{path}, 1) x 100_000 . qq{"]\n}) }
--- http_config
    charset_map one two { 61 62; }
--- config
    gzip on;
    gzip_types *;
    location /        { ssi on; ssi_types *; }
    location /json    { fanout_map $args http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format bodies; }
    location /ndjson  { fanout_map $args http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format ndjson; fanout_concurrency 1; }
    location /recoded {
        fanout_task a http://$TEST_NGINX_BACKEND/a;
        fanout_format raw;
        source_charset one;
        charset two;
        charset_types *;
    }
--- scenario
sub shrink { $_[0] =~ s/"(a+|b+|c+)"\]/'"' . substr($1, 0, 1) . length($1) . '"]'/ger }
my $expected = qq<{"a":["a100000"],"b":["b100000"]}\n>;

is shrink(fetch('/json?a,b')->{body}), $expected;
gunzip \fetch('/json?a,b', headers => ['Accept-Encoding: gzip'])->{body}, \my $unpacked;
is shrink($unpacked), $expected, 'gzip';
is shrink(fetch('/page.html')->{body}), qq<[$expected,{"c":["c100000"]}\n]\n>, 'SSI';
is shrink(fetch('/recoded')->{body}), qq{["b100000"]\n}, 'a filter that rewrites bytes';
like shrink(fetch('/ndjson?a,b')->{body}), qr/\A.*"body":\["a100000"\]}\n.*"body":\["b100000"\]}\n\{"done":true/;

my $client = http2_client(window => 100);
my $stream = $client->request('/json?a,b');
$client->head($stream);
is shrink($client->widen($stream)->response($stream)->{body}), $expected, 'HTTP/2';



=== HEAD runs the tasks and sends no body
--- config
    location /each { fanout_each http://$TEST_NGINX_BACKEND; }
    location /task { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /bad  { fanout_task a http://$TEST_NGINX_REFUSED; }
--- scenario
my $client = client;
is_deeply [ map { $client->request("HEAD $_")->response->{status} } qw(/each /task /bad) ], [ 200, 200, 502 ];
is $client->request('/task')->json->{succeeded}, 1, 'nothing stray precedes the next answer';
matches backend->requests, [ map { { method => $_ } } qw(HEAD GET GET) ];



=== HTTP/1.0, with no Host
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; }
--- raw_request eval
"GET / HTTP/1.0\r\n\r\n"
--- json
succeeded => 1



=== after try_files, and after limit_req has delayed the request
--- http_config
    limit_req_zone $server_port zone=all:1m rate=20r/s;
--- config
    location /    { limit_req zone=all burst=10; try_files /absent @fan; }
    location @fan { fanout_each http://$TEST_NGINX_BACKEND; }
--- scenario
is $_->json->{succeeded}, 1 for map { start "POST /$_", body => 'payload' } 1 .. 3;
matches backend->requests, [ ({ body => 'payload' }) x 3 ];



=== as an error page, a body that nginx read only in part is not forwarded as if whole
--- config
    location /unbuffered { proxy_pass http://$TEST_NGINX_REFUSED; proxy_request_buffering off; error_page 502 = @fan; }
    location /large      { proxy_pass http://$TEST_NGINX_REFUSED; client_max_body_size 1k; error_page 413 = @fan; }
    location @fan        { fanout_each http://$TEST_NGINX_BACKEND; }
--- scenario
start('PUT /unbuffered', headers => ['Content-Length: 8'])->write('half')->response;
start('PUT /large', headers => ['Transfer-Encoding: chunked'])->write("4\r\nhalf\r\n800\r\nx")->response;
is_deeply [ map { $_->{path} } grep { $_->{body} eq 'half' } backend->requests->@* ], [];



=== beside a cache, whose helper processes also start the module
--- http_config
    proxy_cache_path $TEST_NGINX_SANDBOX/cache keys_zone=cache:1m;
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
is fetch('/')->{status}, 200;
nginx->wait_for_exit(nginx->reload);
is fetch('/')->{status}, 200;



=== a location that ends in a slash redirects to it, as with proxy_pass
--- config
    location /all/ { fanout_each http://$TEST_NGINX_BACKEND; }
--- request
GET /all
--- error_code: 301



=== under timer_resolution and accept_mutex, a fan-out waits for no tick
--- workers: 2
--- main_config
    timer_resolution 1h;
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
nginx->reload(sub { s/accept_mutex off/accept_mutex on/ or die 'no accept_mutex' });
is fetch('/', headers => ['Connection: close'])->{status}, 200 for 1 .. 5;
