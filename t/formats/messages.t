# What a client reads of a failure names no server. The operator still can see which it was.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Spool;

run_blocks;

__DATA__

=== no message has an address or a host name, whatever the error and the format
--- needs: nginx->built_with('http_ssl') && certificate('a', names => 'DNS:a.test')
--- dns
'empty.test' => [], 'lost.test' => 'servfail'
--- backend
'/hang' => hang, '/cut' => hangup, '/large' => reply(200, 'x' x 2000)
--- http_config
    upstream inner { server $TEST_NGINX_REFUSED; }
    upstream away  { server $TEST_NGINX_REFUSED down; }
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 ssl;
        ssl_certificate $TEST_NGINX_SANDBOX/a.crt;
        ssl_certificate_key $TEST_NGINX_SANDBOX/a.key;
    }
--- config eval
CORE::join '', 'resolver $TEST_NGINX_RESOLVER; fanout_max_body 1k;', map { <<"END" } qw(json ndjson bodies merge raw prometheus), 'jq .';
    location /@{[ s/ .*//r ]} {
        fanout_task refused http://inner/;
        fanout_task down    http://away/;
        fanout_task socket  http://unix:/nowhere/inner.sock:/;
        fanout_task unknown http://unknown.test/;
        fanout_task empty   http://empty.test/;
        fanout_task lost    http://lost.test/;
        fanout_task name    https://127.0.0.1:\$TEST_NGINX_PORT_1/ ssl_name=other.test;
        fanout_task hang    http://\$TEST_NGINX_BACKEND/hang timeout=200ms;
        fanout_task stalled http://\$TEST_NGINX_STALLED/ timeout=200ms;
        fanout_task cut     http://\$TEST_NGINX_BACKEND/cut;
        fanout_task large   http://\$TEST_NGINX_BACKEND/large;
        fanout_task host    http://inner.test\$request_method/;
        fanout_each http://inner/ name=pods;
        fanout_task after   http://inner/ after=pods;
        fanout_format $_;
    }
END
--- scenario
for (qw(json ndjson bodies merge raw prometheus jq)) {
    my @messages = fetch("/$_")->{body} =~ /"message":("(?:[^"\\]|\\.)+")/g;
    is scalar @messages, 14, $_;
    is_deeply [ grep {/127\.|\.test|inner|away/} @messages ], [], $_;
}
ok nginx->log_lines(qr/failed: .*$_.*, target/), "the log has $_" for '$TEST_NGINX_REFUSED', 'unknown\.test', 'other\.test', 'inner\.sock';



=== nor has that of a batch, of a stored job or of its refusal
--- spool
--- dns
'lost.test' => 'servfail'
--- config
    resolver $TEST_NGINX_RESOLVER;
    location /batch { fanout_batch http://$TEST_NGINX_REFUSED; }
    location /store { fanout_task t http://$TEST_NGINX_REFUSED/; fanout_require 0; fanout_stragglers persist; }
    location /each  { fanout_each http://lost.test/; fanout_require 0; fanout_stragglers persist; }
    location ~ ^/jobs/(\w+)$ { fanout_job $1; }
--- scenario
matches batch([ item(1, '/') ]), [ { status => 502, body => { error => { message => qr/^Connection refused/ } } } ];
like job_when(post_job('/store'), sub { $_->{results}{t}{attempts} })->{results}{t}{message}, qr/^waits for a retry after connect: Connection refused/;
matches fetch('/each'), { status => 503, body => sub { /cannot resolve/ && !/lost\.test/ } };
ok nginx->log_lines(qr/cannot resolve "lost\.test"/);



=== the report that stands in for a page keys the servers of a fanout_each by position
--- http_config
    upstream pods { server $TEST_NGINX_BACKEND; server $TEST_NGINX_REFUSED; }
--- dns
'lost.test' => 'servfail'
--- config
    resolver $TEST_NGINX_RESOLVER;
    add_header X-Failed $fanout_failed_tasks always;
    location /jq    { fanout_each http://pods/; fanout_format jq .; }
    location /raw   { fanout_each http://pods/; fanout_format raw; }
    location /lost  { fanout_each http://lost.test/; fanout_format raw; }
    location /merge { fanout_each http://pods/ name=pods; fanout_each http://lost.test/ name=more; fanout_format merge; }
    location /json  { fanout_each http://pods/; }
--- scenario
my %keys = (jq => [ 0, 1 ], raw => [ 0, 1 ], lost => [0], merge => [qw(pods/0 pods/1 more/0)], json => [ '$TEST_NGINX_BACKEND', '$TEST_NGINX_REFUSED' ]);
is_deeply report_keys(fetch("/$_")->{body}), $keys{$_}, $_ for sort keys %keys;
is fetch('/raw')->{headers}{'x-failed'}, '$TEST_NGINX_REFUSED', 'the variable is the operator\'s';



=== the waterfall and fanout_report_timing name the server
--- http_config
    upstream inner { server $TEST_NGINX_REFUSED; }
--- config
    location /html   { fanout_task a http://inner/; fanout_format html; }
    location /timing { fanout_task a http://inner/; fanout_report_timing on; }
--- scenario
like fetch('/html')->{body}, qr/$TEST_NGINX_REFUSED: Connection refused/;
matches fetch_json('/timing')->{results}{a}, { server => '$TEST_NGINX_REFUSED', message => qr/^Connection refused/ };
