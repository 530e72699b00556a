# fanout_pass_status and fanout_pass_header.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== the first required failure with such a status is the answer, in any format
--- backend
'/404' => [ delay(0.05), reply(404, 'no such page', 'X-Own: 1', 'Cache-Control: max-age=60') ],
'/401' => reply(401, 'who?', 'WWW-Authenticate: Basic'),
'/403' => reply(403),
'/500' => reply(500),
'*'    => reply_json('{}')
--- config eval
CORE::join '', 'fanout_pass_status 401 404 403;', map { <<"END" } 'json', 'html', 'bodies', 'merge', 'raw', 'prometheus', 'jq .';
    location /@{[ s/ .*//r ]} {
        fanout_task extra http://\$TEST_NGINX_BACKEND/403 optional;
        fanout_map \$arg_ids http://\$TEST_NGINX_BACKEND/\$fanout_item name=all;
        fanout_format $_;
    }
END
--- scenario
for (qw(json html bodies merge raw prometheus jq)) {
    matches fetch("/$_?ids=500,404,401"),
        { status => 404, body => 'no such page', headers => { 'x-own' => 1, 'cache-control' => 'no-store' } }, $_;
}
matches fetch('/json?ids=200,401'), { status => 401, body => 'who?', headers => { 'www-authenticate' => 'Basic' } };
is fetch('/json?ids=200')->{status}, 200;
matches decode_json(fetch('/json?ids=500')->{body}), { results => { extra => { status => 403, headers => undef } } };



=== a status that is a success is not passed, and a class can be
--- backend
'/404' => reply(404),
'/409' => reply(409, 'conflict')
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_success 404;
        fanout_pass_status 4xx;
        fanout_report_body off;
    }
--- request eval
[ 'GET /?ids=404', 'GET /?ids=404,409' ]
--- error_code eval
[ 200, 409 ]
--- response_body_like eval
[ qr/"succeeded":1/, qr/^conflict$/ ]



=== every cookie is passed, and of other headers the first in declared order
--- backend
'/a'   => [ delay(0.05), reply(200, 'a', 'Set-Cookie: a=1', 'Set-Cookie: a=2', 'Link: <1>', 'Link: <2>', 'X-Not: 1') ],
'/b'   => reply(200, 'b', 'Set-Cookie: b=1', 'Link: <3>', 'X-Only: b', 'Cache-Control: max-age=9', 'Server: b', 'Content-Type: text/b'),
'/bad' => reply(401, '', 'Set-Cookie: bad=1', 'X-Only: bad')
--- config
    fanout_pass_header Set-Cookie Link X-Only;
    fanout_pass_header Cache-Control Server Content-Type;
    fanout_report_headers X-Only;
    location /json   { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /raw    { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format raw; }
    location /status { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_pass_status 401; }
    location /off    { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_pass_header off; }
--- scenario
my %both = ('set-cookie' => "a=1\na=2\nb=1", link => "<1>\n<2>", 'x-only' => 'b', 'x-not' => undef, server => 'b');
my $response = fetch('/json?ids=a,b');
matches $response->{headers}, { %both, 'cache-control' => 'max-age=9' };
matches decode_json($response->{body})->{results}{b}{headers}, exactly { 'x-only' => ['b'] };

matches fetch('/json?ids=bad,a,b'), { status => 502, headers => { %both, 'cache-control' => 'no-store' } };
is fetch('/json?ids=b')->{headers}{'content-type'}, 'text/b';
matches fetch('/raw?ids=a,b'), { body => 'b', headers => { 'set-cookie' => "b=1\na=1\na=2", link => '<3>' } };
matches fetch('/status?ids=b,bad'), { status => 401, headers => { 'set-cookie' => "bad=1\nb=1", 'x-only' => 'bad' } };
is fetch('/off?ids=a,b')->{headers}{'set-cookie'}, undef;



=== other bodies are still dropped, and the length of one that never came is not promised
--- backend
'/large' => reply(200, 'x' x 100_000, 'Content-Encoding: unknown'),
'/head'  => raw("HTTP/1.1 404 Not Found\r\nContent-Length: 153\r\n\r\n")
--- config
    fanout_pass_status 404;
    fanout_report_body off;
    fanout_max_buffered 1k;
    location /large { fanout_task a http://$TEST_NGINX_BACKEND/large; }
    location /head  { fanout_task a http://$TEST_NGINX_BACKEND/head method=HEAD; }
--- scenario
is fetch('/large')->{status}, 200;
matches fetch('/head'),      { status => 404, headers => { 'content-length' => 0 } };
matches fetch('HEAD /head'), { status => 404, headers => { 'content-length' => 153 } };
