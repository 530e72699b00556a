# Runs each file in nginx-conf/recipes/, and checks its point. t/peers/recipes.t has what needs outside servers.

use v5.26;
use warnings;
use experimental 'signatures';

use lib 't/lib';
use IO::Select;
use IO::Socket::IP;
use List::Util 'uniq';
use Test::Fanout::Assert;
use Test::Fanout::Backend;
use Test::Fanout::Client;
use Test::Fanout::Dns;
use Test::Fanout::Formats;
use Test::Fanout::Nginx;
use Test::Fanout::Recipes;
use Test::Fanout::Sandbox;
use Test::Fanout::Steps;
use Test::Fanout::Tools;
use Test::More;

plan skip_all => 'needs curl' if !installed('curl');

my $dns = IO::Socket::IP->new(LocalHost => '127.0.0.1', Proto => 'udp') or die "cannot serve DNS: $@";

# Answers the queries that have come, as the dnsmasq of srv-records.conf would with pods on these ports.
sub answer_dns (@ports) {
    while (IO::Select->new($dns)->can_read(0)) {
        my $peer = $dns->recv(my $query, 512);
        my ($name, $answer) = Test::Fanout::Dns::answer($query, { 'node.test' => ['127.0.0.1'], '_http._tcp.pods.test' => [] });
        if ($name eq '_http._tcp.pods.test') {
            substr $answer, 6, 2, pack 'n', scalar @ports;
            $answer .= pack 'n3 N n/a', 0xc00c, 33, 1, 1, pack 'n3 (C/a)3', 0, 1, $_, 'node', 'test', '' for @ports;
        }
        $dns->send($answer, 0, $peer);
    }
    return;
}

my %EDIT = ('srv-records' => sub { s/resolver \K\S+:8083 valid=5s/127.0.0.1:${\ $dns->sockport } valid=1s/ or die 'another resolver' });

my %CHECK = (
    'purge' => sub {
        my $purged = { body => 'PURGE shop.example/purge/logo.png' };
        answers 200, servers(8081 => $purged, 8082 => $purged, 8083 => { ok => true, status => 412 });

        $curl =~ s/-X PURGE// or die 'another curl line';
        answers 200, servers(8081 => $purged, 8082 => $purged, 8083 => { ok => true });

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
        my %pods = map { ("127.0.0.$_:$port{8082}" => { grpc_status => 0, rejected => $_ == 13 ? true : undef }) } 11 .. 13;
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

    # t/peers/recipes.t gives it its Varnish nodes.
    'stored-purge' => sub {
        my $away = { error => 'pending', message => qr/a retry after connect/ };
        matches job_when(answers(202), sub { 2 == grep { $_->{attempts} } values $_->{results}->%* }), servers(8081 => $away, 8082 => $away);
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
    'cached-page' => sub {
        my $first = answers 200, { product => { name => 'kettle' }, reviews => ['boils'] };
        is $first->header('X-Cache'), 'MISS';
        is answers(200, $first->content)->header('X-Cache'), 'HIT', 'the second answer is the first';

        $curl =~ s{/products/1}{/products/2};
        is answers(200, { product => { name => 'teapot' }, reviews => undef })->header('X-Cache'), 'MISS', 'a part is not kept' for 1 .. 2;
        $curl =~ s{/products/2}{/products/3};
        is answers(200, { product => { your_price => 4 }, reviews => ['holds tea'] })->header('X-Cache'), 'MISS', 'nor is a private page' for 1 .. 2;
        $curl =~ s{/products/3}{/products/4};
        is answers(502)->header('X-Cache'), 'MISS', 'nor is a failure' for 1 .. 2;
    },
    'local-location' => sub {
        answers 200, { menu => [qw(kitchen garden)], cart => { path => '/cart' } };
        is get($port{8080}, '/menu')->code, 404, 'clients cannot call it';
    },
    'oauth-token' => sub {
        my $first = decode_json answers(200, { orders => [1001], called_with => qr/^Bearer \w{32}$/ })->content;
        answers 200, $first;
    },
    'product-list' => sub {
        my %products = (1 => { name => 'kettle', asked => '1,2,99' }, 2 => { name => 'teapot' }, 99 => undef);
        answers 200, exactly \%products;
        $curl =~ s/1,2,99/99,2,1,3/ or die 'another curl line';
        answers 200, exactly { %products, 3 => undef };
    },
    'pages-by-cursor' => sub { answers 200, [qw(ada ben cy dee eli)] },
    'pages-by-link'   => sub { answers 200, [ map { +{ number => $_ } } 3, 2, 1 ] },
    'stale-data'      => sub {
        answers 200, { CHF => 0.93, stale => false };
        wait_until 'the rates are stale', sub { get($port{8080}, '/rates')->content =~ /"stale":true/ };
        answers 200, { CHF => 0.93, stale => true };
        logs 'attempt of task "rates" failed: status 503';
    },
    'srv-records' => sub {
        answers 502, { results => exactly { pods => { error => 'resolve' } } };

        for my $pods ([ 8081, 8082 ], [8082]) {
            wait_until 'nginx has the records', sub {
                answer_dns @port{@$pods};
                decode_json(get($port{8080}, '/')->content)->{succeeded} == @$pods;
            };
            answers 200, servers(map { $_ => { body => "/version from port $port{$_}" } } @$pods);
        }
    },
    'mirror' => sub { answers 200, "POST /orders from the real service\n" },
    'tree' => sub {
        is scalar(uniq answers(200)->content =~ /"body":\s*"(127\.2\.[\d.]+)"/g), 10_000, 'each server answered';
    },
);

my @recipes = map {m{([^/]+)\.conf$}} glob 'nginx-conf/recipes/*.conf';
is_deeply [ sort @recipes ], [ sort keys %CHECK ], 'every recipe has a check';
is_deeply [ sort { $a cmp $b } uniq read_file('docs/recipes.md') =~ m{recipes/([\w-]+)\.conf}g ], [ sort @recipes ], 'and is in the docs';

for my $name (@recipes) {
    subtest $name => sub {
        my $config = read_file "nginx-conf/recipes/$name.conf";
        plan skip_all => 'needs nginx 1.27.3' if $name eq 'srv-records' && !nginx->at_least('1.27.3');
        plan skip_all => 'needs HTTP/2'       if $config =~ / http2;/   && !nginx->built_with('http_v2');

        my ($locations) = $config =~ /^        (location .*?)^    \}/ms;
        cmp_ok $locations =~ tr/\n//, '<', 15, 'it is short' if $config =~ /fanout_(?:format jq|agree|success_if)/;
        run_recipe $name, $CHECK{$name}, $EDIT{$name} // ();
    };
}

# Runs mirror.conf with a mirror that answers nothing until CHECK releases it, and no timeout to end that.
sub with_a_held_mirror ($check, $edit = sub { }) {
    my $mirror = Test::Fanout::Backend->start(fleet => 0, names => {}, routes => { '*' => [ gate, reply(200) ] });
    run_recipe mirror => sub { $check->($mirror) }, sub {
        s{http://\K127\.0\.0\.1:8082}{$ENV{TEST_NGINX_BACKEND}} and s/fanout_timeout \K10s/1h/ or die 'another mirror';
        $edit->();
    };
    return ok $mirror->stop, 'the mirror lived to the end';
}

subtest 'a mirror that hangs holds up no request of a connection, nor does the limit on copies' => sub {
    with_a_held_mirror sub ($mirror) {
        my $client = client port => $port{8080};
        my $order  = sub ($n, $body = "order $n") { $client->request("POST /orders?n=$n", body => $body)->response };
        my $served = sub (@numbers) { [ map { +{ status => 200, body => "POST /orders?n=$_ from the real service\n" } } @numbers ] };

        matches [ map { $order->($_) } 1 .. 110 ], $served->(1 .. 110), 'all are answered before any copy is';
        $mirror->wait_for(in_flight => 100);
        logs 'fanout_max_detached';

        $mirror->release;
        wait_until 'the copies have ended', sub { 100 == (() = read_file($log) =~ /detached fanout finished: 1 succeeded/g) };
        is_deeply +{ map { $_->{target} => "$_->{method} $_->{body}" } $mirror->requests->@* },
            { map { ("/orders?n=$_" => "POST order $_") } 1 .. 100 }, 'those past the limit were dropped';

        matches [ $order->(111) ], $served->(111);
        $mirror->wait_for(requests => 101);
    };
};

subtest 'with proxy_pass in its place, the next request waits for the mirror' => sub {
    with_a_held_mirror sub ($mirror) {
        my $client = client port => $port{8080};
        is $client->request('/first')->response->{status}, 200;
        $client->request('/second');

        is fetch('/other', port => $port{8080})->{status}, 200, 'a later one is answered';
        ok !$client->answered, 'and this is not';
        $mirror->release;
        is $client->response->{status}, 200;
    }, sub { s/fanout_task copy (\S+) forward/proxy_pass $1/ or die 'another task' };
};

# Runs a recipe without its stand-ins. One backend with these routes takes the place of all their ports.
sub with_backend ($name, $routes, $check, $edit = sub { }) {
    my $backend = Test::Fanout::Backend->start(fleet => 3, names => {}, routes => $routes);
    run_recipe $name, $check, sub {
        s/# Stand-in.*/}/s or die 'no stand-ins';
        s/127\.0\.0\.1:808([123])/$ENV{"TEST_NGINX_FLEET_$1"}/g;
        $edit->();
    };
    return ok $backend->stop, 'the backend lived to the end';
}

subtest 'json-rpc-race takes what the specification calls a success, and nothing else' => sub {
    my $mirror = sub ($request) { reply $request->{body} eq '' ? 204 : 200, $request->{body}, 'Content-Type: application/json' };
    with_backend 'json-rpc-race', { '*' => $mirror }, sub {
        my $status = sub ($answer) { fetch('POST /rpc', port => $port{8080}, body => $answer)->{status} };
        is $status->($_), 200, $_ for '{"result":null}', '{"result":1,"error":null}', '[{"result":1},{"result":false}]';
        is $status->($_), 502, $_ for '{"message":"quota"}', '{"result":null,"error":{}}', '[{"result":1},{"error":{}}]', '[]', '[1]', 'null', '<p>';
        is $status->(''), 204, 'a notification';
    };
};

subtest 'mobile-page gives a default for an extra of any shape' => sub {
    for my $extra (reply(200, '<p>', 'Content-Type: text/html'), reply_json('7'), reply_json({ error => 1 }), reply(204), reply(503)) {
        with_backend 'mobile-page', { '/me' => reply_json({ name => 'Ada' }), '*' => $extra }, sub {
            answers 200, exactly { name => 'Ada', unread => 0, ads => [] };
        };
    }
};

subtest 'webhooks tries again after any answer that may not last' => sub {
    my %turns;
    my $subscriber = sub ($request) { reply((500, 408, 522, 409)[ $turns{ $request->{server} }++ ] // 204) };
    with_backend 'webhooks', { '*' => $subscriber }, sub {
        matches job_when(answers(202), sub { $_->{done} }), { results => { map { $_ => { status => 204, attempts => 5 } } qw(billing crm) } };
    }, sub { s/backoff=\K1s/10ms/ or die 'another backoff' };
};

subtest 'stored-write answers without a quorum, and goes on' => sub {
    with_backend 'stored-write', { '*' => reply(503) }, sub {
        matches job_when(answers(504, { unfinished => 3 }), sub {1}), { done => false };
    }, sub { s/fanout_answer_timeout \K10s/200ms/ or die 'another timeout' };
};

done_testing;
