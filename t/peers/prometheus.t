# fanout_format prometheus and fanout_metrics, read by promtool and by Prometheus.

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



=== promtool accepts fanout_metrics, with odd and repeated location names
--- needs: installed('promtool')
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1;
        location /same { fanout_task t http://$TEST_NGINX_BACKEND/; }
    }
--- config
    location = /metrics { fanout_metrics; }
    location /same      { fanout_task t http://$TEST_NGINX_BACKEND/; if ($arg_if) { add_header X-If 1; } }
    location ~ '^/q"\d' { fanout_task t http://$TEST_NGINX_REFUSED/; }
--- scenario
is output_of([qw(promtool check metrics)], fetch('/metrics')->{body}), '', 'before any request';
fetch($_) for '/same', '/same?if=1', '/q%221';
fetch('/same', port => $TEST_NGINX_PORT_1);
is output_of([qw(promtool check metrics)], fetch('/metrics')->{body}), '';
matches samples(fetch('/metrics')->{body}), {
    'fanout_requests_total{location="/same",status="200"}'      => 3,
    'fanout_requests_total{location="^/q\"\\\\d",status="502"}' => 1,
};
