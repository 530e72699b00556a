# What large, deep and awkward input does to programs, and to the worker.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a program that never ends shares the worker, and stops when its client leaves
--- config
    fanout_program_timeout 1h;
    location /ping { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq '[range(100000)] | add'; }
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq '"running" | debug | until(false; .)';
    }
    location /metrics { fanout_metrics; }
--- log_level: debug
--- scenario
my $held = sub { fetch('/metrics')->{body} =~ /^fanout_buffered_bytes\S* (\d+)/m ? $1 : die 'no gauge' };
my @clients = map { start('/') } 1 .. 20;
wait_until 'all are running', sub { nginx->log_lines(qr/\[debug\].*program: "running"/) == 20 };
is fetch('/ping')->{body}, "4999950000\n";
cmp_ok $held->(), '>', 20 * 64 * 1024;

$_->reset for @clients;
ok wait_until 'all have stopped', sub { $held->() < 64 * 1024 };



=== a reload waits for a program
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq 'now as $start | until(now - $start > 1; .) | "done"';
    }
--- scenario
my $client = start('/');
backend->wait_for(requests => 1);
nginx->reload;
matches $client->response, { status => 200, body => qq("done"\n) };



=== a run fails at its limit of time, memory or stack, and try cannot catch that
--- http_config
    fanout_max_memory 64m;
--- config
    location /time {
        fanout_program_timeout 100ms;
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq '("a" * 24000 + "x" | test($arg_q))? // 0';
    }
    location /memory { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq '[range($arg_n | tonumber)]? | length'; }
    location /stack  { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq 'def f: 1 + f; f? // 0'; }
--- scenario
for (
    [ '/time?q=((.?){100}){100}x', qr/it ran longer than fanout_program_timeout \(100ms\)/ ],
    [ '/memory?n=1e15',            qr/it has no room for its values: .*fanout_max_memory/ ],
    [ '/stack',                    qr/it needs more than 16777216 bytes of stack/ ],
    )
{
    matches fetch($_->[0]), { status => 502, body => qr/"code":"program"/ };
    is scalar nginx->log_lines($_->[1]), 1;
}
is fetch('/time?q=x$')->{body},    "true\n";
is fetch('/memory?n=1e6')->{body}, "1000000\n";



=== each other use of a program fails in its own way at a limit
--- config
    fanout_program_timeout 50ms;
    location /judge { fanout_task a http://$TEST_NGINX_BACKEND/ 'success_if=until(false; .)'; }
    location /set {
        fanout_set $v $args 'until(false; .)';
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq '[$v]';
    }
--- scenario
matches fetch_json('/judge')->{results}{a}, { ok => false, status => 200, rejected => true };
is fetch('/set')->{body}, "[null]\n";



=== every kind of program takes a large body, and clients may leave meanwhile
--- backend
'/large' => reply_json('[' . join(',', ('{"n":1}') x 50_000) . ']')
--- config
    location / {
        fanout_map 1,2,3 http://$TEST_NGINX_BACKEND/large name=all;
        fanout_success_if 'length > 0';
        fanout_agree .;
        fanout_set $sum all '[.[][].n] | add';
        fanout_format jq '[$sum, (.all | map(length)), $results.all["3"].agrees]';
    }
--- scenario
my @leaving = map { start('/') } 1 .. 6;
backend->wait_for(requests => 18);
$_->reset for @leaving;
is fetch('/')->{body}, "[150000,[50000,50000,50000],true]\n";



=== a body's index counts towards fanout_max_memory, where a program reads it
--- http_config
    fanout_max_memory 16m;
--- backend
'/swells' => reply_json('[' . '{},' x 1_300_000 . '{}]'),
'/fits'   => reply_json('[' . '{},' x 500_000 . '{}]')
--- config
    location /format { fanout_task a http://$TEST_NGINX_BACKEND/$arg_a; fanout_format jq '.a | length'; }
    location /judge  { fanout_task a http://$TEST_NGINX_BACKEND/$arg_a success_if=length; fanout_report_body off; }
    location /unread {
        fanout_task a http://$TEST_NGINX_BACKEND/swells success_if=$result.status;
        fanout_task b http://$TEST_NGINX_BACKEND/;
        fanout_format jq .b.method;
    }
    location /once {
        fanout_task a http://$TEST_NGINX_BACKEND/fits success_if=length;
        fanout_set $size a length;
        fanout_agree length;
        fanout_format jq '[$size, (.a, $results.a.body | length)]';
    }
--- scenario
matches fetch('/format?a=swells'), { status => 503, body => qr/"overloaded".*fanout_max_memory.*"results"/ };
matches fetch_json('/judge?a=swells')->{results}{a}, { error => 'overloaded', rejected => undef };
is fetch('/unread')->{body}, qq("GET"\n);

# There is room for one copy of it, which must also be given back each time.
is fetch('/once')->{body}, "[500001,500001,500001]\n" for 1 .. 3;



=== a function may call itself 2,000 times
--- needs: !nginx->sanitized
--- config
    location / {
        fanout_set $v $request_body 'def count($n): if $n == 0 then 0 else 1 + count($n - 1) end; count(2000)';
        fanout_format jq $v;
    }
--- request
POST /
1
--- response_body
2000



=== 512 levels are JSON, in a small body and in a large one, and more are a string
--- needs: !nginx->sanitized
--- backend
'*' => sub ($request) {
    my ($depth, $padding) = $request->{path} =~ /(\d+)/g;
    reply_json('{"a":' x $depth . '1' . '}' x $depth . ' ' x $padding);
}
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND;
        fanout_agree .;
        fanout_format jq '.a | [type, (objects | walk(.) | . * . | setpath([paths] | last; 2) | tojson | fromjson | [..] | length)]';
    }
--- scenario
is fetch("/512/$_")->{body}, qq(["object",513]\n) for 0, 300_000;
is fetch("/$_/0")->{body}, qq(["string"]\n) for 513, 200_000;



=== an answer is limited too
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_max_buffered 10k;
        fanout_format jq '[range(10000)]';
    }
--- request
GET /
--- error_code: 502
--- error_log
the value is longer than 10240 bytes



=== a program before or after the tasks is not waited for past fanout_timeout
--- backend
'*' => reply_json('"' . 'x' x 300_000 . '"')
--- config
    fanout_timeout 1s;
    location /before {
        fanout_set $v $request_body 'now as $start | until(now - $start > 3; .)';
        fanout_task a http://$TEST_NGINX_BACKEND/;
    }
    location /after {
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq 'now as $start | until(now - $start > 3; .)';
    }
--- scenario
my @clients = (start('/after'), start('POST /before', body => '"' . 'x' x 300_000 . '"'));
matches $_->response, { status => 504, body => qr/"code":"timeout".*a program did not end/ } for @clients;



=== replacing and reducing take memory in proportion to their input
--- needs: !nginx->sanitized
--- config
    location / {
        fanout_set $v $request_body '[(.text | gsub("a"; "bb")), reduce range(4000) as $n ({}; .["\\($n)"] = (try $n catch 0))]';
        fanout_task a http://$TEST_NGINX_BACKEND/;
        fanout_format jq '$v | map(length)';
    }
--- scenario
my $before = nginx->memory('VmHWM');
is fetch('POST /', body => encode_json { text => 'a' x 20_000 })->{body}, "[40000,4000]\n";
cmp_ok nginx->memory('VmHWM') - $before, '<', 64 * 1024;



=== what a large program took goes back to the system
--- needs: !nginx->sanitized
--- backend
'*' => reply_json('[' . '{"a":"b"},' x 400_000 . '{}]')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq '.a | map(.b = [1]) | length'; }
--- scenario
my $before = nginx->memory;
is $_->response->{body}, "400001\n" for map { start('/') } 1 .. 3;
cmp_ok nginx->memory('VmHWM') - $before, '>', 80 * 1024;
ok wait_until 'it is back', sub { nginx->memory - $before < 20 * 1024 };
