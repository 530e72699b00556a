# fanout_format jq: the answer is the value of a program.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== the input is what bodies gives
--- backend
'/json'   => reply_json('{"n": 1.10, "big": 12345678901234567890123}'),
'/text'   => reply(200, '{"says":"text"}', 'Content-Type: text/plain'),
'/broken' => reply_json('{"a":'),
'/binary' => reply(200, "\xff\x00"),
'/empty'  => reply(204),
'/failed' => reply_json('{"why":"busy"}', 503)
--- config
    location / {
        fanout_map json,text,broken,binary,empty,failed http://$TEST_NGINX_BACKEND/$fanout_item optional;
        fanout_format jq .;
    }
--- request
GET /
--- response_headers
Content-Type: application/json
Cache-Control: no-store
--- response_body
{"json":{"n":1.10,"big":12345678901234567890123},"text":"{\"says\":\"text\"}","broken":"{\"a\":","binary":"/wA=","empty":null,"failed":null}



=== a named group is an object of its own keys, in the input and in $results
--- config
    location / {
        fanout_task one http://$TEST_NGINX_BACKEND/1;
        fanout_map 1,a/b,gone http://$TEST_NGINX_BACKEND/$fanout_item name=many optional;
        fanout_map ""  http://$TEST_NGINX_BACKEND/ name=none;
        fanout_map 1   http://$TEST_NGINX_BACKEND/ name=left if=0;
        fanout_set $missing one /missing;
        fanout_map $missing http://$TEST_NGINX_BACKEND/ name=unknown after=one optional;
        fanout_report_headers ETag;
        fanout_format jq '{input: ., results: $results}';
    }
--- backend
'/1'     => reply_json('1', 200, 'ETag: "one"', 'X-Other: no'),
'/a%2Fb' => reply_json('2'),
'/gone'  => reply_json('"why"', 404)
--- request
GET /
--- json
input => exactly({ one => 1, many => exactly({ 1 => 1, 'a/b' => 2, gone => undef }), none => exactly({}), unknown => undef }),
results => exactly {
    one     => exactly({ ok => true, status => 200, start_ms => qr/^\d+$/, time_ms => qr/^\d+$/, headers => exactly({ etag => ['"one"'] }), body => 1 }),
    many    => { 'a/b' => { ok => true }, gone => { ok => false, status => 404, body => 'why' } },
    none    => exactly({}),
    unknown => { ok => false, error => 'dependency' },
}



=== nginx's variables are strings or null, and never code
--- config
    location ~ ^/(?<part>.*) {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq '1 as $uri | [$arg_n, $arg_empty, $arg_absent, $http_x_text, $part, $uri]';
    }
--- request
GET /%ff?n=1&empty=
--- more_headers
X-Text: " | halt # \(env)
--- response_body eval
qq(["1","",null,"\\" | halt # \\\\(env)","\xef\xbf\xbd",1]\n)



=== a fanout_set variable is its JSON value
--- backend
'*' => reply_json('{"list": [1, 2.50], "text": "a"}')
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_set $list a /list;
        fanout_set $text a .text;
        fanout_set $none a .none;
        fanout_format jq '{$list, $text, $none}';
    }
--- request
GET /
--- response_headers
!Cache-Control
--- response_body
{"list":[1,2.50],"text":"a","none":null}



=== an error is a 502, and its text goes only to the log
--- backend
'*' => reply_json('"secret\n"')
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq '.a + 1';
    }
--- request
GET /
--- error_code: 502
--- response_headers
Cache-Control: no-store
--- response_body
{"error":{"code":"program","message":"the answer's program failed"}}
--- error_log
the program of fanout_format failed: cannot calculate "secret\n" + 1



=== an unmet requirement answers as with bodies
--- backend
'/bad' => reply(500, 'secret')
--- config
    location / {
        fanout_map good,bad http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_format jq 'error("it ran")';
    }
--- request
GET /
--- error_code: 502
--- json
failed => 1, results => { good => { ok => true, body => undef }, bad => { status => 500, body => undef } }
--- no_error_log
it ran



=== from a file, inherited, and replaced with the format
--- before
write_file "$TEST_NGINX_SANDBOX/a.jq", "# A comment.\n.a\n| .target\n"
--- config
    location /inherits { fanout_task a http://$TEST_NGINX_BACKEND/x; }
    location /replaces { fanout_task a http://$TEST_NGINX_BACKEND/x; fanout_format bodies; }
--- scenario
nginx->reload(sub { s{(?=location /inherits)}{fanout_format jq file=$TEST_NGINX_SANDBOX/a.jq;} });
is fetch('/inherits')->{body}, qq("/x"\n);
matches fetch_json('/replaces'), { a => { target => '/x' } };



=== tasks that go on after the answer are null, and still get their values
--- backend
'/slow' => [ gate('slow'), reply_json('2') ],
'/fast' => reply_json('1')
--- config
    location / {
        fanout_map fast,slow http://$TEST_NGINX_BACKEND/$fanout_item name=parts;
        fanout_set $sum parts add;
        fanout_task last http://$TEST_NGINX_BACKEND/sum/$sum after=parts;
        fanout_require 1;
        fanout_stragglers detach;
        fanout_format jq '[.parts, $sum, $results.parts.slow.error]';
    }
--- request
GET /
--- response_body
[{"fast":1,"slow":null},null,"pending"]
--- scenario
backend->release('slow');
backend->wait_for(requests => 3);
is backend->requests->[2]{path}, '/sum/3';
