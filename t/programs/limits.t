# What large, deep and awkward input does to programs, and to the worker.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a large input is worked on off the worker, which serves others meanwhile
--- needs: nginx->built_with('threads')
--- backend
'/large' => reply_json('"' . 'x' x 300_000 . '"')
--- config
    location /ping { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq .a.method; }
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/large;
        fanout_format jq '(.a | length) as $size | now as $start | until(now - $start > 2; .) | $size';
    }
--- scenario
my $client = start('/');
my $worker = nginx->worker;

# Field 14 of a thread's stat is its CPU time in user mode.
wait_until 'another thread is at work', sub {
    grep { !m{/$worker$} && (split ' ', read_file("$_/stat") =~ s/.*\) //r)[11] > 5 } glob "/proc/$worker/task/*";
};
is fetch('/ping')->{body}, qq("GET"\n);
nginx->reload;
matches $client->response, { status => 200, body => "300000\n" }, 'and a reload waits for it';



=== every kind of program takes a large body, and clients may leave meanwhile
--- needs: nginx->built_with('threads')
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



=== parsed input counts towards fanout_max_memory, where a program reads it
--- needs: nginx->built_with('threads')
--- http_config
    fanout_max_memory 32m;
--- backend
'/swells' => reply_json('[' . '{},' x 500_000 . '{}]'),
'/fits'   => reply_json('[' . '{},' x 100_000 . '{}]')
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
is fetch('/once')->{body}, "[100001,100001,100001]\n" for 1 .. 3;



=== 512 levels are JSON, on the worker and on a thread, and more are a string
--- needs: nginx->built_with('threads')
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
--- needs: nginx->built_with('threads')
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
--- needs: nginx->built_with('threads') && !nginx->sanitized
--- backend
'*' => reply_json('[' . '{"a":"b"},' x 300_000 . '0]')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq '.a | length'; }
--- scenario
my $before = nginx->memory;
is $_->response->{body}, "300001\n" for map { start('/') } 1 .. 3;
cmp_ok nginx->memory('VmHWM') - $before, '>', 80 * 1024;
ok wait_until 'it is back', sub { nginx->memory - $before < 20 * 1024 };
