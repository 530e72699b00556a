# The alert rules of deploy/prometheus/.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

run_blocks;

__DATA__

=== each rule passes promtool's test, and reads metrics that the module has
--- needs: installed('promtool')
--- config
    location = /metrics { fanout_metrics; }
--- scenario
like output_of([qw(promtool test rules deploy/prometheus/alerts.test.yml)]), qr/SUCCESS/;

my ($rules, $tests) = map { read_file "deploy/prometheus/$_.yml" } 'alerts', 'alerts.test';
my @alerts = $rules =~ /- alert: (\w+)/g;
cmp_ok scalar @alerts, '>', 5;
like $tests, qr/alertname: $_\n +exp_alerts:/, "$_ is seen to fire" for @alerts;

my $metrics = fetch('/metrics')->{body};
like $metrics, qr/^# TYPE $_ /m, $_ for join('', $rules =~ /expr:(.*?)for:/gs) =~ /\b(fanout_\w+?)(?:_bucket)?\b/g;
