# fanout_format prometheus against Prometheus's own scraper, which scrapes each body both directly
# and through the module.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

use HTTP::Tiny;

# Every version of the scraper takes these.
our %GOOD = (
    windows    => 'a{path="C:\Users\new\\\\x"} 1' . "\n",
    escapes    => 'a{v="\t\é\"\n"} 1' . "\n",
    line_break => qq(a{v="one\n# TYPE b gauge\nb 2"} 1\nc 3\n),
    no_comma   => qq(a{x="1" y="2"z="3"} 1\n),
    last_comma => qq(a{x="1",} 1\n),
    blanks     => qq(a \t{ x = "1" , y="" }\t 1 \n\n \t\n),
    braces     => qq(a{x="} {",y="#"}2\n),
    no_blank   => "a-1\nb+2\nc.5\n",
    numbers    => "a 1e3\nb -Inf\nc +inf\nd Infinity\ne nan\nf 5.\ng 007\nh -0\ni 1E-400\n",
    colons     => ":a:b_1 1\n",
    no_end     => 'a 1',
    nothing    => '',
    nul        => "a 1\n\0junk\n",
    nul_label  => qq(a{x="1\x002"} 1\n),
    comments   => "#\n#\xff\n# caf\xe9\n# HELPS a\n#TYPE a nonsense\na 1\n",
    help       => "# HELP a C:\\dir \"q\" \\\n# HELP a again\n# HELP b \n# TYPE a gauge\n# TYPE a counter\na 1\n",
    apart      => qq(# TYPE h histogram\nh_sum 1\nx 2\nh_bucket{le="+Inf"} 3\nh_count 3\n),
    repeated   => "a 1\na 1\n",
    stamped    => 'a 1 ' . (time - 60) * 1000 . "\n",
);

our %BAD = (
    html        => "<html>\n",
    json        => qq({"a":1}\n),
    no_value    => "a\n",
    hex         => "a 0x10\n",
    underscore  => "a 1_000\n",
    bare_label  => "a{x=1} 1\n",
    unclosed    => qq(a{x="1} 1\nb 2\n),
    two_commas  => qq(a{x="1",,y="2"} 1\n),
    not_utf8    => qq(a{x="\xff"} 1\n),
    label_twice => qq(a{x="1",x="2"} 1\n),
    fraction    => "a 1 1.5\n",
    three       => "a 1 2 3\n",
);

# What each scrape has brought, as { case => { way => { series => value } } }.
sub scraped {
    my $response = HTTP::Tiny->new(no_proxy => '127.0.0.1')
        ->post_form("http://127.0.0.1:$ENV{TEST_NGINX_PORT_1}/api/v1/query", { query => '{case!="",__name__!~"scrape_.*"}' });
    return {} if !$response->{success};

    my %scraped;
    for (decode_json($response->{content})->{data}{result}->@*) {
        my %labels = $_->{metric}->%*;
        my ($case, $way, $name) = delete @labels{qw(case way __name__ instance job fanout_task)};
        $scraped{$case}{$way}{ join ' ', $name, map {"$_=$labels{$_}"} sort keys %labels } = $_->{value}[1];
    }
    return \%scraped;
}

run_blocks;

__DATA__

=== the same series come either way, and a body that the scraper refuses spoils only its task
--- needs: installed('prometheus')
--- backend
my %all = (%::GOOD, %::BAD);
map { ("/$_" => reply(200, $all{$_}, 'Content-Type: text/plain; version=0.0.4')) } keys %all
--- config
    location / { fanout_task t http://$TEST_NGINX_BACKEND; fanout_require 0; fanout_format prometheus; }
--- scenario
my @cases = (keys %::GOOD, keys %::BAD);
my %ways  = (direct => '$TEST_NGINX_BACKEND', joined => '127.0.0.1:$TEST_NGINX_SERVER_PORT');
my @targets;
for my $way (keys %ways) {
    push @targets, map { +{ targets => [ $ways{$way} ], labels => { case => $_, way => $way, __metrics_path__ => "/$_" } } } @cases;
}
write_file '$TEST_NGINX_SANDBOX/prometheus.yml',
    encode_json { global => { scrape_interval => '2s' }, scrape_configs => [ { job_name => 'cases', static_configs => \@targets } ] };
my @prometheus = qw(prometheus --web.listen-address=127.0.0.1:$TEST_NGINX_PORT_1
    --config.file=$TEST_NGINX_SANDBOX/prometheus.yml --storage.tsdb.path=$TEST_NGINX_SANDBOX/tsdb);

my $scraped;
while_running \@prometheus, '$TEST_NGINX_SANDBOX/prometheus.log', sub {
    wait_until 'Prometheus has scraped all', sub {
        sleep 0.2;
        $scraped = scraped;
        2 * @cases == grep { defined $_->{up} } map { values %$_ } values %$scraped;
    };
};

for (sort keys %::GOOD) {
    is $scraped->{$_}{direct}{up}, 1, "the scraper takes $_";
    is_deeply $scraped->{$_}{joined}, { $scraped->{$_}{direct}->%*, fanout_up => 1 }, $_;
}
is_deeply $scraped->{$_}, { direct => { up => 0 }, joined => { up => 1, fanout_up => 0 } }, $_ for sort keys %::BAD;
