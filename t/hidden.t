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
