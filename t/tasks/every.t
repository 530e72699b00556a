# fanout_every: a fan-out on a timer.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Spool;

run_blocks;

__DATA__

=== one worker runs it at start-up, and clients still can
--- workers: 3
--- fleet: 2
--- http_config
    proxy_cache_path $TEST_NGINX_SANDBOX/cache keys_zone=cache:1m;
--- config
    location / { fanout_each http://fleet/warm; fanout_every 1h; if ($arg_a) { set $a 1; } }
--- scenario
backend->wait_for(requests => 2);
is fetch('PURGE /')->{status}, 200;
matches backend->requests, [ map { +{ method => $_, target => '/warm' } } qw(GET GET PURGE PURGE) ];

nginx->wait_for_exit(nginx->reload);
backend->wait_for(requests => 6);



=== it goes on, with chains, and is logged and counted
--- backend
'/pages' => reply_json([ 'a', 'b' ])
--- config
    location /warm {
        fanout_task list http://$TEST_NGINX_BACKEND/pages;
        fanout_set $pages list '';
        fanout_map $pages http://$TEST_NGINX_BACKEND/page/$fanout_item name=page after=list;
        fanout_format ndjson;
        fanout_log $TEST_NGINX_SANDBOX/every.log;
        fanout_every 20ms;
    }
    location = /metrics { fanout_metrics; }
--- scenario
wait_until 'it has run thrice', sub { fetch('/metrics')->{body} =~ m{^fanout_requests_total\{location="/warm",status="200"\} (\d+)}m && $1 >= 3 };
cmp_ok scalar backend->requests("/page/$_")->@*, '>=', 3 for qw(a b);

my @lines = map { decode_json $_ } (split /\n/, read_file "$TEST_NGINX_SANDBOX/every.log")[ 0 .. 3 ];
matches \@lines, [ ({ location => '/warm', ok => true, request_id => $lines[0]{request_id} }) x 3, { request_id => qr/^(?!$lines[0]{request_id})\w{32}$/ } ];



=== a tick is skipped while the last run goes on
--- spool
--- backend
'/tick' => reply(200),
'*'     => [ gate, reply(200) ]
--- config
    location /tick   { fanout_task t http://$TEST_NGINX_BACKEND/tick; fanout_every 10ms; }
    location /wait   { fanout_task t http://$TEST_NGINX_BACKEND/wait; fanout_every 10ms; }
    location /detach { fanout_task t http://$TEST_NGINX_BACKEND/detach; fanout_every 10ms; fanout_require 0; fanout_stragglers detach; }
    location /store  { fanout_task t http://$TEST_NGINX_REFUSED/; fanout_every 10ms; fanout_stragglers persist; fanout_retries 9 backoff=1h; fanout_timeout 24h; }
    location = /metrics { fanout_metrics; }
--- scenario
wait_until 'many ticks have passed', sub { backend->requests('/tick')->@* > 30 };
is scalar backend->requests($_)->@*, 1, $_ for qw(/wait /detach);
is pending_tasks, 1;

backend->release;
ok wait_until "$_ goes on", sub { backend->requests($_)->@* > 3 } for qw(/wait /detach);



=== a worker that takes the place of a dead one takes over the timer
--- workers: 2
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_every 1h; }
--- expected_alert: exited on signal 9
--- scenario
backend->wait_for(requests => 1);
nginx->kill_workers;
ok backend->wait_for(requests => 2);
