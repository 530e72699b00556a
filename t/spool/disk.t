# A spool on a small disk of its own, which needs a mount namespace.

use v5.26;
use warnings;
use experimental 'signatures';

use lib 't/lib';
use Test::Fanout::Sandbox;
use Test::Fanout::Assert;
use Test::Fanout::Client;
use Test::Fanout::Spool;
use Test::Fanout::Tools;
use Test::More;

my @unshare = qw(unshare --map-user=1000 --map-group=1000 --keep-caps --mount);
my ($prefix, $log) = (sandbox, sandbox . '/error.log');
mkdir "$prefix/disk";
plan skip_all => 'needs a mount namespace' if !eval { output_of [ @unshare, qw(mount -t tmpfs none), "$prefix/disk" ]; 1 };

my $load = $ENV{FANOUT_MODULE} ? "load_module $ENV{FANOUT_MODULE};" : '';
write_file "$prefix/nginx.conf", <<"END";
$load
daemon off;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log off;
    @{[ map {"${_}_temp_path temp;"} qw(client_body proxy fastcgi uwsgi scgi) ]}
    fanout_spool disk/spool;
    server {
        listen 127.0.0.1:$ENV{TEST_NGINX_SERVER_PORT};
        location / {
            fanout_task t http://127.0.0.1:$ENV{TEST_NGINX_PORT_1} forward;
            fanout_require 0;
            fanout_stragglers persist;
            fanout_retries 10000 max=200ms;
        }
        location ~ ^/jobs/(\\w+)\$ { fanout_job \$1; }
    }
    server {
        listen 127.0.0.1:$ENV{TEST_NGINX_PORT_1};
        access_log seen.log;
        if (!-f $prefix/up) { return 503; }
        return 204;
    }
}
END

my @preload = $ENV{TEST_NGINX_LD_PRELOAD} ? ('env', "LD_PRELOAD=$ENV{TEST_NGINX_LD_PRELOAD}") : ();
my @nginx   = (@preload, $ENV{TEST_NGINX_BINARY} || 'nginx', qw(-e stderr -c nginx.conf -p), $prefix);

while_running [ @unshare, 'sh', '-c', 'mount -t tmpfs -o size=4m none "$0" && exec "$@"', "$prefix/disk", @nginx ], $log, sub {
    wait_until 'nginx has started', sub { read_file($log) =~ /start worker process \d|\[emerg\]/ };
    my $disk = '/proc/' . (read_file("$prefix/nginx.pid") =~ s/\n//r) . "/root$prefix/disk";
    my (@ids, $sent, $response);
    my $put = sub () { fetch('PUT /' . ++$sent, body => $sent . 'x' x 50_000) };

    # To erase this one takes more room than is left in the end.
    push @ids, [ ++$sent, post_job 'PUT /1', body => 'x' x 1_000_000 ];

    # The log takes some of the room, from each retry until it is next emptied.
    for (my $before = -1; @ids > $before;) {
        $before = @ids;
        while (($response = $put->())->{status} == 202) { push @ids, [ $sent, $response->{headers}{'fanout-job'} ] }
        wait_until 'the log is empty', sub { -z "$disk/spool/spool.db-wal" };
    }
    cmp_ok scalar @ids, '>', 30, 'the jobs have filled the disk';
    matches $response, { status => 503, body => qr/"overloaded".*disk is full/ };

    write_file "$prefix/up", '';
    is scalar(grep { finished_job($_->[1])->{succeeded} } @ids), @ids, 'they are delivered with no room made for them';

    # Somebody else takes the rest of the disk.
    wait_until 'the log is empty', sub { -z "$disk/spool/spool.db-wal" };
    ok !eval { write_file "$disk/filler", 'x' x (4 << 20) }, 'no byte is free';
    matches $put->(), { status => 503, body => qr/"overloaded".*disk is full/ };
    unlink "$disk/filler";
    push @ids, [ $sent + 1, $put->()->{headers}{'fanout-job'} ];
    finished_job $ids[-1][1];

    my %seen = map { $_ => 1 } read_file("$prefix/seen.log") =~ m{"PUT /(\d+)}g;
    is_deeply \%seen, { map { $_->[0] => 1 } @ids }, 'nothing of a refused job is sent';
};
is_deeply [ grep {/\[(?:crit|alert|emerg)\]|Sanitizer|panicked/} split /\n/, read_file $log ], [], 'no alert';

done_testing;
