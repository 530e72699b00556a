# fanout_intercept_errors: the module's own errors go to error_page.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== failures, timeouts, a program's error and refusals
--- backend
'/hang' => hang,
'/down' => reply(502, 'its own')
--- config
    fanout_intercept_errors on;
    error_page 400 405 502 504 508 /page;
    location /page    { return 200 "page $fanout_failed"; }
    location /refused { fanout_task a http://$TEST_NGINX_REFUSED/; }
    location /slow    { fanout_task a http://$TEST_NGINX_BACKEND/hang; fanout_timeout 20ms; fanout_format html; }
    location /program { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq error; }
    location /body    { fanout_set $a $request_body /a; fanout_task a http://$TEST_NGINX_BACKEND/; }
    location /batch   { fanout_batch http://$TEST_NGINX_BACKEND; }
    location /server  { fanout_task a http://$TEST_NGINX_BACKEND/down; fanout_format raw; }
    location /off     { fanout_task a http://$TEST_NGINX_BACKEND/down; fanout_intercept_errors off; }
--- scenario
matches fetch('/refused'), { status => 502, body => 'page 1' };
matches fetch('/slow'),    { status => 504, body => 'page 1' };
matches fetch('/program'), { status => 502, body => 'page 0' };
matches fetch('/body'),    { status => 400, body => qr/^page/ };
matches fetch('/batch'),   { status => 405, body => qr/^page/, headers => { allow => 'POST' } };
matches fetch('/refused', headers => ['Fanout-Depth: 1']), { status => 508, body => qr/^page/ };
matches fetch('/server'),  { status => 502, body => 'its own' };
matches fetch('/off'),     { status => 502, body => qr/results/ };



=== with no error_page it is nginx's own page, which names no address
--- config
    location / { fanout_task a http://$TEST_NGINX_REFUSED/; fanout_intercept_errors on; }
--- request
GET /
--- error_code: 502
--- response_body_like: ^<html>(?!.*127\.0\.0)



=== the page may be another fan-out, while the first goes on detached
--- backend
'/slow' => [ gate('slow'), reply(200) ]
--- config
    location / {
        fanout_task a http://$TEST_NGINX_REFUSED/;
        fanout_task b http://$TEST_NGINX_BACKEND/slow;
        fanout_stragglers detach;
        fanout_intercept_errors on;
        error_page 502 = @fallback;
    }
    location @fallback { fanout_task c http://$TEST_NGINX_BACKEND/fallback forward; fanout_format jq .c.body; }
--- scenario
my $client = client;
for (1 .. 2) {
    $client->request('POST /', body => 'data');
    matches $client->response, { status => 200, body => qq("data"\n) };
}
backend->release('slow');
wait_until 'both have ended', sub { nginx->log_lines(qr/detached fanout finished: 1 succeeded, 1 failed/) == 2 };
