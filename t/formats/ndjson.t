# fanout_format ndjson: a line for each task as it ends, at the client's pace.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

# Returns the number of requests that the backend has had, once no more are coming.
sub requests_at_rest {
    my ($before, $now) = (-1, 0);
    ($before, $now) = ($now, sleep(0.2) && backend->stats->{requests}) until $now && $now == $before;
    return $now;
}

run_blocks;

__DATA__

=== each line is sent when its task ends, and a summary comes last
--- backend
'/a' => [ gate('a'), reply_json(qq({\r\n  "pretty": [\n 1\n ]\n}\n)) ],
'/b' => [ gate('b'), reply(200, "two\nlines") ]
--- config
    location / { fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format ndjson; }
--- scenario
my $client = start('/');
backend->release('b');
matches next_line($client), { name => 'b', ok => true, status => 200, body => "two\nlines" };
matches $client->head, { status => 200, headers => { 'content-type' => qr{^application/x-ndjson}, 'cache-control' => 'no-store' } };
backend->release('a');
matches next_line($client), { name => 'a', body => { pretty => [1] } };
matches next_line($client), { done => true, status => 200, succeeded => 2, failed => 0, unfinished => 0 };
is $client->chunk, '', 'the answer ends';



=== the summary carries the status that the head could not
--- backend
'/bad'  => reply(500),
'/hang' => hang
--- config
    fanout_format ndjson;
    location /wait   { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /late   { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_timeout 100ms; }
    location /cancel { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stragglers cancel; }
--- scenario
my %lines = (
    '/wait'               => [ { done => true, status => 200, succeeded => 0 } ],
    '/wait?do=bad'        => [ { name => 'bad', ok => false, status => 500 }, { done => true, status => 502, failed => 1 } ],
    '/late?do=hang'       => [ { name => 'hang', error => 'timeout' }, { done => true, status => 504 } ],
    '/cancel?do=hang,bad' => [ { name => 'bad' }, { name => 'hang', error => 'cancelled' }, { status => 502, unfinished => 1 } ],
);
for (sort keys %lines) {
    my $response = fetch($_);
    is $response->{status}, 200;
    matches [ map { decode_json $_ } split /\n/, $response->{body} ], $lines{$_}, $_;
}



=== HEAD and HTTP/1.0 clients
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_format ndjson; }
--- scenario
my $client = client;
is $client->request('HEAD /')->response->{status}, 200;
like $client->request('/')->response->{body}, qr/\A.*"name".*\n.*"done".*\n\z/, 'the connection is clean after HEAD';
like client->write("GET / HTTP/1.0\r\n\r\n")->rest, qr/\r\n\r\n\{.*"name".*\n\{.*"done".*\n\z/;



=== a stalled client pauses the queue, but not the tasks in flight
--- backend
'/held' => [ gate, reply(200, 'x' x 16e6) ],
'*'     => reply(200, 'x' x 200_000)
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 sndbuf=16k;
        location / {
            fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
            fanout_concurrency 4;
            fanout_max_body 16m;
            fanout_format ndjson;
        }
    }
--- scenario
my $client = start('/?do=held,' . join(',', 1 .. 99), port => $TEST_NGINX_PORT_1, slow => 1);
cmp_ok requests_at_rest(), '<', 30, 'most tasks have not started';

# The body is larger than the kernel's buffers, so the server can finish only if nginx reads.
backend->release;
backend->wait_for(in_flight => 0);
like $client->response->{body}, qr/"succeeded":\s*100,.*\n\z/, 'all succeed once the client reads';



=== an HTTP/2 client's flow control pauses the queue too
--- needs: nginx->built_with('http_v2')
--- backend
'*' => reply(200, 'x' x 200_000)
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 2; fanout_format ndjson; }
--- scenario
my $client = http2_client(window => 1000);
my $stream = $client->request('/?do=' . join ',', 1 .. 40);
cmp_ok requests_at_rest(), '<', 20;
$client->widen($stream);
like $client->response($stream)->{body}, qr/"succeeded":\s*40,.*\n\z/;



=== send_timeout ends a stalled client's fan-out, but not one that waits for its servers
--- backend
'/hang'  => hang,
'/pause' => [ delay(0.6), reply(200) ],
'/small' => reply(200),
'*'      => reply(200, 'x' x 200_000)
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 sndbuf=16k;
        send_timeout 300ms;
        location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 2; fanout_format ndjson; }
    }
--- scenario
my $stalled = start('/?do=hang,' . join(',', 1 .. 99), port => $TEST_NGINX_PORT_1, slow => 1);
nginx->wait_for_log(qr/client timed out/);
backend->wait_for(in_flight => 0);
cmp_ok backend->stats->{requests}, '<', 30;
unlike $stalled->rest, qr/"done"|\r\n0\r\n\r\n/, 'the answer is visibly cut short';

like fetch('/?do=small,pause', port => $TEST_NGINX_PORT_1)->{body}, qr/"succeeded":\s*2,/;



=== a client that leaves in mid-stream cancels reads, but not writes
--- backend
'/held' => [ gate, reply(200) ]
--- config
    location / {
        fanout_map first,held,last http://$TEST_NGINX_BACKEND/$fanout_item forward;
        fanout_concurrency 1;
        fanout_format ndjson;
    }
    location /ping { return 200; }
--- scenario
my $requests;
for my $method (qw(GET POST)) {
    my $client = start("$method /");
    next_line($client);
    backend->wait_for(requests => $requests += 2);
    $client->reset;
    backend->wait_for(closed_by_peer => 1);
}
fetch('/ping');
backend->release;
backend->wait_for(requests => 5);
matches backend->requests('/last'), [ { method => 'POST' } ];



=== limit_rate slows the stream and loses nothing
--- backend
'*' => reply(200, 'x' x 50_000)
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_concurrency 2;
        fanout_format ndjson;
        limit_rate 2m;
    }
--- scenario
my @lines = split /\n/, fetch('/?do=' . join ',', 1 .. 20)->{body};
is scalar(grep {/"x{25000}x{25000}"/} @lines), 20;
matches decode_json($lines[-1]), { done => true, succeeded => 20 };



=== 1,000 bodies of 1 MiB pass through less than 50 MiB
--- needs: !nginx->sanitized
--- backend
'*' => reply(200, 'x' x 2**20)
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_concurrency 8;
        fanout_timeout 10m;
        fanout_format ndjson;
    }
--- scenario
my $client = start('/?do=' . join(',', 1 .. 1000), headers => ['Connection: close']);
requests_at_rest();
$client->take(2**20) for 1 .. 1000;
like $client->rest, qr/"succeeded":\s*1000,/;
cmp_ok nginx->memory('VmHWM'), '<', 50 * 1024;



=== the deadline passes while the client is stalled, and each task still gets its line
--- backend
'*' => reply(200, 'x' x 200_000)
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 sndbuf=16k;
        location / {
            fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
            fanout_concurrency 2;
            fanout_timeout 500ms;
            fanout_format ndjson;
        }
    }
--- scenario
my $client = start('/?do=' . join(',', 1 .. 50), port => $TEST_NGINX_PORT_1, slow => 1);
nginx->wait_for_log(qr/fanout task "50" failed: timeout/);
my $old   = nginx->reload;
my @lines = split /\n/, $client->response->{body};
is scalar @lines, 51;
matches decode_json($lines[-1]), { done => true, status => 504 };
nginx->wait_for_exit($old);



=== worker_shutdown_timeout ends a stalled stream
--- main_config
    worker_shutdown_timeout 100ms;
--- backend
'*' => reply(200, 'x' x 200_000)
--- needs: nginx->built_with('http_v2')
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item forward; fanout_concurrency 2; fanout_format ndjson; }
--- scenario
my $list = join ',', 1 .. 200;
my @clients = (start("/?do=$list", slow => 1), start("POST /?do=$list", slow => 1), http2_client(window => 10));
$clients[2]->request('/?do=' . join ',', 1 .. 30);
requests_at_rest();
nginx->wait_for_exit(nginx->reload);
unlike $_->rest, qr/"done"/ for @clients;



=== streams that are subrequests come out whole and in order
--- backend
'/first' => [ gate, reply(200, 'a' x 100_000) ],
'*'      => reply(200, 'b' x 100_000)
--- config
    location /page {
        ssi on;
        default_type text/html;
        return 200 '<!--# include virtual="/part?do=first,2,3" --><!--# include virtual="/part?do=4,5,6" -->end';
    }
    location /part { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 1; fanout_format ndjson; }
--- scenario
my $client = start('/page');
requests_at_rest();
backend->release;
is join(' ', $client->response->{body} =~ /(?|"name":"(\w+)"|"(done)"|^(end))/mg), 'first 2 3 done 4 5 6 done end';
