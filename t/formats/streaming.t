# fanout_buffering off: the winner's body goes to the client as it comes.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(needs => "has_module('Protocol::HTTP2')") if $block->streams && !$block->needs;
    $block->set_value(config => "fanout_format raw; fanout_buffering off;\n" . ($block->config // '') . <<'END');
    location /one  { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p; }
    location /two  { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p http_version=2; }
    location /ping { return 204; }
    location /race {
        fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
    }
END
});

sub chunked { head(200, 'Transfer-Encoding: chunked', @_) }
sub piece   { raw(sprintf "%x\r\n%s\r\n", length $_[0], $_[0]) }

# Waits until the servers can send no more, and returns how much they have.
sub stalled_at {
    my ($last, $same) = (-1, 0);
    wait_until 'the server stalls', sub {
        fetch '/ping';
        my $sent = backend->stats->{bytes_sent};
        ($last, $same) = ($sent, $sent == $last ? $same + 1 : 0);
        $same == 20;
    };
    return $last;
}

run_blocks;

__DATA__

=== the head and each event reach the client before the next is made
--- backend
'/events' => [ chunked('Content-Type: text/event-stream', 'X-Own: 1'), (map { gate($_), piece("data: $_\n\n") } 1 .. 3), piece('') ]
--- scenario
my $client = start '/one?p=events';
matches $client->head, { status => 200, headers => { 'content-type' => 'text/event-stream', 'x-own' => 1 } };
for (1 .. 3) {
    backend->release($_);
    is $client->chunk, "data: $_\n\n";
}
is $client->chunk, '';
is fetch('/one?p=events')->{body}, join '', map {"data: $_\n\n"} 1 .. 3;
is backend->stats->{connections}, 1, 'the connection is used again';



=== the same from HTTP/2 to HTTP/2
--- streams: 10
--- needs: has_module('Protocol::HTTP2') && nginx->built_with('http_v2')
--- backend
'/events' => [ head(200), map { gate($_), raw("data: $_\n\n") } 1 .. 3 ]
--- scenario
my $client   = http2_client;
my $stream   = $client->request('/two?p=events');
my $response = $client->head($stream);
for my $event (1 .. 3) {
    backend->release($event);
    $client->read_frame until ($response->{body} // '') =~ /$event\n\n\z/;
}
matches $client->response($stream), { status => 200, body => "data: 1\n\ndata: 2\n\ndata: 3\n\n", reset => undef };



=== a head leaves in one packet with the bytes that came with it
--- backend
'/whole' => reply(200, 'all'),
'/begun' => [ raw("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab"), gate, raw('cd') ]
--- scenario
my $whole = start '/one?p=whole';
is_deeply [ $whole->response->{body}, $whole->packets ], [ 'all', 1 ];

my $begun = start '/one?p=begun';
$begun->head;
is_deeply [ $begun->take(2), $begun->packets ], [ 'ab', 1 ];
backend->release;
is $begun->take(2), 'cd';



=== no limit on size holds, and a stated length is passed on
--- streams: 10
--- backend
'/large' => reply(200, join ',', 1 .. 1_500_000)
--- config
    fanout_max_body 1k;
    fanout_max_buffered 1k;
--- scenario
my $body = join ',', 1 .. 1_500_000;
for my $path ('/one', '/two') {
    my $response = fetch "$path?p=large";
    is $response->{headers}{'content-length'}, length $body;
    ok $response->{body} eq $body, $path;
}



=== a client that does not read slows its server, and nobody else
--- streams: 10
--- backend
'/flood' => [ head(200), endless('x' x 100_000) ]
--- scenario
fetch "$_?p=small" for '/one', '/two';
my ($memory, $sent) = (nginx->memory, 0);

for my $path ('/one', '/two') {
    my $client = start "$path?p=flood", slow => 1;
    $client->head;
    my $stalled = stalled_at;
    cmp_ok $stalled - $sent, '<', 50e6, "$path: only buffers have filled";
    matches fetch_json("$path?p=small"), { target => '/small' };
    cmp_ok nginx->memory - $memory, '<', 3000 if !nginx->sanitized;

    $client->take(1 << 20) until backend->stats->{bytes_sent} > $stalled + 1e6;
    $client->leave;
    backend->wait_for(in_flight => 0);
    $sent = backend->stats->{bytes_sent};
}
is backend->requests('/small')->[-1]{connection}, backend->requests('/flood')->[-1]{connection}, 'the streams were neighbours';



=== the first good head wins, and the others are cancelled
--- backend
'/bad'   => reply(500, 'no'),
'/slow'  => hang,
'/first' => [ gate('head'), chunked, piece('a'), gate, piece('b'), piece('') ],
--- scenario
my $client = start '/race?p=bad,slow,first';
backend->wait_for(requests => 3);
backend->release('head');
is $client->chunk, 'a';
backend->wait_for(closed_by_peer => 1);
backend->release;
is $client->response->{body}, 'ab';



=== a hedge is not sent once a head has come, however long its body takes
--- backend
'*' => [ chunked, piece('a'), delay(2.5), piece('') ]
--- config
    location /t {
        fanout_map 1,2 http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_stagger 1500ms;
        fanout_task_timeout 1800ms;
        fanout_timeout 2s;
    }
--- request
GET /t
--- response_body chomp
a
--- received
{ path => '/1' }



=== a head that waits for a quorum keeps its body, and the other bodies are dropped
--- backend
'/first'  => reply(200, 'a' x 5_000_000),
'/second' => [ gate, reply(200, 'b' x 1_000_000) ],
'/flood'  => [ gate, head(200), endless('c' x 100_000) ],
--- config
    location /t { fanout_map first,second,flood http://$TEST_NGINX_BACKEND/$fanout_item; add_header X-Succeeded $fanout_succeeded; }
--- scenario
my $client = start '/t', slow => 1;
backend->wait_for(requests => 3);
stalled_at;
ok !$client->answered;
backend->release;
is $client->head->{headers}{'x-succeeded'}, 3;
backend->wait_for(closed_by_peer => 1);
ok $client->response->{body} eq 'a' x 5_000_000;
is backend->stats->{open}, 2, 'only the body beyond fanout_max_body has cost its connection';



=== detached stragglers go on to the end of their bodies, within fanout_timeout
--- backend
'/first' => reply(200, 'a'),
'/late'  => [ gate('head'), chunked, piece('b'), gate('body'), piece('') ],
'/never' => [ gate('head'), chunked, hang ],
--- config
    location /t {
        fanout_map first,late,never http://$TEST_NGINX_BACKEND/$fanout_item method=POST;
        fanout_require 1;
        fanout_stragglers detach;
        fanout_timeout 5s;
    }
--- scenario
is fetch('/t')->{body}, 'a';
backend->release('head');
nginx->wait_for_log(qr/detached fanout finished: 3 succeeded/);
matches backend->stats, { in_flight => 2, closed_by_peer => 0 };
backend->release('body');
backend->wait_for(closed_by_peer => 1);
matches backend->stats, { in_flight => 0, open => 2 };



=== those that are waited for are not cut off when the answer ends, and a late failure is logged
--- main_config
    worker_shutdown_timeout 100ms;
--- backend
'/first' => reply(200, 'a'),
'/late'  => [ delay(0.1), chunked, gate, hangup ],
'/never' => [ delay(0.1), chunked, hang ],
--- config
    location /t { fanout_map first,late,never http://$TEST_NGINX_BACKEND/$fanout_item method=POST; }
--- scenario
is fetch('/t')->{body}, 'a';
fetch '/ping';
matches backend->stats, { in_flight => 2, closed_by_peer => 0 };
backend->release;
nginx->wait_for_log(qr{\[warn\].*fanout task failed after its head: protocol: .*target: POST \S+/late});
ok nginx->wait_for_exit(nginx->reload), 'worker_shutdown_timeout ends the rest';



=== a winner that breaks never ends cleanly
--- streams: 10
--- backend
'/chunks' => [ chunked, piece('a'), gate('chunks'), hangup ],
'/length' => [ head(200, 'Content-Length: 9'), raw('a'), gate('length'), reset_connection ],
'/stream' => [ head(200), raw('a'), gate('stream'), reset_stream(2) ],
--- scenario
for ([ one => 'chunks' ], [ one => 'length' ], [ two => 'stream' ]) {
    my ($path, $name) = @$_;
    my @clients = (start("/$path?p=$name"), client->write("GET /$path?p=$name HTTP/1.0\r\n\r\n"));
    $_->head for @clients;
    my $new = nginx->built_with('http_v2') && http2_client;
    $new->head($new->request("/$path?p=$name")) if $new;
    backend->release($name);

    ok !eval { $clients[0]->response } && $@ =~ /closed the connection before/, "$name, to HTTP/1.1";
    my $read;
    1 while $read = $clients[1]->fill;
    ok $name eq 'length' || !defined $read, 'to HTTP/1.0, by a reset if there is no length';
    is $new->response(1)->{reset}, 2, 'to HTTP/2' if $new;
}
ok nginx->log_lines(qr/\[error\].*fanout answer from task "a" broke: protocol: $TEST_NGINX_BACKEND: /);



=== fanout_read_timeout is between two reads, and not while the client holds things up
--- backend
'/steady' => [ chunked, (piece('a'), delay(0.1)) x 25, piece('') ],
'/silent' => [ chunked, piece('a'), hang ],
'/large'  => reply(200, 'a' x 20_000_000),
--- config
    fanout_read_timeout 2s;
    location /t { fanout_map large,silent http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 1; }
--- scenario
my ($steady, $silent, $large) = map { start "/one?p=$_", slow => $_ eq 'large' } qw(steady silent large);
is $steady->response->{body}, 'a' x 25;
ok !eval { $silent->response } && $@ =~ /closed the connection/;
ok nginx->log_lines(qr/broke: timeout: \S+ nothing read in 2s/);
is length $large->response->{body}, 20_000_000;

fetch '/t';
ok nginx->wait_for_log(qr/failed after its head: timeout: nothing read in 2s/), 'a body that is dropped has it too';



=== a client that leaves, or never reads, ends the stream, even that of a write
--- backend
'/silent' => [ chunked, hang ],
'/flood'  => [ head(200), endless('x' x 100_000) ],
--- config
    send_timeout 200ms;
    location /post { fanout_task a http://$TEST_NGINX_BACKEND/silent method=POST; }
--- scenario
my $client = start '/post';
$client->head;
$client->leave;
backend->wait_for(closed_by_peer => 1);

$client = start '/one?p=flood', slow => 1;
backend->wait_for(closed_by_peer => 2);
ok nginx->log_lines(qr/client timed out/);



=== failures are read whole, retried and answered as with buffering
--- backend
'/flaky' => in_turn(reply(503, 'busy'), reply(200, 'now')),
'/gone'  => reply(410, 'gone'),
'/none'  => reply(200),
'/good'  => reply(200, 'good'),
--- config
    fanout_retries 1 backoff=1ms;
    location /pass { fanout_map good,gone http://$TEST_NGINX_BACKEND/$fanout_item; fanout_pass_status 410; }
    location /down { fanout_task a http://$TEST_NGINX_REFUSED/; }
--- scenario
matches fetch('/one?p=flaky'), { status => 200, body => 'now' };
matches fetch('/one?p=none'),  { status => 200, body => '' };
matches fetch($_), { status => 410, body => 'gone' }, $_ for '/one?p=gone', '/pass';
matches fetch_json('/down'), { results => { a => { error => 'connect' } } };



=== HEAD ends at the head, whether the length is known or not
--- backend
'/silent' => [ chunked, hang ],
'/sized'  => [ head(200, 'Content-Length: 9'), hang ],
--- scenario
my $client = client;
matches $client->request('HEAD /one?p=silent')->response, { status => 200 };
matches $client->request('HEAD /one?p=sized')->response, { headers => { 'content-length' => 9 } };
is $client->request('/ping')->response->{status}, 204;
backend->wait_for(closed_by_peer => 2);



=== a step is read whole, and programs judge and compare heads
--- needs: nginx->built_with('threads')
--- backend
'/where' => reply_json({ path => 'file' }),
'/file'  => reply(200, 'the file', 'ETag: "1"'),
'/stale' => reply(200, 'stale', 'ETag: "0"'),
'/copy'  => [ delay(0.05), reply(200, 'the file', 'ETag: "1"') ],
--- config
    location /chain {
        fanout_task where http://$TEST_NGINX_BACKEND/where;
        fanout_set $path where /path;
        fanout_task file http://$TEST_NGINX_BACKEND/$path after=where;
    }
    location /judge {
        fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_success_if '$result.headers.etag[0] | contains("1")';
    }
    location /agree {
        fanout_map $arg_p http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 2;
        fanout_concurrency 1;
        fanout_agree $result.headers.etag;
    }
--- scenario
matches fetch($_), { status => 200, body => 'the file' }, $_ for '/chain', '/judge?p=stale,copy', '/agree?p=stale,file,copy';
matches fetch($_), { status => 502, body => qr/"results"/ }, $_ for '/judge?p=stale', '/agree?p=stale,file';



=== gzip, limit_rate and a subrequest take the stream as they take any other
--- backend
'/text'   => [ chunked('Content-Type: text/html'), piece('a' x 100_000), gate, piece('b'), piece('') ],
'/packed' => reply(200, gzipped('x'), 'Content-Encoding: gzip'),
--- config
    location /gzip { gzip on; fanout_task a http://$TEST_NGINX_BACKEND/text; }
    location /rate { limit_rate 300k; fanout_task a http://$TEST_NGINX_BACKEND/text; }
    location /ssi  { ssi on; default_type text/html; return 200 '[<!--# include virtual="/one?p=text" -->|<!--# include virtual="/one?p=text" -->]'; }
--- scenario
require IO::Uncompress::Gunzip;
my ($text, $client) = ('a' x 100_000 . 'b', start '/gzip', headers => ['Accept-Encoding: gzip']);
ok length $client->chunk, 'a part comes before the end';
backend->release;
IO::Uncompress::Gunzip::gunzip(\$client->response->{body}, \my $plain);
ok $plain eq $text;
ok fetch('/rate')->{body} eq $text;
ok fetch('/ssi')->{body} eq "[$text|$text]";
matches fetch('/one?p=packed'), { body => qr/^\x1f\x8b/, headers => { 'content-encoding' => 'gzip' } };



=== a reload lets a stream end
--- backend
'/events' => [ chunked, piece('a'), gate, piece('b'), piece('') ]
--- scenario
my $client = start '/one?p=events';
is $client->chunk, 'a';
my $old = nginx->reload;
backend->release;
is $client->response->{body}, 'ab';
nginx->wait_for_exit($old);
