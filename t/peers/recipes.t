# The manual's configurations against real servers. The README's purge, as it stands there, and
# stored-purge.conf get Varnish nodes, and grpc-every-pod.conf gets gRPC's own health service.

use v5.26;
use warnings;
use experimental 'signatures';

use lib 't/lib';
use IPC::Cmd qw(can_run);
use Test::Fanout::Assert;
use Test::Fanout::Nginx;
use Test::Fanout::Recipes;
use Test::Fanout::Sandbox;
use Test::Fanout::Tools;
use Test::More;

$ENV{PATH} .= ':/usr/sbin';
my $varnish = can_run('vinyld') ? 'vinyl' : 'varnish';
plan skip_all => 'needs curl and Varnish' if !installed('curl') || !installed("${varnish}d");

# Runs CODE beside the Varnish that stored-purge.conf starts, which it can give commands to.
sub with_varnish ($node, $code) {
    my ($line) = read_file('nginx-conf/recipes/stored-purge.conf') =~ /^#   (varnishd .*)/m;
    my ($home, $vcl) = ("$prefix/varnish-$node", write_file "$prefix/$node.vcl", on_free_ports read_file 'nginx-conf/recipes/stored-purge.vcl');
    $line =~ s/^varnish(d.*) -n .* -a (\S+):8081 -f .*/$varnish$1 -n $home -a $2:$port{$node} -f $vcl/ or die 'another varnishd line';

    return while_running [ split ' ', $line ], "$home.log", sub {
        wait_until 'Varnish has started', sub { read_file("$home.log") =~ /Child starts/ };
        $code->(sub (@command) { output_of [ "${varnish}adm", qw(-t 30 -n), $home, @command ] });
    };
}

# The README's example and its curl line, in a file with the origin of stored-purge.conf.
sub readme () {
    my ($example, $command) = read_file('README.md') =~ /^```nginx\n(.*?)^```\s+```console\n\$ curl (\N*)/ms or die 'no example';
    my ($origin) = read_file('nginx-conf/recipes/stored-purge.conf') =~ /(# Stand-in.*)/s;
    return "#   curl -i $command\ndaemon off; pid nginx.pid; error_log stderr notice; events {}\nhttp { access_log off;\n$example$origin";
}

sub page ($node, $path) { get($port{$node}, '/', '--request-target', $path, -H => 'Host: shop.example')->content }

subtest "the README's purge" => sub {
    my ($shown) = read_file('README.md') =~ /^\$ curl \N*\n(.*?)^```/ms;
    my $timeless = sub ($report) { decode_json $report =~ s/_ms":\K\d+/0/gr =~ s{"body":"\K[^"]*(<title>.*?</title>)[^"]*}{$1}r };
    is_deeply [ readme =~ /\bfanout_\w+/g ], ['fanout_each'], 'it has one directive';

    run_config readme, sub {
        with_varnish 8081, sub ($) {
            my $old = page 8081, '/logo.png';
            is_deeply $timeless->(answers(502)->content), $timeless->(on_free_ports $shown), 'with a node down, the answer is the one shown';
            isnt page(8081, '/logo.png'), $old, 'and the other is purged';

            with_varnish 8082, sub ($) {
                for my $path ('/logo.png', '/a%40b/%d0%b0?v=%2f') {
                    my %old = map { $_ => page $_, $path } 8081, 8082;
                    is page($_, $path), $old{$_}, "$path is cached" for keys %old;

                    $curl .= " --request-target '$path'" if $path ne '/logo.png';
                    answers 200, { succeeded => 2 };
                    like page($_, $path), qr/\A(?!\Q$old{$_}\E).*, version/, 'and purged' for keys %old;
                }
            };
        };
    };
};

subtest 'Varnish would not say so if a purge had another Host, and purged nothing' => sub {
    run_config readme =~ s/fanout_each .*?;\K/ fanout_set_header Host edges;/r, sub {
        with_varnish 8081, sub ($) {
            my $old = page 8081, '/logo.png';
            answers 502, servers(8081 => { status => 200 }, 8082 => { error => 'connect' });
            is page(8081, '/logo.png'), $old;
        };
    };
};

subtest 'stored-purge' => sub {
    run_recipe 'stored-purge', sub {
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
    };
};

subtest 'grpc-every-pod' => sub {
    my $python = $ENV{FANOUT_TEST_GRPC};
    plan skip_all => 'needs FANOUT_TEST_GRPC' if !$python && !missing('grpcio');
    plan skip_all => 'needs HTTP/2'           if !nginx->built_with('http_v2');

    my %status = (11 => 'SERVING', 12 => 'UNKNOWN', 13 => 'NOT_SERVING');
    run_recipe 'grpc-every-pod', sub {
        my %pod = map { $_ => "127.0.0.$_:$port{8082}" } keys %status;
        while_running [ $python, 't/peers/grpc/health.py', map {"$pod{$_}=$status{$_}"} keys %pod ], "$prefix/health.log", sub {
            wait_until 'the pods are ready', sub { read_file("$prefix/health.log") =~ /^ready/m };
            answers 502, { results => exactly { map { $pod{$_} => { grpc_status => 0, ok => $_ == 11 ? true : false } } keys %pod } };
        };
    }, sub { s/# Stand-ins.*/}/s or die 'no stand-ins' };
};

done_testing;
