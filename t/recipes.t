# Runs each file in nginx-conf/recipes/ as it stands, but on free ports, with the curl
# line from its own comment.

use v5.26;
use warnings;
use experimental 'signatures';

use lib 't/lib';
use HTTP::Response;
use List::Util 'uniq';
use Test::Fanout::Assert;
use Test::Fanout::Formats;
use Test::Fanout::Nginx;
use Test::Fanout::Sandbox;
use Test::Fanout::Tools;
use Test::More;

plan skip_all => 'needs curl' if !installed('curl');
$ENV{PATH} .= ':/usr/sbin';

# Of the recipe that is running: the port that stands for each of its own, its curl line, its directory and its log.
my (%port, $curl, $prefix, $log);

sub on_free_ports ($file) { read_file("nginx-conf/recipes/$file") =~ s/\b(808\d)\b/$port{$1} \/\/= free_port/ger }

# Runs CODE beside an nginx with the nginx.conf of $prefix.
sub with_nginx ($code) {
    my @nginx = ($ENV{TEST_NGINX_BINARY} || 'nginx', qw(-e stderr -c nginx.conf -p), $prefix);
    push @nginx, '-g', "load_module $ENV{FANOUT_MODULE};" if $ENV{FANOUT_MODULE};
    unshift @nginx, 'env', "LD_PRELOAD=$ENV{TEST_NGINX_LD_PRELOAD}" if $ENV{TEST_NGINX_LD_PRELOAD};

    state $runs = 0;
    my $own = $log = "$prefix/error-" . ++$runs . '.log';
    while_running \@nginx, $own, sub {
        wait_until 'nginx has started', sub { read_file($own) =~ /start worker process \d|\[emerg\]/ };
        $code->();
    };
    is_deeply [ grep {/\[(?:crit|alert|emerg)\]|Sanitizer|panicked/} split /\n/, read_file $own ], [], 'no alert';
    return;
}

sub after_a_crash ($code) {
    kill KILL => read_file("$prefix/nginx.pid") =~ /(\d+)/, read_file($log) =~ /start worker process (\d+)/g;
    wait_until 'nginx is gone', sub { !listens $port{8080} };
    return with_nginx $code;
}

sub get ($port, $path, @options) {
    HTTP::Response->parse(output_of [ qw(curl -q -isS --noproxy *), @options, "http://127.0.0.1:$port$path" ]);
}

# The report of an answer's job, once $holds is true of it in $_.
sub job_when ($answer, $holds) {
    local $_;
    wait_until 'the job is as expected', sub { $_ = decode_json get($port{8080}, '/jobs/' . $answer->header('Fanout-Job'))->content; $holds->() };
    return $_;
}

# Runs CODE beside the Varnish that stored-purge.conf starts, which it can give commands to.
sub with_varnish ($node, $code) {
    my ($line) = read_file('nginx-conf/recipes/stored-purge.conf') =~ /^#   (varnishd .*)/m;
    my ($home, $vcl) = ("$prefix/varnish-$node", write_file "$prefix/$node.vcl", on_free_ports 'stored-purge.vcl');
    $line =~ s/ -n .* -a (\S+):8081 -f .*/ -n $home -a $1:$port{$node} -f $vcl/ or die 'another varnishd line';

    return while_running [ split ' ', $line ], "$home.log", sub {
        wait_until 'Varnish has started', sub { read_file("$home.log") =~ /Child starts/ };
        $code->(sub (@command) { output_of [ qw(varnishadm -t 30 -n), $home, @command ] });
    };
}

sub curl () { HTTP::Response->parse(output_of [ 'sh', '-c', $curl ]) }

sub answers ($status, $body = undef) {
    my $response = curl;
    is $response->code, $status, "the status is $status";
    matches ref $body ? decode_json($response->content) : $response->content, $body, 'the body' if defined $body;
    return $response;
}

# A pattern for a report, from { PORT => RESULT }.
sub servers (%results) {
    return { results => exactly { map { ("127.0.0.1:$port{$_}" => $results{$_}) } keys %results } };
}

sub logs ($text) { ok wait_until("the log says $text", sub { read_file($log) =~ /\Q$text/ }), $text }

my %CHECK = (
    'purge' => sub {
        my $purged = { body => 'PURGE shop.example/purge/logo.png' };
        answers 200, servers(8081 => $purged, 8082 => $purged, 8083 => { ok => true, status => 404 });

        # In a URL, a newer curl would turn the path's escapes into capitals.
        my $file = 'a%40b/%d0%b0?v=%2f';
        $curl =~ s{\bcurl }{curl --request-target '/purge-all/$file' } and $curl =~ s/shop\.example/Shop.example:81/ or die 'another curl line';
        $purged->{body} = "PURGE Shop.example:81/purge/$file";
        answers 200, servers(8081 => $purged, 8082 => $purged, 8083 => { ok => true });
    },
    'every-pod' => sub {
        my %pods = map { ("$_:$port{8081}" => { body => "$_ got PUT /log-level, 5 bytes" }) } map {"127.0.0.$_"} 11 .. 13;
        answers 200, { results => exactly \%pods };
    },
    'health' => sub {
        my $response = answers 200, { succeeded => 2, results => { search => { status => 503, body => undef } } };
        is $response->header('X-Failed'), 'search';
    },
    'page' => sub {
        answers 200, exactly { user => { id => 7 }, orders => [ { order => 1001 } ], ads => undef };
    },

    # Twice, so that each replica comes first.
    'hedged-read' => sub { answers 200, "/items/42 from the healthy replica\n" for 1 .. 2 },
    'race'        => sub { answers 200, "/index.txt from the near mirror\n" },
    'failover'    => sub { answers 200, { source => 'secondary' } },
    'fail-fast'   => sub {
        answers 502, { results => { fraud => { error => 'cancelled' }, stock => { body => 'item 42 is sold out' } } };
    },
    'rolling-restart' => sub {
        answers 502, servers(8081 => { ok => true }, 8082 => { status => 500 }, 8083 => { error => 'cancelled' });
    },
    'quorum-write' => sub {
        answers 200, servers(8081 => { body => 'stored /keys/colour' }, 8082 => { ok => true }, 8083 => { error => 'pending' });
        logs 'detached fanout finished: 3 succeeded, 0 failed';
    },
    'fire-and-forget' => sub {
        answers 202, { unfinished => 2 };
        logs 'detached fanout finished: 2 succeeded, 0 failed';
    },
    'list' => sub { answers 200, exactly { 1 => { name => 'kettle' }, 2 => { name => 'teapot' }, 99 => undef } },
    'chain' => sub {
        answers 200, {
            'news'       => ['closed on Monday'],
            'team'       => { size  => 4 },
            'order/1001' => { state => 'delivered' },
            'order/1002' => { state => 'packed' },
        };
    },
    'batch' => sub {
        my $me = { path => '/api/me', caller => '127.0.0.2' };
        answers 200, { responses => [ { id => 'me', status => 200, body => $me }, { id => 'admin', status => 403 } ] };

        $curl =~ s/--interface \S+//;
        answers 200, { responses => [ { status => 200 }, { status => 200 } ] };
    },
    'scrape' => sub {
        my @pods = map {qq(fanout_task="127.0.0.1:$port{$_}")} 8081 .. 8083;
        is_deeply samples(answers(200)->content), {
            (map { (qq(jobs_total{$_,queue="mail"}) => 3, "fanout_up{$_}" => 1) } @pods[ 0, 1 ]),
            "fanout_up{$pods[2]}" => 0,
        };
    },
    'sharded-search' => sub {
        answers 200, exactly { total => 42, hits => [ map { +{ id => $_ } } qw(green white black) ] };
    },
    'mobile-page' => sub {
        my $response = answers 200, exactly { name => 'Ada', unread => 3, ads => [] };
        is_deeply [ $response->header('Set-Cookie') ], [ 'session=renewed', 'seen=today' ];

        $curl =~ s/=demo/=expired/;
        answers 401, exactly { error => 'please sign in' };
        $curl =~ s/=expired/=broken/;
        answers 502, exactly { error => 'try again later' };
    },
    'each-object' => sub {
        answers 200, qq({"lines":[{"sku":"kettle","count":1,"price":34.90},{"sku":"cup","count":6,"price":21.00}]}\n);
    },
    'follow-links' => sub {
        answers 200, [ { path => '/posts/1' }, { path => '/posts/2' } ];
        logs 'is forbidden: not under an allowed prefix';
    },
    'json-rpc-race' => sub {
        answers 200, { result => 1024 };
        logs 'rejected: status 200';
    },
    'two-of-three' => sub { answers 200, { balance => 120 } },
    'config-drift' => sub {
        answers 200, { drifted => exactly({ "127.0.0.1:$port{8081}" => { log => 'debug' } }), silent => [] };
    },
    'shadow' => sub {
        answers 200, { price => 9.99 };
        logs 'task "shadow" disagrees with "real"';
        $curl =~ s{/prices/42}{/metrics};
        like answers(200)->content, qr{^fanout_disagreements_total\{location="/prices/"\} 1$}m;

        $curl =~ s{/metrics}{/prices/42 --head};
        answers 200;
    },
    'grpc-every-pod' => sub {
        my %pods = map { ("127.0.0.$_:$port{8082}" => { grpc_status => $_ == 13 ? 9 : 0 }) } 11 .. 13;
        answers 502, { results => exactly \%pods };

        my $call = "$port{8081}/cache.Admin/Flush --http2-prior-knowledge -H 'Content-Type: application/grpc' -d ''";
        $curl =~ s{\d+/health}{$call};
        like output_of([ 'sh', '-c', $curl ]), qr{\AHTTP/2 200.*^grpc-status: 9\r\ngrpc-message: still loading\r$}ms;
    },
    'one-connection' => sub {
        $curl =~ s/1,2,3/join ',', 1 .. 100/e;
        my $products = decode_json answers(200)->content;
        matches $products, exactly { map { $_ => { id => $_, connection => $products->{1}{connection} } } 1 .. 100 };
    },
    'hedged-download' => sub { answers 200, "/files/disk.img from the healthy mirror\n" for 1 .. 2 },
    'first-token'     => sub { answers 200, "data: Hello\n\ndata: there\n\ndata: [DONE]\n\n" },
    'stored-purge' => sub {
        my $page = sub ($node) { get($port{$node}, '/logo.png', -H => 'Host: shop.example')->content };
        my $down = sub ($why) { sub { $_->{succeeded} && $_->{results}{"127.0.0.1:$port{8082}"}{message} =~ /a retry after $why/ } };
        my $done = { done => true, succeeded => 2 };

        with_varnish 8081, sub ($) {
            my $first = answers 202;
            job_when $first, $down->('connect');

            with_varnish 8082, sub ($admin) {
                matches job_when($first, sub { $_->{done} }), $done, 'a node that was down gets it';

                # This time the node keeps its cache through the outage.
                my %old = map { $_ => $page->($_) } 8081, 8082;
                is $page->($_), $old{$_}, 'the page is cached' for keys %old;
                $admin->('vcl.load', 'out', write_file "$prefix/out.vcl", 'vcl 4.1; backend b none; sub vcl_recv { if (req.method != "GET") { return (synth(503)); } }');
                $admin->(qw(vcl.use out));

                my $second = answers 202;
                job_when $second, $down->('status 503');
                isnt $page->(8081), $old{8081}, 'one node is purged';

                after_a_crash sub {
                    is $page->(8082), $old{8082}, 'the other is not';
                    $admin->(qw(vcl.use boot));
                    matches job_when($second, sub { $_->{done} }), $done;
                    matches $page->(8082), sub { m{^/logo\.png, version} && $_ ne $old{8082} }, 'until it is back';
                };
            };
        };
    },
    'webhooks' => sub {
        my $first = answers 202;
        is $first->header('Location'), '/jobs/' . $first->header('Fanout-Job');
        matches job_when($first, sub { $_->{done} }), { results => { map { $_ => { status => 204 } } qw(billing crm) } };

        matches job_when(answers(202), sub { $_->{succeeded} && $_->{results}{crm}{attempts} }),
            { done => false, results => { billing => { status => 204 }, crm => { error => 'pending', message => qr/status 429/ } } };
    },
    'stored-write' => sub {
        my $answer = answers 200, servers(8081 => { body => 'stored /keys/colour' }, 8082 => { ok => true }, 8083 => { error => 'pending' });
        after_a_crash sub { matches job_when($answer, sub { $_->{done} }), servers(map { $_ => { status => 200 } } 8081 .. 8083) };
    },
    'cache-warming' => sub {
        wait_until 'the pages are fetched', sub { read_file("$prefix/warming.log") =~ tr/\n// == 3 };
        is answers(200, "/products/kettle\n")->header('X-Cache'), 'HIT';
        is get($port{8080}, '/products/spoon')->header('X-Cache'), 'MISS';
    },
    'find-job' => sub {
        my $id = decode_json(answers(200, { results => { subscriber => {} } })->content)->{job};

        # A gateway with other ports, and a spool of its own.
        my %other;
        my $config = read_file("$prefix/nginx.conf") =~ s/listen \S+:\K(\d+)/$other{$1} = free_port/ger;
        mkdir($prefix .= '/other');
        write_file "$prefix/nginx.conf", $config;
        with_nginx sub {
            is get($other{ $port{8080} }, "/own-jobs/$id")->code, 404;
            is decode_json(get($other{ $port{8080} }, "/jobs/$id")->content)->{job}, $id, 'another gateway finds it';
            is get($other{ $port{8080} }, '/jobs/' . 0 x 48)->code, 404;
        };
    },
    'tree' => sub {
        is scalar(uniq answers(200)->content =~ /"body":\s*"(127\.2\.[\d.]+)"/g), 10_000, 'each server answered';
    },
);

sub run_recipe ($name) {
    mkdir($prefix = sandbox . "/$name");
    %port = ();

    my $config = on_free_ports "$name.conf";
    my ($locations) = $config =~ /^        (location .*?)^    \}/ms;
    cmp_ok $locations =~ tr/\n//, '<', 15, 'it is short' if $config =~ /fanout_(?:format jq|agree|success_if)/;

    ($curl) = $config =~ /^#   (curl .*(?:\n#    .*)*)/m or die "$name has no curl line";
    $curl =~ s/^#//mg;
    $curl =~ s/^ *\Kcurl/curl -q -sS --noproxy '*'/mg;

    write_file "$prefix/nginx.conf", $config;
    return with_nginx $CHECK{$name};
}

my @recipes = map {m{([^/]+)\.conf$}} glob 'nginx-conf/recipes/*.conf';
is_deeply [ sort @recipes ], [ sort keys %CHECK ], 'every recipe has a check';
is_deeply [ sort { $a cmp $b } uniq read_file('docs/recipes.md') =~ m{recipes/([\w-]+)\.conf}g ], [ sort @recipes ], 'and is in the docs';

for my $name (@recipes) {
    subtest $name => sub {
        plan skip_all => 'needs realip' if $name eq 'batch' && !nginx->built_with('http_realip');
        plan skip_all => 'needs HTTP/2' if read_file("nginx-conf/recipes/$name.conf") =~ / http2;/ && !nginx->built_with('http_v2');
        plan skip_all => 'needs Varnish' if $name eq 'stored-purge' && !installed('varnishd');
        eval { run_recipe $name; 1 } or fail "the recipe ran to its end: $@" . read_file $log;
    };
}

done_testing;
