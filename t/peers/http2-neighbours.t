# Tasks share HTTP/2 connections, so one must not make a real server close the connection of the others.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

plan skip_all => 'nginx is built without HTTP/2' if !nginx->built_with('http_v2');

our $JARS = join ':', map {"/usr/share/java/$_.jar"} 'jctools-core', map {"netty-$_"} qw(buffer codec codec-http codec-http2 common handler resolver transport);

run_blocks;

__DATA__

=== nginx closes a connection for a large head, and that head has a connection of its own
--- backend
'/held' => [ gate, reply ]
--- http_config
    upstream real { server 127.0.0.1:$TEST_NGINX_HTTP2_PORT; }
    fanout_http_version 2;
--- config
    location /held   { proxy_pass http://$TEST_NGINX_BACKEND; }
    location /item   { return 204; }
    location /post   { fanout_task a http://real/held method=POST; }
    location /path   { fanout_task a http://real/item/$arg_id$arg_id$arg_id; fanout_breaker 1; }
    location /field  { fanout_task a http://real/item "header=X-A: $arg_id$arg_id$arg_id"; fanout_breaker 1; }
    location /whole  { fanout_task a http://real/item/$arg_id "header=A: $arg_id" "header=B: $arg_id" "header=C: $arg_id" "header=D: $arg_id"; }
    location /admin/ { fanout_admin; }
--- scenario
my @posts = map { start '/post' } 1 .. 5;
backend->wait_for(in_flight => 5);
# HPACK cannot make this shorter.
my $id = '~' x 7000;
is fetch("$_?id=$id")->{status}, 502, $_ for qw(/path /field /whole);
is nginx->log_lines(qr/client sent too large (header|http)/), 3;

is fetch('/path?id=1')->{status}, 200;
matches fetch_json('/admin/servers')->{servers}, [ { failures => 0 } ];
backend->release;
is $_->json->{succeeded}, 1 for @posts;



=== Netty closes a connection after 200 resets, and 450 races do not get it there
--- needs: installed('java') && installed('/usr/share/java/netty-common.jar')
--- http_config
    upstream netty { server 127.0.0.1:$TEST_NGINX_PORT_4; }
    fanout_http_version 2;
--- config
    location /race { fanout_map never,fast http://netty/$fanout_item; fanout_require 1; fanout_stragglers cancel; }
    location /     { fanout_task a http://netty method=POST; }
--- scenario
while_running [ 'java', '-cp', $::JARS, 't/peers/netty/Server.java', $TEST_NGINX_PORT_4 ], sandbox . '/netty.log', sub {
    wait_until 'Netty listens', sub { listens $TEST_NGINX_PORT_4 };
    my (@posts, @statuses);
    for (1 .. 45) {
        push @posts, start '/held';
        push @statuses, map { fetch('/race')->{status} } 1 .. 10;
    }
    push @statuses, map { $_->response->{status} } map { start '/race' } 1 .. 450;
    is_deeply \@statuses, [ (200) x 900 ];

    fetch '/release';
    is_deeply [ map { $_->json->{succeeded} } @posts ], [ (1) x 45 ];
};
