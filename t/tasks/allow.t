# allow=: a target that is a URL from data.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== a URL must lie under a prefix
--- config
    location / {
        fanout_set $urls $request_body .;
        fanout_map $urls $fanout_item allow=http://$TEST_NGINX_BACKEND/pub/ allow=http://$TEST_NGINX_BACKEND/v2;
    }
--- scenario
my @allowed = map {"http://$TEST_NGINX_BACKEND$_"} '/pub/a%2Fb?key=SECRET&b', '/v2', '/v2/a b', "/pub/\r\nX: 1";
my @refused = (
    (map {"http://$TEST_NGINX_BACKEND$_"} '', '/pub', '/public/', '/v22?key=SECRET', '/pub/../a', '/pub/%2e%2e/a', '/pub/..\\a', '@127.0.0.2/pub/'),
    'https://$TEST_NGINX_BACKEND/pub/', 'http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/pub/', 'http://$TEST_NGINX_BACKEND_UNIX:/pub/', '//$TEST_NGINX_BACKEND/pub/', '/pub/a', 'http://$TEST_NGINX_BACKEND/pub/' . 'x' x 70_000,
);
is_deeply outcomes(fetch('POST /', body => encode_json [ @allowed, @refused ])->{body}),
    { (map { $_ => 200 } @allowed), map { $_ => 'invalid' } @refused };
is_deeply [ sort { $a cmp $b } map { $_->{target} } backend->requests->@* ], [ '/pub/%0D%0AX:%201', '/pub/a%2Fb?key=SECRET&b', '/v2', '/v2/a%20b' ];
unlike nginx->error_log, qr/SECRET/, 'no query is logged, though it is in the key';



=== a link from a header, and a URL in an argument
--- backend
'/first' => sub ($request) { reply(201, '', "Location: http://$request->{headers}{host}/made/1") }
--- config
    location /link {
        fanout_task first http://$TEST_NGINX_BACKEND/first;
        fanout_set $next first '$result.headers.location[0]';
        fanout_task next $next allow=http://$TEST_NGINX_BACKEND/made/ after=first;
    }
    location /argument { fanout_task a $arg_url allow=http://$TEST_NGINX_BACKEND/made/; }
--- scenario
is fetch($_)->{status}, 200, $_ for '/link', '/argument?url=http%3A%2F%2F$TEST_NGINX_BACKEND%2Fmade%2F2%3Fa%3D%2525', '/argument?url=http://$TEST_NGINX_BACKEND/made/3';
is fetch($_)->{status}, 502, $_ for '/argument', '/argument?url=http://$TEST_NGINX_BACKEND/made/%252e%252e/';
is_deeply [ map { $_->{target} } backend->requests->@* ], [ '/first', '/made/1', '/made/2?a=%25', '/made/3' ];



=== the prefix may be an upstream, all of whose servers fanout_each calls
--- fleet: 2
--- config
    location / { fanout_each $http_x_url allow=http://fleet/; }
--- request
GET /
--- more_headers
X-Url: http://fleet/path
--- json
succeeded => 2, results => { '$TEST_NGINX_FLEET_2' => { body => { target => '/path' } } }
