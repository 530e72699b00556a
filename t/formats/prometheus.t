# fanout_format prometheus: many expositions as one.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== families are joined in first-seen order, and each sample is labelled
--- backend
'/a' => [ delay(0.02), reply(200, "# HELP z Last letter.\n# TYPE z gauge\nz 1\n# TYPE m counter\nm{k=\"v\",} 2\n") ],
'/b' => reply(200, "# TYPE b gauge\r\nb{} NaN\r\n\r\n# HELP z Other words.\r\n# TYPE z gauge\r\nz 1.10")
--- config
    location / { fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format prometheus; }
--- request
GET /
--- response_headers_like
Content-Type: text/plain; version=0\.0\.4.*
--- scenario
is_deeply samples(answer), {
    'z{fanout_task="a"}'         => 1,
    'z{fanout_task="b"}'         => '1.10',
    'm{fanout_task="a",k="v"}'   => 2,
    'b{fanout_task="b"}'         => 'NaN',
    'fanout_up{fanout_task="a"}' => 1,
    'fanout_up{fanout_task="b"}' => 1,
};
is_deeply [ grep { $_ ne 'fanout_up' } answer =~ /^(\w+)/mg ], [qw(z z m b)];
is_deeply [ answer =~ /^# (\w+ z .*)/mg ], [ 'HELP z Last letter.', 'TYPE z gauge' ];



=== a key is escaped as a label, and a server that sends no metrics is down
--- backend
'/page' => reply(200, "<html>\n<p>It works</p>\n"),
'/bad'  => reply(500, "leaked 1\n"),
'*'     => reply(200, "x 1\n")
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item optional; fanout_format prometheus; }
--- request
GET /?do=a%22b%5Cc%0Ad,page,bad
--- scenario
is_deeply samples(answer), {
    'x{fanout_task="a\"b\\\\c\nd"}'         => 1,
    'fanout_up{fanout_task="a\"b\\\\c\nd"}' => 1,
    'fanout_up{fanout_task="page"}'         => 0,
    'fanout_up{fanout_task="bad"}'          => 0,
};



=== an unmet requirement answers the report, without bodies
--- backend
'*' => reply(200, "x 1\n")
--- config
    location / {
        fanout_task live http://$TEST_NGINX_BACKEND/;
        fanout_task dead http://$TEST_NGINX_REFUSED/;
        fanout_format prometheus;
    }
--- request
GET /
--- error_code: 502
--- json
results => { live => { ok => true, body => undef }, dead => { error => 'connect' } }



=== servers are asked for text, whatever the scraper would accept
--- backend
'*' => reply(200, "x 1\n")
--- config
    location / { fanout_each http://$TEST_NGINX_BACKEND; fanout_format prometheus; }
--- more_headers
Accept: application/vnd.google.protobuf
--- request
GET /metrics
--- received
{ headers => { accept => qr{^text/plain} } }



=== a line may have 4m and 10,000 labels
--- backend
my $labels = sub ($count) { reply(200, 'a{' . join(',', map {qq(l$_="")} 1 .. $count) . "} 1\n") };
my $line   = sub ($size)  { reply(200, 'a{l="' . 'x' x ($size - 10) . qq("} 1\n)) };
'/10000' => $labels->(10_000), '/10001' => $labels->(10_001), '/fits' => $line->(4 << 20), '/long' => $line->((4 << 20) + 1)
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND; fanout_format prometheus; fanout_max_body 8m; }
--- scenario
is fetch($_)->{status}, 200 for '/10000', '/fits';
like fetch_json('/10001')->{results}{a}{message}, qr/more than 10000 labels in line 1/;
like fetch_json('/long')->{results}{a}{message},  qr/more than 4194304 bytes in line 1/;
