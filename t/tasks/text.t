# Text stays text: no variable's value changes the shape of a request or a log.

use lib 't/lib';
use Test::Fanout;

sub with_value { my ($path, $value) = @_; fetch_json($path, headers => ["X-Value: $value"])->{results}{a} }

run_blocks;

__DATA__

=== a line break in the client's path adds no request and no header
--- config
    location /target    { fanout_task a http://$TEST_NGINX_BACKEND$uri; }
    location /query     { fanout_task a http://$TEST_NGINX_BACKEND/?from=$uri; }
    location /rewritten { rewrite (?s)^(.*)$ /x$1 break; fanout_task a http://$TEST_NGINX_BACKEND; }
    location /header    { fanout_task a http://$TEST_NGINX_BACKEND/ "header=X-Path: $uri"; }
    location /setting   { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_set_header X-Path $uri; }
    location /method    { fanout_task a http://$TEST_NGINX_BACKEND/ method=GET$uri; }
--- scenario
my $tail = '%20HTTP/1.1%0D%0AX-Added:%201%0D%0A%0D%0AGET%20/second';
is fetch_json("/$_$tail")->{succeeded}, 1, $_ for qw(target query rewritten);
for my $break ($tail, '%0AX-Added:%201', '%0DX-Added:%201') {
    is fetch_json("/$_$break")->{results}{a}{error}, 'invalid', $_ for qw(header setting method);
}
matches backend->requests, [ ({ target => qr/\Q$tail\E$/, headers => { 'x-added' => undef } }) x 3 ];
is nginx->log_lines(qr/^(?!\d{4}\/)|\r/), 0, 'nor a line to the log';



=== in a target, only the bytes that it cannot hold are encoded
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/items/$http_x_value; }
--- scenario
my %target = (
    'a b'         => 'a%20b',
    "caf\xc3\xa9" => 'caf%C3%A9',
    "\xff\x7f"    => '%FF%7F',
    'a#b'         => 'a%23b',
    'a/b?c=d&e'   => 'a/b?c=d&e',
    'a%20b'       => 'a%20b',
    '$uri'        => '$uri',
    '...'         => '...',
    '.a/b./..c'   => '.a/b./..c',
    'a?b=/../'    => 'a?b=/../',
);
is with_value('/', $_)->{body}{target}, "/items/$target{$_}" for sort keys %target;



=== a dot segment is invalid, however it is written
--- config
    location /     { fanout_task a http://$TEST_NGINX_BACKEND/public/$http_x_value; }
    location /two  { fanout_task a http://$TEST_NGINX_BACKEND/public/.$http_x_value/x; }
    location /each { fanout_each http://$TEST_NGINX_BACKEND/public/$http_x_value; }
--- scenario
is with_value('/', $_)->{error}, 'invalid', $_ for qw(.. . ../admin a/../b a/./b ..?q %2e%2e/admin .%2E/a ..%2Fadmin a%2f..%2fb);
is with_value('/two', '.')->{error}, 'invalid', 'made of a literal and a variable';
matches [ values fetch_json('/each', headers => ['X-Value: ..'])->{results}->%* ], [ { error => 'invalid' } ];
is backend->stats->{connections}, 0, 'nothing is sent';



=== a variable cannot change a host that is complete without it
--- fleet: 1
--- config
    resolver $TEST_NGINX_RESOLVER;
    location /name { fanout_task a http://fleet$http_x_value; }
    location /port { fanout_task a http://$TEST_NGINX_BACKEND$http_x_value; }
    location /two  { fanout_task a http://fleet$arg_absent$http_x_value/tail; }
--- scenario
for my $path (qw(/name /port /two)) {
    is with_value($path, $_)->{error}, 'invalid', "$path with $_"
        for '.other.test', '@127.0.0.2:$TEST_NGINX_BACKEND_PORT/', ':$TEST_NGINX_BACKEND_PORT/', 'x', '#', '\\x';
}
is backend->stats->{connections}, 0, 'nothing is sent';
is_deeply backend->queries, [], 'nor looked up';

is with_value('/name', '/path')->{body}{target}, '/path';
is with_value('/name', '?query')->{body}{target}, '/?query';
is with_value('/name', '//other.test/')->{body}{headers}{host}, 'fleet';
is fetch_json('/name')->{results}{a}{ok}, true, 'an empty value is fine';



=== a variable inside a name cannot leave the operator's domain
--- config
    resolver $TEST_NGINX_RESOLVER;
    location / { fanout_task a http://shard-$http_x_value.internal.test:$TEST_NGINX_BACKEND_PORT/; }
--- scenario
is with_value('/', $_)->{error}, 'invalid', $_ for 'x.other.test/', 'x.other.test?', 'x.other.test#', 'x@other', 'x y';
is_deeply backend->queries, [], 'nothing is looked up';



=== in a JSON body every variable is escaped, and in another none is
--- config
    location /json  { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"v":"$http_x_value","uri":"$uri"}'; }
    location /typed {
        fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body=["$http_x_value"]';
        fanout_set_header Content-Type "Application/Merge-Patch+JSON; charset=utf-8";
    }
    location /plain {
        fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=v=$http_x_value "header=Content-Type: text/plain";
    }
--- scenario
my $value = qq{a","admin":true,"b":"\\ caf\xc3\xa9};
with_value($_, $value) for '/json%0A%01%09', '/typed', '/plain';
my ($json, $typed, $plain) = map { $_->{body} } backend->requests->@*;
is $plain, "v=$value";
utf8::decode $value;
is_deeply decode_json($json), { v => $value, uri => "/json\n\x01\t" };
is_deeply decode_json($typed), [$value];



=== bytes that are not UTF-8 never make a JSON body invalid
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body=["$http_x_value"]'; }
--- scenario
my $result = with_value('/', "caf\xe9");
ok $result->{ok} ? decode_json(backend->requests->[0]{body})->[0] =~ /^caf/ : $result->{error} eq 'invalid';
