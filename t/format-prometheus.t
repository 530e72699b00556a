# fanout_format prometheus: many expositions as one.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Tools;

use HTTP::Tiny;

# One pod's metrics. The timestamp must be recent, or Prometheus drops the sample.
our $STAMP = (time - 60) * 1000 + 123;
our $POD   = <<'END' . "stamped 7 $STAMP\n";
# HELP jobs_total Jobs done.
# TYPE jobs_total counter
jobs_total{path="C:\\tmp",note="say \"hi\",\n} bye"} 9007199254740993
# HELP wait_seconds Time in the queue.
# TYPE wait_seconds histogram
wait_seconds_bucket{le="0.5"} 1
wait_seconds_bucket{le="+Inf"} 4
wait_seconds_sum 2.50
wait_seconds_count 4
# HELP stamped Measured earlier.
# TYPE stamped gauge
END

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



=== promtool accepts the result, also of a tree of gateways
--- needs: installed('promtool')
--- backend
'*' => reply(200, $::POD)
--- config
    fanout_format prometheus;
    fanout_max_depth 2;
    location /pods { fanout_map a,b http://$TEST_NGINX_BACKEND/; }
    location /tree { fanout_map x,y http://127.0.0.1:$TEST_NGINX_SERVER_PORT/pods; }
--- scenario
for ([ '/pods', 2 ], [ '/tree', 4 ]) {
    my ($path, $pods) = @$_;
    my $text = fetch($path)->{body};
    is output_of([qw(promtool check metrics)], $text), '', $path;
    is scalar(grep {/^wait_seconds_count/} keys samples($text)->%*), $pods, 'each pod keeps a series of its own';
}



=== a real Prometheus scrapes it
--- needs: installed('prometheus')
--- fleet: 2
--- backend
'/metrics' => reply(200, $::POD)
--- config
    location /metrics {
        fanout_each http://fleet name=pod;
        fanout_task dead http://$TEST_NGINX_REFUSED optional;
        fanout_format prometheus;
    }
--- scenario
write_file '$TEST_NGINX_SANDBOX/prometheus.yml', encode_json {
    global         => { scrape_interval => '1s' },
    scrape_configs => [ { job_name => 'pods', static_configs => [ { targets => ['127.0.0.1:$TEST_NGINX_SERVER_PORT'] } ] } ],
};
my @prometheus = qw(prometheus --web.listen-address=127.0.0.1:$TEST_NGINX_PORT_1
    --config.file=$TEST_NGINX_SANDBOX/prometheus.yml --storage.tsdb.path=$TEST_NGINX_SANDBOX/tsdb);

# The result of a query, as { task => value }.
my $query = sub ($expression) {
    my $response = HTTP::Tiny->new(no_proxy => '127.0.0.1')
        ->post_form('http://127.0.0.1:$TEST_NGINX_PORT_1/api/v1/query', { query => $expression });
    return {} if !$response->{success};
    return { map { $_->{metric}{fanout_task} => $_->{value}[1] } decode_json($response->{content})->{data}{result}->@* };
};
my $each_pod = sub ($value) { +{ map { ("pod/$_" => $value) } backend->fleet } };

while_running \@prometheus, '$TEST_NGINX_SANDBOX/prometheus.log', sub {
    wait_until 'Prometheus has scraped', sub { $query->('fanout_up')->%* };
    is_deeply $query->('fanout_up'), { dead => 0, $each_pod->(1)->%* };
    is_deeply $query->('count by (fanout_task) (jobs_total{path="C:\\\\tmp",note="say \"hi\",\n} bye"})'), $each_pod->(1);
    is_deeply $query->('histogram_quantile(0.125, wait_seconds_bucket)'), $each_pod->(0.25);
    is_deeply $query->('round(timestamp(stamped) * 1000)'), $each_pod->($::STAMP);
};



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
