# fanout_format bodies: one object, from each task's key to its body.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== JSON is embedded, text is a string, and a failure is null, in declared order
--- backend
'/z'   => [ delay(0.02), reply_json('{"b":1,"a":2}') ],
'/a'   => reply(200, "line \"one\"\n"),
'/bad' => reply_json({ secret => 1 }, 500)
--- config
    location / {
        fanout_map z,a,bad http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 2;
        fanout_format bodies;
    }
--- request
GET /
--- response_headers_like
Content-Type: application/json.*
Cache-Control: no-store
--- scenario
is answer =~ s/(?<=[:,{])\s+|\s+$//gr, '{"z":{"b":1,"a":2},"a":"line \"one\"\n","bad":null}';



=== empty, binary and broken bodies still make valid JSON with every key
--- backend
'/empty'  => reply(200),
'/binary' => reply(200, "\xff\x00"),
'/broken' => reply_json('{"a":')
--- config
    location / { fanout_map empty,binary,broken http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format bodies; }
--- request
GET /
--- json
empty => undef, binary => '/wA=', broken => '{"a":'
--- scenario
is_deeply [ sort keys decode_json(answer)->%* ], [qw(binary broken empty)];



=== a cancelled task is null, and no tasks make an empty object
--- backend
'/hang' => hang,
'/fast' => reply_json([1])
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_format bodies;
    }
    location /all { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format bodies; }
--- scenario
is_deeply fetch_json('/?do=hang,fast'), { hang => undef, fast => [1] };
is_deeply fetch_json('/all'), {};



=== an unmet requirement answers the report, without bodies
--- backend
'/bad' => reply(500, 'trace')
--- config
    location / { fanout_map good,bad http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format bodies; }
--- request
GET /
--- error_code: 502
--- json
results => { good => { ok => true, body => undef }, bad => { status => 500, body => undef } }, failed => 1
