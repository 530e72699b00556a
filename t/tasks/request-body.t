# Forwarded request bodies, however they arrive and wherever nginx keeps them.

use lib 't/lib';
use Test::Fanout;

use Digest::MD5 'md5_hex';

# Every byte value, and no two stretches alike.
sub payload { substr pack('N*', 1 .. $_[0] / 4 + 1), 0, $_[0] }

sub last_three_got {
    my ($body, $name) = @_;
    my %headers = ('content-length' => length $body, 'transfer-encoding' => undef, expect => undef);
    matches [ map { { digest => md5_hex($_->{body}), headers => $_->{headers} } } backend->requests->@[ -3 .. -1 ] ],
        [ ({ digest => md5_hex($body), headers => \%headers }) x 3 ], $name;
}

# Unless a block says otherwise, three servers get the request.
add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(fleet   => $block->fleet   // 3);
    $block->set_value(backend => $block->backend // q{'*' => reply});
    $block->set_value(config  => $block->config  // 'location / { fanout_each http://fleet; }');
});

run_blocks;

__DATA__

=== in memory, in a temporary file, or partly in each
--- config
    client_body_buffer_size 8k;
    location /     { fanout_each http://fleet; }
    location /file { fanout_each http://fleet; client_body_in_file_only clean; }
--- scenario
my $client = client;
for my $path (qw(/ /file)) {
    for my $size (0, 1, 900, 5000, 9000, 3_000_000) {
        is $client->request("POST $path", body => payload $size)->json->{succeeded}, 3;
        last_three_got payload($size), "$size bytes to $path";
    }
}



=== chunked
--- scenario
for my $size (0, 10, 200_000) {
    my $client = start 'PUT /', headers => ['Transfer-Encoding: chunked'];
    $client->write(sprintf "%x\r\n%s\r\n", length, $_) for grep {length} unpack '(a7001)*', payload $size;
    is $client->write("0\r\n\r\n")->json->{succeeded}, 3;
    last_three_got payload($size), "$size bytes";
}



=== HTTP/2 with no Content-Length
--- scenario
my $client = http2_client;
for my $size (0, 10, 16_000) {
    is $client->response($client->request('POST /', body => payload $size))->{status}, 200;
    last_three_got payload($size), "$size bytes";
}



=== HTTP/2, large enough for a file
--- http2
--- request eval
"POST /\n" . '0123456789' x 100_000
--- scenario
last_three_got '0123456789' x 100_000, 'a megabyte';



=== Expect: 100-continue is answered by nginx
--- scenario
my $client = start 'POST /', headers => [ 'Expect: 100-continue', 'Content-Length: 5' ];
is $client->response->{status}, 100;
is $client->write('hello')->json->{succeeded}, 3;
last_three_got 'hello', 'the body';



=== a body that is refused or cut off starts no task
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; client_max_body_size 1k; }
--- scenario
is fetch('POST /', body => 'x' x 2000)->{status}, 413;
is start('POST /', headers => ['Transfer-Encoding: chunked'])->write("800\r\n" . 'x' x 2048)->response->{status}, 413;
start('POST /', headers => ['Content-Length: 100'])->write('half')->leave;
wait_until 'all three have ended', sub { nginx->access_log =~ tr/\n// == 3 };
is backend->stats->{connections}, 0;



=== a body that no task forwards is consumed all the same
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
my $client = client;
is $client->request('POST /', body => "GET /smuggled HTTP/1.1\r\n\r\n" x 5000)->json->{succeeded}, 1 for 1, 2;
matches backend->requests, [ ({ target => '/', body => '' }) x 2 ];



=== $request_body in body=
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND method=POST body=$request_body "header=Content-Type: text/plain";
    }
--- request
POST /
some "text"
--- received
{ body => 'some "text"' }



=== a server that answers before it has read the body
--- backend
'/early' => [ before_body, reply(413, 'too big'), hang ], '/closing' => [ before_body, reply(413, 'too big'), hangup ]
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND forward; }
--- scenario
my ($early, $closing) = map { fetch_json("POST $_", body => 'x' x 20_000_000)->{results}{a} } qw(/early /closing);
matches $early, { status => 413, body => 'too big' };
like $closing->{error} // $closing->{status}, qr/^(413|protocol)$/, 'a reset may overtake the answer, as with proxy_pass';
is fetch_json('/next')->{succeeded}, 1;
is backend->stats->{connections}, 3, 'a half-written connection is not reused';



=== the body is held once, however many tasks send it
--- needs: !nginx->sanitized
--- fleet: 40
--- backend
'/' => [ before_body, hang ]
--- config
    location / { fanout_each http://fleet; fanout_ignore_client_abort off; }
--- scenario
my $before = nginx->memory('VmHWM');
my $client = start 'POST /', body => 'x' x 10_000_000;
backend->wait_for(in_flight => 40);
cmp_ok nginx->memory('VmHWM') - $before, '<', 25_000, 'KiB, where 40 copies would take 400,000';



=== $request_body is the whole body, wherever nginx has put it
--- config
    location /whole   { fanout_task a http://$TEST_NGINX_BACKEND method=POST body=$request_body; }
    location /file    { fanout_task a http://$TEST_NGINX_BACKEND method=POST body=$request_body; client_body_in_file_only clean; }
    location /string  { fanout_task a http://$TEST_NGINX_BACKEND method=POST 'body=["$request_body"]'; }
    location /program { fanout_task a http://$TEST_NGINX_BACKEND; fanout_format jq '$request_body | length'; }
    location /small   { fanout_task a http://$TEST_NGINX_BACKEND method=POST body=$request_body; fanout_max_buffered 10k; }
    location /coded   {
        fanout_task a http://$TEST_NGINX_BACKEND method=POST body=$request_body "header=Content-Encoding: $http_content_encoding";
    }
--- backend
'*' => reply(204)
--- scenario
my $sent = sub ($path, @options) { is fetch("POST $path", @options)->{status}, 200, $path; backend->requests->[-1]{body} };
for my $size (20, 20_000, 900_000) {
    my $text = substr qq(<a b="c">\n) x $size, 0, $size;
    ok $sent->($_, body => $text) eq $text, "$size bytes" for '/whole', '/file';
    is fetch('POST /program', body => $text)->{body}, "$size\n";
}
my $text = qq(say "hi"\n) x 3000;
is_deeply decode_json($sent->('/string', body => $text)), [$text];
is $sent->('/whole', body => "\xff\0"), "\xff\0";
is $sent->('/whole', body => ''), '';

my @coded = (headers => ['Content-Encoding: gzip'], body => gzipped($text));
ok $sent->('/whole', @coded) eq $text, 'it is decoded, since the task has no Content-Encoding';
ok $sent->('/coded', @coded) eq $coded[-1], 'unless it has one';

my $before = backend->stats->{requests};
matches fetch('POST /small', body => $text), { status => 413, body => qr/fanout_max_buffered/ };
is backend->stats->{requests}, $before;



=== and from an HTTP/2 client
--- needs: nginx->built_with('http_v2')
--- config
    client_body_buffer_size 1k;
    location / { fanout_task a http://$TEST_NGINX_BACKEND method=POST body=$request_body; }
--- scenario
my $client = http2_client;
is $client->response($client->request('POST /', body => 'x' x 15_000))->{status}, 200;
is length backend->requests->[0]{body}, 15_000;
