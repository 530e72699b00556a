# Runs the commands of docs/troubleshooting.md against the demo, and compares what they print with the page.

use v5.26;
use warnings;
use experimental 'signatures';

use lib 't/lib';
use Test::Fanout::Assert;
use Test::Fanout::Sandbox;
use Test::Fanout::Tools;
use Test::More;

plan skip_all => "needs the demo's servers: make test-suite ON=demo" if !$ENV{FLEET};

my $output = sandbox . '/demo.out';
@ENV{qw(TASK_LOG no_proxy)} = (sandbox . '/tasks.log', '*');

my @lines = map { split /^/ } read_file('docs/troubleshooting.md') =~ /^```console\n(.*?)^```/gms;
cmp_ok scalar(grep {/^\$ /} @lines), '>', 5, 'the page has commands';

# Times are not compared. That the slowest is the right server is.
sub without_times ($text) { $text =~ s/(?<= )(?!200$)\d+(?:\.\d+)?(?=,?$| s$)/TIME/gmr }

while_running [qw(scripts/demo --stay)], $output, sub {
    wait_until 'the demo has started', sub { read_file($output) =~ /Ctrl-C/ };
    my ($gateway) = read_file($output) =~ m{curl http://(\S+)/all};
    my $first = report_keys(output_of [ qw(curl -s), "$gateway/all" ])->[0] =~ s/.*://r;

    # The page waits for a time, and this for what that time is for.
    my $script = join '', map { /^\$ (.*)/s ? $1 : () } @lines;
    $script =~ s/^sleep \d+$/until [ "\$(grep -c "\$id" build\/tasks.log)" = 5 ]; do sleep 0.1; done/m;
    $script =~ s/localhost:8080/$gateway/g;
    $script =~ s{build/tasks\.log}{$ENV{TASK_LOG}}g;

    my $printed = output_of([ qw(bash -e -o pipefail -c), $script ]) =~ s/127\.0\.0\.1:\K(\d+)/$1 - $first + 9000/ger;
    is without_times($printed), without_times(join '', grep { !/^\$ / } @lines), 'they print what the page shows';
    cmp_ok +($printed =~ /"first_byte_ms": ([\d.]+)/)[0], '>', 990, 'and the time is in that phase';
};

done_testing;
