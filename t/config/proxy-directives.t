# A proxy_* or grpc_* directive that a fan-out would ignore fails at nginx -t.

use lib 't/lib';
use Test::Fanout;

sub tested { (nginx->test_config_with($_[0]))[1] }

run_blocks;

__DATA__

=== it is refused with its twin's name, before the tasks or after them
--- http_config
    proxy_cache_path $TEST_NGINX_SANDBOX/cache keys_zone=cache:1m;
--- config
    # HERE
--- scenario
my %advice = (
    'proxy_set_header X-A 1'    => 'use "fanout_set_header"',
    'proxy_connect_timeout 1s'  => 'use "fanout_connect_timeout"',
    'proxy_read_timeout 1s'     => 'use "fanout_task_timeout"',
    'proxy_next_upstream error' => 'use "fanout_retries"',
    'proxy_cache cache'         => 'in front',
    'proxy_redirect off'        => 'remove it',
    nginx->built_with('http_v2') ? ('grpc_set_header X-A 1' => 'use "fanout_set_header"') : (),
);
for my $line (sort keys %advice) {
    my ($name) = split ' ', $line;
    like ::tested($_), qr/\[emerg\].*"$name" does nothing for a fan-out: .*\Q$advice{$line}\E.* in \S+:\d+/, $_
        for "location / { $line; fanout_task a http://127.0.0.1/; }", "location / { fanout_batch http://127.0.0.1/; $line; }";
}

my $task = 'fanout_task a http://127.0.0.1/; proxy_set_header X-A 1;';
like ::tested("location / { $task location /a { return 204; } } location /b { proxy_pass http://127.0.0.1; }"), qr/does nothing/;



=== every twin that it names exists
--- config
--- scenario
my @names = (read_file('src/module/config/proxy.rs') =~ /SAME_NAMES.*?= &\[(.*?)\]/s)[0] =~ /"(\w+)"/g;
cmp_ok scalar @names, '>', 10;
is_deeply [ grep { read_file('docs/directives.md') !~ /^### fanout_$_$/m } @names ], [];



=== it is legal if it is inherited, or if a block inside has a proxy_pass
--- config
    # HERE
--- scenario
my ($task, $header, $pass) = ('fanout_task a http://127.0.0.1/;', 'proxy_set_header X-A 1;', 'proxy_pass http://127.0.0.1;');
like ::tested($_), qr/successful/, $_ for
    "$header location / { $task }",
    "location / { $header location /a { $task } }",
    "location / { $header if (\$arg_a) { $task } }",
    map {"location / { $task $header $_ }"}
        "if (\$arg_a) { $pass }", "limit_except GET { $pass }", "location /a { $pass }", "location /a { location /a/b { $pass } }";



=== the proxy module reads its directives as before, after a reload that failed and one without this module
--- needs: $ENV{FANOUT_MODULE}
--- config
    location / { proxy_pass http://$TEST_NGINX_BACKEND; proxy_set_header X-Round 1; }
    location /fan { fanout_task a http://$TEST_NGINX_BACKEND; }
--- expected_alert: unknown directive "wrong"
--- scenario
my $round = sub { fetch_json('/')->{headers}{'x-round'} };
my $good  = read_file nginx->config_file;
write_file nginx->config_file, $good =~ s/X-Round 1;\K/ wrong;/r;
nginx->signal('HUP');
nginx->wait_for_log(qr/unknown directive "wrong"/);

nginx->reload(sub { $_ = $good =~ s/X-Round \K1/2/r });
is $round->(), 2;
nginx->reload(sub { s/X-Round \K2/3/; s/load_module [^;]*;//; s/fanout_task [^;]*;// });
is $round->(), 3;
nginx->reload(sub {s/X-Round \K3/4/});
is $round->(), 4;
