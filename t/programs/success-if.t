# fanout_success_if: a good status is not enough.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== false, null, no output and an error reject
--- backend
'/good'  => reply(200, '{"fine": 0}', 'Content-Type: text/plain'),
'/false' => reply_json('{"fine": false}'),
'/null'  => reply_json('{}'),
'/none'  => reply_json('{"none": true}'),
'/error' => reply(200, 'text'),
'/bad'   => reply_json('{"fine": true}', 500)
--- config
    location = /metrics { fanout_metrics; }
    location / {
        fanout_map good,false,null,none,error,bad http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_success_if 'select(.none | not).fine';
    }
--- request
GET /
--- error_code: 502
--- json
succeeded => 1, failed => 5, results => {
    good => { ok => true, rejected => undef },
    bad  => { ok => false, rejected => undef },
    map { $_ => { ok => false, status => 200, rejected => true, body => sub {1} } } qw(false null none error),
}
--- error_log
task "false" failed: rejected: status 200 from
cannot index "text"
--- scenario
is samples(fetch('/metrics')->{body})->{'fanout_tasks_total{location="/",outcome="rejected"}'}, 4;



=== the parameter beats the directive, and sees the result and the item
--- backend
'*' => reply(200, 'OK', 'X-Role: replica')
--- config
    fanout_success_if false;
    location / {
        fanout_task inherits http://$TEST_NGINX_BACKEND/;
        fanout_task off      http://$TEST_NGINX_BACKEND/ success_if=off;
        fanout_task text     http://$TEST_NGINX_BACKEND/ 'success_if=. == "OK" and $result.time_ms >= 0';
        fanout_map primary,replica http://$TEST_NGINX_BACKEND/ name=is 'success_if=$result.headers["x-role"] == [$fanout_item]';
        fanout_report_body off;
    }
--- request
GET /
--- error_code: 502
--- json
results => {
    (map { $_ => { ok => true, body => undef, headers => undef } } qw(off text is/replica)),
    map { $_ => { rejected => true } } qw(inherits is/primary),
}



=== a rejection is retried only on request, and gives no value
--- backend
'/job' => in_turn(map { reply_json(qq({"done": $_, "id": "$_"})) } qw(false false false true))
--- config
    fanout_success_if '.done or .target';
    location / {
        fanout_task job http://$TEST_NGINX_BACKEND/job;
        fanout_set $id job '"\\(.id)-\\($result.attempts)"';
        fanout_task next http://$TEST_NGINX_BACKEND/$id after=job;
        fanout_retries 5 backoff=1ms;
        location /poll {
            fanout_task job http://$TEST_NGINX_BACKEND/job;
            fanout_set $id job '"\\(.id)-\\($result.attempts)"';
            fanout_task next http://$TEST_NGINX_BACKEND/$id after=job;
            fanout_retries 5 backoff=1ms on=rejected;
        }
    }
--- scenario
matches fetch_json('/')->{results}, { job => { rejected => true, attempts => undef }, next => { error => 'dependency' } };
matches fetch_json('/poll')->{results}, { job => { ok => true, attempts => 3 }, next => { body => { target => '/true-3' } } };



=== a rejection says nothing against the server, and the format does not see it
--- backend
'/1' => reply(200, 'not JSON'),
'/2' => reply_json('{"a": 1}')
--- config
    location / {
        fanout_map 1,2 http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_success_if 'type == "object"';
        fanout_require 1;
        fanout_breaker 1;
        fanout_concurrency 1;
        fanout_format merge;
    }
--- request
GET /
--- response_body
{"a":1}
--- no_error_log
protocol
