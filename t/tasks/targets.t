# The URI that a task asks for, and variables in its target.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a URI is sent as written; with none, the client's own is
--- config
    location /written  { fanout_task a "http://$TEST_NGINX_BACKEND/v1//a%2Fb;v=1?x=%20&y"; }
    location /root     { fanout_task a http://$TEST_NGINX_BACKEND/; }
    location /query    { fanout_task a http://$TEST_NGINX_BACKEND?only=query; }
    location /own      { fanout_task a http://$TEST_NGINX_BACKEND; }
    location /variable { fanout_task a http://$TEST_NGINX_BACKEND/users/$arg_id?from=$request_method; }
    location /whole    { fanout_task a http://$TEST_NGINX_BACKEND$request_uri; }
--- scenario
my %target = (
    '/written/more?q=1'        => '/v1//a%2Fb;v=1?x=%20&y',
    '/root/more?q=1'           => '/',
    '/query'                   => '/?only=query',
    '/own/a%20b%2Fc%3F?q=%26+' => '/own/a%20b%2Fc%3F?q=%26+',
    '/own?a=../b'              => '/own?a=../b',
    '/own/{a}|"b"?c=<d>^`'     => qr{^/own/(\{|%7B)a.*\?c=(<|%3C)d},
    '/variable?id=a%20b'       => '/users/a%20b?from=GET',
    '/whole/a%2Fb?q=%26'       => '/whole/a%2Fb?q=%26',
);
matches fetch_json($_)->{results}{a}, { body => { target => $target{$_} } }, $_ for sort keys %target;



=== the client's URI is the one after rewrite, escaped again
--- config
    location /purge-all/ {
        rewrite ^/purge-all(/.*) /purge$1 break;
        fanout_each http://$TEST_NGINX_BACKEND;
    }
    location /moved { rewrite ^ /final?added=1 last; }
    location /final { fanout_each http://$TEST_NGINX_BACKEND; }
    location /args  { set $args replaced=1; fanout_each http://$TEST_NGINX_BACKEND; }
--- request eval
[ 'GET /purge-all/a.css?v=2', 'GET /purge-all/a%20b%3Fc%25d%23e%2541', 'GET /moved?q=1', 'GET /args?q=1' ]
--- received
map { { target => $_ } } '/purge/a.css?v=2', '/purge/a%20b%3Fc%25d%23e%2541', '/final?added=1&q=1', '/args?replaced=1'



=== a variable as the host, the port, a part of the name or an upstream
--- fleet: 2
--- dns
'shard-2.test' => ['127.0.0.2']
--- config
    resolver $TEST_NGINX_RESOLVER;
    location /host  { fanout_task a http://$arg_host/; }
    location /port  { fanout_task a http://127.0.0.3:$arg_port/; }
    location /shard { fanout_task a http://shard-$arg_n.test:$TEST_NGINX_BACKEND_PORT/; }
    location /each  { fanout_each http://$arg_host/; }
--- scenario
my $port = $TEST_NGINX_BACKEND_PORT;
is fetch_json("/host?host=127.0.0.1:$port")->{results}{a}{body}{server}, "127.0.0.1:$port";
is fetch_json("/port?port=$port")->{results}{a}{body}{server},           "127.0.0.3:$port";
is fetch_json('/shard?n=2')->{results}{a}{body}{server},                 "127.0.0.2:$port";
is_deeply report_keys(fetch('/each?host=fleet')->{body}), [ backend->fleet ];
is fetch_json($_)->{results}{a}{error}, 'invalid', $_ for '/host', '/host?host=[::1', '/port?port=99999', '/port?port=x';



=== variables are evaluated once, before the first task starts
--- backend
'/first' => [ delay(0.02), reply ]
--- config
    location / {
        fanout_task first  http://$TEST_NGINX_BACKEND/first?at=$msec;
        fanout_task second http://$TEST_NGINX_BACKEND/second?at=$msec;
        fanout_concurrency 1;
    }
--- request
GET /
--- scenario
my ($first, $second) = map { $_->{target} =~ /at=([\d.]+)/ } backend->requests->@*;
like $first, qr/^\d+\.\d+$/;
is $second, $first;



=== captures of the location
--- config
    location ~ ^/users/(?<id>\d+)/(\w+)$ { fanout_task a http://$TEST_NGINX_BACKEND/$2/$id; }
--- request
GET /users/7/orders
--- received
{ target => '/orders/7' }
