# fanout_max_memory, and memory that the system refuses or gets back.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

sub ids { 'ids=' . join ',', 1 .. shift }

# A client that reads nothing of its answer but the head.
sub hoarder { my $client = start(shift, slow => 1); $client->head; $client }

run_blocks;

__DATA__

=== near the limit large bodies fail and large requests are refused, while small fan-outs go on
--- http_config
    fanout_max_memory 32m;
--- backend
'/large' => reply_json('"' . 'x' x 3_000_000 . '"')
--- config
    client_body_buffer_size 4m;
    location /large { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/large; }
    location /small { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/small forward; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my $hoarder = hoarder '/large?' . ids(9);
matches fetch_json('/large?ids=1')->{results}{1}, { error => 'overloaded', message => qr/fanout_max_memory/ };
is fetch_json('/small?' . ids(100))->{succeeded}, 100;

my $upload = [ item(1, '/small', method => 'PUT', body => 'x' x 3_000_000) ];
for (post_batch($upload), post_batch($upload, to => '/small?ids=1')) {
    matches $_->response, { status => 503, body => qr/"overloaded".*fanout_max_memory/ };
}
is backend->requests('/small')->@*, 100, 'nothing was sent for those';

$hoarder->reset;
wait_until 'there is room again', sub { fetch('/large?' . ids(9))->{status} == 200 };



=== clients that do not read cannot take more, in any format
--- needs: !nginx->sanitized
--- http_config
    fanout_max_memory 48m;
--- backend
'/text'   => reply(200, "\x01" x 1_000_000),
'/object' => reply_json('{' . join(',', map {qq("$_":1)} 1 .. 100_000) . '}'),
'/scrape' => reply(200, "a 1\n" x 250_000)
--- config eval
CORE::join '', map { "location /$_ { fanout_map \$arg_ids http://\$TEST_NGINX_BACKEND/\$arg_body; fanout_format $_; }" }
    qw(json ndjson bodies merge raw prometheus);
--- scenario
my $before = nginx->memory('VmHWM');
for (qw(json?body=text ndjson?body=text bodies?body=text merge?body=object raw?body=text prometheus?body=scrape)) {
    my $path     = "/$_&" . ids(8);
    my @hoarders = map { hoarder $path } 1 .. 10;
    cmp_ok nginx->memory('VmHWM') - $before, '<', 48 * 1024 * 1.25, $_;
    $_->reset for @hoarders;
}



=== an answer that is larger than the limit is made as it is read
--- http_config
    fanout_max_memory 8m;
--- backend
'*' => reply(200, "\x01" x 1_000_000)
--- config
    location / { fanout_map a,b,c,d http://$TEST_NGINX_BACKEND/; }
--- scenario
my $client = client;
is $client->request('HEAD /')->response->{status}, 200;
for my $response ($client->request('/')->response, do { my $h2 = http2_client; $h2->response($h2->request('/')) }) {
    my $results = counted_results $response->{body};
    is scalar(grep { $_->{body} eq '1000000 escapes' } values %$results), 4;
}



=== with no memory to join the bodies, the answer still tells what was done
--- http_config
    fanout_max_memory 8m;
--- backend
'*' => reply_json('{' . '"":1,' x 400_000 . '"":2}')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format merge; }
--- request
GET /
--- error_code: 503
--- json
error => { code => 'overloaded' }, results => { a => { ok => true, body => undef } }



=== the default grows with fanout_max_buffered, and an allocation that fails, fails its task
--- needs: !nginx->sanitized && -x '/usr/bin/prlimit'
--- backend
'/huge' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n"), hang ]
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_max_body 1024m; fanout_max_buffered 1024m; }
--- scenario
is system('/usr/bin/prlimit', '--pid', nginx->worker, '--as=' . 1024 * (nginx->memory('VmSize') + 100_000)), 0;
matches fetch_json('/huge')->{results}{a}, { error => 'overloaded', message => 'cannot allocate 1000000000 bytes' };
is fetch('/')->{status}, 200;



=== memory goes back to the system after a burst
--- needs: !nginx->sanitized
--- backend
map { ("/$_" => reply_json('"' . 'x' x $_ . '"')) } 8000, 94_000, 1_000_000
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND; fanout_max_tasks 5000; }
    large_client_header_buffers 1 32k;
--- scenario
my $before = nginx->memory;
for my $size (8000, 94_000, 1_000_000) {
    cmp_ok length fetch("/$size?" . ids(40_000_000 / $size))->{body}, '>', 39_000_000;
    wait_until "bodies of $size bytes are given back", sub { nginx->memory - $before < 8000 };
}



=== merge takes at most six times its bodies
--- needs: !nginx->sanitized
--- backend
'/same'   => reply_json('{' . '"":1,' x 800_000 . '"":2}'),
'/wide'   => reply_json('{' . join(',', map {qq("$_":1)} 1 .. 360_000) . '}'),
'/nested' => reply_json('{' . join(',', map { qq("$_":) . '{"":' x 500 . 1 . '}' x 500 } 1 .. 1500) . '}')
--- config
    location / { fanout_map a,b,c,d http://$TEST_NGINX_BACKEND; fanout_format merge; }
--- scenario
my $before = nginx->memory('VmHWM');
is fetch($_)->{status}, 200 for qw(/same /wide /nested);
cmp_ok nginx->memory('VmHWM') - $before, '<', 6 * 4 * 4_000_000 / 1024;



=== a large request is as large when it comes in small pieces
--- http_config
    fanout_max_memory 8m;
--- config
    client_body_buffer_size 8m;
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ forward; }
--- scenario
my $client = client;
$client->write("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 7500000\r\n\r\n" . 'x' x 7_000_000);
for (1 .. 10) { sleep 0.02; $client->write('x' x 50_000) }
matches $client->response, { status => 503, body => qr/"overloaded"/ };



=== what piles up behind clients that do not read a winner is counted, bounded and given back
--- needs: !nginx->sanitized && nginx->built_with('http_v2')
--- http_config
    fanout_max_memory 8m;
--- config
    listen 127.0.0.1:$TEST_NGINX_PORT_1 sndbuf=8k;
    location /file    { alias $TEST_NGINX_SANDBOX/file; }
    location /metrics { fanout_metrics; }
    location / { fanout_task a http://127.0.0.1:$TEST_NGINX_HTTP2_PORT/file http_version=2; fanout_format raw; fanout_buffering off; }
--- scenario
write_file sandbox . '/file', 'x' x 2_000_000;
my $counted  = sub { samples(fetch('/metrics')->{body})->{fanout_buffered_bytes} };
my $before   = nginx->memory('VmHWM');
my @hoarders = map { my $client = start '/', slow => 1, port => $TEST_NGINX_PORT_1; $client->head; $client } 1 .. 200;
nginx->wait_for_log(qr/answer from task "a" broke: overloaded/);
matches $counted->(), sub { $_ > 4 << 20 && $_ <= 8 << 20 };
cmp_ok nginx->memory('VmHWM') - $before, '<', 20 * 1024;
is length $hoarders[0]->response->{body}, 2_000_000, 'one that had room gets all when it reads';

$_->reset for @hoarders;
wait_until 'nothing is counted', sub { $counted->() == 0 };
