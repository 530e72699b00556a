# Tasks that do not count (optional), and tasks that are left out (if=).

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== an optional failure is reported, but does not count against the requirement
--- backend
'/bad' => reply(500)
--- config
    location / {
        fanout_task main  http://$TEST_NGINX_BACKEND/;
        fanout_task extra http://$TEST_NGINX_BACKEND/bad optional;
    }
--- request
GET /
--- response_headers
Cache-Control: no-store
--- json
results => { extra => { ok => false, status => 500 } }, succeeded => 1, failed => 1



=== an optional success does not count for it, nor toward a majority's size
--- backend
'/bad' => reply(500)
--- config
    location /one {
        fanout_task main  http://$TEST_NGINX_BACKEND/bad;
        fanout_task extra http://$TEST_NGINX_BACKEND/ optional;
        fanout_require 1;
    }
    location /majority {
        fanout_task main  http://$TEST_NGINX_BACKEND/;
        fanout_map  a,b,c http://$TEST_NGINX_BACKEND/bad name=extra optional;
        fanout_require majority;
    }
    location /only-optional { fanout_task extra http://$TEST_NGINX_BACKEND/bad optional; }
--- scenario
is fetch('/one')->{status},           502;
is fetch('/majority')->{status},      200;
is fetch('/only-optional')->{status}, 200;



=== an optional task is a straggler like any other
--- backend
'/main'  => [ gather(2), reply(200) ],
'/extra' => [ gather(2), gate, reply(200) ]
--- config
    location /cancel {
        fanout_task main  http://$TEST_NGINX_BACKEND/main;
        fanout_task extra http://$TEST_NGINX_BACKEND/extra optional;
        fanout_stragglers cancel;
    }
    location /wait {
        fanout_task main  http://$TEST_NGINX_BACKEND/main;
        fanout_task extra http://$TEST_NGINX_BACKEND/extra optional;
    }
--- scenario
is_deeply outcomes(fetch('/cancel')->{body}), { main => 200, extra => 'cancelled' };

my $client = start('/wait');
backend->wait_for(requests => 4);
backend->wait_for(in_flight => 1);
ok !$client->answered, 'the answer waits';
backend->release;
is_deeply outcomes($client->response->{body}), { main => 200, extra => 200 };



=== an optional failure does not make a fan-out fail fast
--- backend
'/bad'  => reply(500),
'/main' => [ gate, reply(200) ]
--- config
    location / {
        fanout_task extra http://$TEST_NGINX_BACKEND/bad optional;
        fanout_task main  http://$TEST_NGINX_BACKEND/main;
        fanout_stragglers cancel;
    }
--- scenario
my $client = start('/');
nginx->wait_for_log(qr/fanout task "extra" failed/);
backend->release;
is $client->response->{status}, 200;



=== if= leaves a task out for an empty value or 0, and for nothing else
--- config
    location / {
        fanout_task always http://$TEST_NGINX_BACKEND/always;
        fanout_task maybe  http://$TEST_NGINX_BACKEND/maybe if=$arg_on;
    }
--- scenario
is_deeply outcomes(fetch("/?$_")->{body}), { always => 200 }, "out: ?$_" for '', 'on=', 'on=0';
is_deeply backend->requests('/maybe'), [];
is_deeply outcomes(fetch("/?on=$_")->{body}), { always => 200, maybe => 200 }, "in: $_" for qw(1 00 false);



=== if= leaves out whole groups, and with every task out the answer is an empty 200
--- fleet: 2
--- config
    location / {
        fanout_each http://fleet name=pod if=$arg_pods;
        fanout_map a,b http://$TEST_NGINX_BACKEND/ name=item if=$arg_items;
    }
--- request
GET /
--- json
results => exactly({}), succeeded => 0, failed => 0, unfinished => 0
--- scenario
is_deeply report_keys(fetch('/?items=1')->{body}), [qw(item/a item/b)];
is_deeply report_keys(fetch('/?pods=1')->{body}),  [ map {"pod/$_"} backend->fleet ];
