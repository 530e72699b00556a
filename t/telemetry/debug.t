# The debug log.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== each decision has a line
--- backend
'/flaky' => in_turn(reply(503), reply(200))
--- config
    location / {
        error_log logs/error.log debug;
        fanout_task a http://$TEST_NGINX_BACKEND/flaky retries=1;
    }
--- request
GET /
--- scenario
my $chosen = 'server $TEST_NGINX_BACKEND chosen for GET http://$TEST_NGINX_BACKEND/flaky';
matches [ map {/\[debug\] \S+ \*\d+ fanout (.*)/} nginx->log_lines(qr/ fanout /) ], [
    'task "a" queued',
    'task "a" started',
    $chosen,
    'connection to $TEST_NGINX_BACKEND opened',
    qr/^task "a" retries in [\d.]+ms after status 503$/,
    $chosen,
    'connection to $TEST_NGINX_BACKEND reused',
    'task "a" ended: status 200',
    'verdict Met: 1 succeeded, 0 failed, 0 open',
];



=== there are none at another level, or for another part of nginx
--- config
    location /info  { error_log logs/error.log info;        fanout_task a http://$TEST_NGINX_BACKEND; }
    location /event { error_log logs/error.log debug_event; fanout_task a http://$TEST_NGINX_BACKEND; }
    location /http  { error_log logs/error.log debug_http;  fanout_task a http://$TEST_NGINX_BACKEND; }
--- scenario
fetch($_) for '/info', '/event';
is scalar nginx->log_lines(qr/\[debug\].* fanout /), 0;
fetch('/http');
is scalar nginx->log_lines(qr/\[debug\].* fanout verdict/), 1;
