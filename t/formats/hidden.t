# hidden: a task's body and headers appear in no answer.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== in every format, while fanout_set still sees them
--- backend
'/token'        => reply_json('["secret"]', 200, 'Set-Cookie: secret'),
'/secret/1'     => reply_json('{"a": 1}'),
'/secret/scrape' => reply(200, "a 1\n")
--- config eval
CORE::join '', map { <<"END" } qw(json ndjson html bodies merge raw prometheus);
    location /$_ {
        fanout_task token http://\$TEST_NGINX_BACKEND/token hidden;
        fanout_task rival http://\$TEST_NGINX_BACKEND/token hidden;
        fanout_set \$token token /0;
        fanout_task data http://\$TEST_NGINX_BACKEND/\$token/\$arg_path after=token;
        fanout_report_headers Set-Cookie;
        fanout_pass_header @{[ /ndjson/ ? 'off' : 'Set-Cookie' ]};
        fanout_format $_;
    }
END
--- scenario
for (qw(json ndjson html bodies merge raw prometheus)) {
    my $response = fetch("/$_?path=" . (/prometheus/ ? 'scrape' : 1));
    is $response->{status}, 200, $_;
    unlike join(' ', $response->{body}, $response->{headers}->%*), qr/secret/, $_;
}
matches fetch_json('/json?path=1')->{results}, { token => { ok => true, status => 200 }, data => { body => { a => 1 } } };
is fetch('/bodies?path=1')->{body}, qq({"data":{"a": 1}}\n);



=== a program sees them
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/path hidden;
        fanout_format jq '[.a.target, $results.a.body.target]';
    }
--- request
GET /
--- response_body
["/path","/path"]



=== of a hidden failure only the status is passed
--- backend
'*' => reply(401, 'secret', 'X-Secret: 1')
--- config
    location / {
        fanout_task token http://$TEST_NGINX_BACKEND/ hidden;
        fanout_pass_status 401;
    }
--- request
GET /
--- error_code: 401
--- response_headers
!X-Secret
--- response_body eval
''



=== the tasks of a list from a hidden task are keyed by position, except for programs and in bodies
--- backend
'/list'    => reply_json({ keys => [ 'secret-a', 'secret-b' ], host => 'secret!', objects => [ undef, { id => 1 } ] }),
'/secret-b' => reply(500),
'*'        => reply_json({})
--- config eval
CORE::join '', map { <<"END" } qw(json ndjson html merge bodies), 'jq "[(.items | keys), $results.later.message]"';
    location /@{[ s/ .*//r ]} {
        fanout_task list http://\$TEST_NGINX_BACKEND/list hidden;
        fanout_set  \$keys list /keys;
        fanout_set  \$host list /host;
        fanout_set  \$objects list /objects;
        fanout_map  \$keys http://\$TEST_NGINX_BACKEND/\$fanout_item name=items after=list;
        fanout_map  \$objects http://\$TEST_NGINX_BACKEND/ name=objects after=list;
        fanout_task later http://\$TEST_NGINX_BACKEND/ after=items;
        fanout_task dots  http://\$TEST_NGINX_BACKEND/\$host/.. after=list;
        fanout_task verb  http://\$TEST_NGINX_BACKEND/ method=(\$host) after=list;
        fanout_each http://\$host/ name=hosts after=list;
        fanout_require @{[ /^(bodies|jq)/ ? 1 : 'all' ]};
        fanout_format $_;
        add_header X-Failed \$fanout_failed_tasks always;
        add_header Server-Timing \$fanout_server_timing always;
    }
END
--- scenario
for (qw(json ndjson html merge)) {
    my $response = fetch "/$_";
    unlike join(' ', $response->{body}, $response->{headers}->%*), qr/secret/, $_;
}
my $response = fetch '/json';
is_deeply report_keys($response->{body}), [qw(list items/0 items/1 objects/1 later dots verb hosts)];
is $response->{headers}{'x-failed'}, 'items/1,later,dots,verb,hosts';
ok nginx->log_lines(qr{task "items/secret-b" failed}), 'the log has the key';

matches fetch_json('/bodies'), { 'items/secret-a' => {} };
is_deeply fetch_json('/jq'), [ [ 'secret-a', 'secret-b' ], '"items" did not succeed' ];



=== so are those of a list that was made from such a value
--- backend
'/list' => reply_json(['secret']), '*' => reply_json({})
--- config
    location / {
        fanout_task list http://$TEST_NGINX_BACKEND/list hidden;
        fanout_set  $again first 'keys | map(. + "!")';
        fanout_set  $keys list "";
        fanout_map  $keys  http://$TEST_NGINX_BACKEND/ name=first after=list;
        fanout_map  $again http://$TEST_NGINX_BACKEND/ name=second after=first;
    }
--- request
GET /
--- json
results => exactly { map { $_ => { ok => true } } qw(list first/0 second/0) }
