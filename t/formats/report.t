# The json report: its shape, its status, and how bodies and headers appear in it.

use lib 't/lib';
use Test::Fanout;

our $NUMBERS = '{"z":9007199254740993,"y":123456789012345678901,"x":1.10,"w":[],"v":{},"u":1e400,"t":-0}';

sub result { fetch_json(shift)->{results}{a} }

run_blocks;

__DATA__

=== all succeed
--- backend
'/user' => reply_json({ id => 7 }), '/text' => reply(201, 'plain')
--- config
    location / {
        fanout_task user http://$TEST_NGINX_BACKEND/user;
        fanout_task text http://$TEST_NGINX_BACKEND/text;
    }
--- request
GET /
--- response_headers
Content-Type: application/json
!Cache-Control
--- scenario
my %times = (start_ms => qr/^\d+$/, time_ms => qr/^\d+$/);
matches decode_json(answer), exactly({
    results => exactly({
        user => exactly({ ok => true, status => 200, %times, body => exactly({ id => 7 }) }),
        text => exactly({ ok => true, status => 201, %times, body => 'plain' }),
    }),
    succeeded => 2, failed => 0, unfinished => 0,
});
is_deeply report_keys(answer), [qw(user text)];



=== times count from the start of the fan-out
--- backend
'/slow' => [ delay(0.05), reply ]
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/slow;
        fanout_task b http://$TEST_NGINX_BACKEND/;
        fanout_concurrency 1;
    }
--- request
GET /
--- json
results => { a => { time_ms => sub { $_ >= 45 } }, b => { start_ms => sub { $_ >= 45 } } }



=== fanout_success, and redirects that are reported but not followed
--- backend
'*' => sub ($request) { reply($request->{path} =~ /(\d+)/, '', 'Location: /elsewhere') }
--- config
    location /default { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /mixed   { fanout_task a http://$TEST_NGINX_BACKEND; fanout_success 3xx 404; }
--- scenario
my %ok = (
    '/default/200' => 1, '/default/299' => 1, '/default/302' => 0, '/default/404' => 0,
    '/mixed/200'   => 0, '/mixed/302'   => 1, '/mixed/404'   => 1, '/mixed/403'   => 0,
);
for my $path (sort keys %ok) {
    my $response = fetch $path;
    matches [ $response->{status}, decode_json($response->{body})->{results}{a} ],
        [ $ok{$path} ? 200 : 502, { ok => $ok{$path} ? true : false, status => $path =~ s/\D//gr, error => undef } ],
        $path;
}
is backend->stats->{requests}, 8;



=== JSON is embedded untouched
--- backend
'/numbers' => reply_json($::NUMBERS),
'/suffix'  => reply(200, '[1]', 'Content-Type: application/problem+json'),
'/case'    => reply(200, '[1]', 'content-type: Application/JSON ; charset=UTF-8'),
'/bom'     => reply_json("\xef\xbb\xbf[1]"),
'/spaced'  => reply_json(" \r\n[\n\t1\n]\n"),
'/null'    => reply_json('null'),
'/string'  => reply_json('"text"')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
like fetch('/numbers')->{body}, qr/"body":\s*\Q$::NUMBERS/, 'digits, shapes and key order';
matches result($_), { body => [1] }, $_ for qw(/suffix /case /bom /spaced);
like fetch('/null')->{body}, qr/"body":\s*null/;
is result('/string')->{body}, 'text';



=== line breaks stay in a body of any size, and become spaces in ndjson
--- backend
'*' => sub ($request) { reply_json("[\r\n" . "\t1,\n" x substr($request->{path}, 1) . "0]\n") }
--- config
    location /       { fanout_task a http://$TEST_NGINX_BACKEND/$arg_n; }
    location /ndjson { fanout_task a http://$TEST_NGINX_BACKEND/$arg_n; fanout_format ndjson; }
--- scenario
for my $lines (1, 2000, 200_000) {
    my $body = "[\r\n" . "\t1,\n" x $lines . '0]';
    ok index(fetch("/?n=$lines")->{body}, qq("body":$body})) > 0, "json, $lines lines";
    ok index(fetch("/ndjson?n=$lines")->{body}, qq("body":$body}) =~ tr/\r\n/ /r) > 0, "ndjson, $lines lines";
}



=== an HTTP/2 client gets head and body in one packet, and the head alone if it has no room for more
--- needs: nginx->built_with('http_v2')
--- backend
'/held' => [ gate, reply(200, 'held') ]
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
my $client = http2_client;
$client->response($client->request('/'));
my $stream = $client->request('/held');
backend->wait_for(in_flight => 1);
my $before = $client->packets;
backend->release;
like $client->response($stream)->{body}, qr/"body":"held"/;
is $client->packets - $before, 1;
matches $client->response($client->request('HEAD /')), { status => 200, body => undef, reset => undef };

my $full = http2_client window => 0;
$stream = $full->request('/held');
is $full->head($stream)->{status}, 200;
like $full->widen($stream)->response($stream)->{body}, qr/"body":"held"/;



=== an HTTP/2 client gets all of an answer that nginx writes in several steps
--- needs: nginx->built_with('http_v2')
--- backend
'*' => reply(200, 'x' x 100_000)
--- config
    location /chunk { fanout_task a http://$TEST_NGINX_BACKEND; sendfile_max_chunk 16k; }
    location /rate  { fanout_task a http://$TEST_NGINX_BACKEND; limit_rate 500k; sendfile_max_chunk 16k; }
    location /gzip  { fanout_task a http://$TEST_NGINX_BACKEND; gzip on; gzip_types *; }
--- scenario
my $client = http2_client;
is length decode_json($client->response($client->request($_))->{body})->{results}{a}{body}, 100_000, $_ for qw(/chunk /rate);
like $client->response($client->request('/gzip', headers => ['Accept-Encoding: gzip']))->{body}, qr/^\x1f\x8b/;



=== anything else is a string, or base64, or absent
--- backend
'/untyped'   => reply(200, '{"a":1}'),
'/jsonp'     => reply(200, '[1]', 'Content-Type: application/jsonp'),
'/broken'    => reply_json('{"a":'),
'/two'       => reply_json('1,"injected":2'),
'/text'      => reply(200, "\"\\\0\x1f\x7f\r\n caf\xc3\xa9 \xf0\x9f\x98\x80"),
'/bytes'     => reply(200, join '', map {chr} 0 .. 255),
'/latin1'    => reply_json("\"caf\xe9\""),
'/deep'      => reply_json('[' x 100_000),
'/empty'     => reply_json('')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
use MIME::Base64 'encode_base64';
my %text = (
    '/untyped' => '{"a":1}', '/jsonp' => '[1]', '/broken' => '{"a":', '/two' => '1,"injected":2',
    '/text' => "\"\\\0\x1f\x7f\r\n caf\x{e9} \x{1f600}", '/deep' => '[' x 100_000,
);
matches result($_), { ok => true, body => $text{$_}, body_base64 => undef }, $_ for sort keys %text;
matches result('/bytes'),  { body => undef, body_base64 => encode_base64(join('', map {chr} 0 .. 255), '') };
matches result('/latin1'), { body => undef, body_base64 => encode_base64("\"caf\xe9\"", '') };
unlike fetch('/empty')->{body}, qr/"body/, 'an empty body has no key';



=== gzip that nobody asked for is decoded
--- backend
my $packed = gzipped('{"id":7}');
'/json'    => reply_json($packed, 200, 'Content-Encoding: gzip'),
'/case'    => reply_json($packed, 200, 'Content-Encoding: GZIP'),
'/members' => reply_json(gzipped('{"id"') . gzipped(':7}'), 200, 'Content-Encoding: gzip'),
'/drip'    => [ raw("HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Encoding: gzip\r\n\r\n"), drip($packed), hangup ],
'/cut'     => reply(200, substr($packed, 0, -9), 'Content-Encoding: gzip'),
'/footer'  => reply(200, substr($packed, 0, -4), 'Content-Encoding: gzip'),
'/corrupt' => reply(200, 'not gzip at all', 'Content-Encoding: gzip'),
'/empty'   => reply(200, '', 'Content-Encoding: gzip')
--- config
    location /     { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /head { fanout_task a http://$TEST_NGINX_BACKEND/json method=HEAD; }
--- scenario
matches result($_), { ok => true, body => { id => 7 } }, $_ for qw(/json /case /members /drip);
matches result($_), { ok => false, error => 'protocol' }, $_ for qw(/cut /footer /corrupt);
matches result($_), { ok => true, body => undef }, $_ for qw(/empty /head);
matches backend->requests('/case'), [ { headers => { 'accept-encoding' => undef } } ];



=== fanout_report_body off reads bodies and drops them
--- backend
'/' => reply(200, 'x' x 300_000), '/cut' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut"), hangup ]
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_report_body off; }
--- scenario
matches result('/'), { ok => true, status => 200, body => undef, body_base64 => undef } for 1, 2;
is backend->stats->{connections}, 1, 'so the connection is reused';
matches result('/cut'), { ok => true, status => 200, body_error => 'protocol' }, 'and a cut-off body is noticed';



=== fanout_report_headers
--- backend
'/' => reply(200, '', 'Set-Cookie: a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT', 'X-Secret: hidden', 'set-cookie: b=2',
    'ETag: "q\\"', "X-Bytes: caf\xe9")
--- config
    location /     { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_report_headers Set-Cookie etag X-Missing x-bytes; }
    location /none { fanout_task a http://$TEST_NGINX_BACKEND/; }
--- scenario
matches result('/')->{headers}, exactly({
    'set-cookie' => [ 'a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT', 'b=2' ],
    etag         => ['"q\\"'],
    'x-bytes'    => [qr/^caf/],
});
matches result('/none'), { ok => true, headers => undef };
matches fetch('/')->{headers}, { 'set-cookie' => undef }, 'they stay out of the answer\'s own head';



=== a task's name stays text
--- config
    location / { fanout_task 'a"b\\c é' http://$TEST_NGINX_BACKEND; }
--- request
GET /
--- json
results => exactly({ qq{a"b\\c \x{e9}} => { ok => true } })
