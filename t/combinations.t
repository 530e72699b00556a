# Policies, chains and batches that could do nothing useful fail at nginx -t.

use lib 't/lib';
use Test::Fanout;

use experimental 'signatures';

sub test_location ($directives) { nginx->test_config_with("location / { $directives }") }

sub refused ($directives, $message) {
    my ($ok, $output) = test_location($directives);
    like $ok ? "accepted" : $output, qr/\[emerg\].*$message/, $directives;
}

sub accepted ($directives) {
    my ($ok, $output) = test_location($directives);
    ok $ok, $directives or diag $output;
}

run_blocks;

__DATA__

=== policies and formats
--- config
    # HERE
--- scenario
my $task = 'fanout_task a http://$TEST_NGINX_BACKEND/;';
refused "$task fanout_require 0; fanout_stragglers cancel;", qr/cancel/;
refused "$task fanout_format ndjson; fanout_stragglers detach;", qr/detach/;
refused "$task fanout_format $_; fanout_report_body off;", qr/fanout_report_body/ for qw(bodies merge raw prometheus);
accepted "$task fanout_format $_; fanout_report_body off;" for qw(json ndjson html);
refused "$task fanout_require $_;", qr/\Q$_/ for qw(most -1 1.5);
refused "$task $_ wrong;", qr/wrong/ for qw(fanout_stragglers fanout_format);
refused "$task fanout_stagger soon;", qr/soon|invalid value/;



=== a combination counts where the tasks are, however it is inherited
--- config
    fanout_stragglers detach;
    fanout_format ndjson;
    # HERE
--- scenario
refused  'fanout_task a http://$TEST_NGINX_BACKEND/;', qr/detach/;
accepted 'fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format json;';
accepted 'fanout_batch http://$TEST_NGINX_BACKEND/;';



=== chains
--- config
    # HERE
--- scenario
my $to = 'http://$TEST_NGINX_BACKEND';
refused "fanout_task a $to/ after=nobody;", qr/unknown.*nobody|nobody.*unknown/;
refused "fanout_task a $to/; fanout_task b $to/ after=a,nobody;", qr/nobody/;
refused "fanout_task self $to/ after=self;", qr/cycle.*self|self.*cycle/;
refused "fanout_task x $to/ after=z; fanout_task y $to/ after=x; fanout_map 1 $to/ name=z after=y;", qr/cycle/;
refused "fanout_task a $to/; fanout_set \$v nobody /id;", qr/nobody/;
refused "fanout_task a $to/; fanout_set \$v a no-slash;", qr/no-slash/;
refused "fanout_task a $to/; fanout_set no_dollar a /id;", qr/no_dollar/;
refused "fanout_task a $to/; fanout_set \$early a /id; fanout_task b $to/\$early;", qr/early/;
refused "fanout_task a $to/; fanout_set \$twin a /x; fanout_set \$twin a /y;", qr/duplicate.*twin/;
refused "fanout_map 1 $to/ name=many; fanout_set \$v many /1; fanout_task b $to/\$v;", qr/after=many/;
refused "fanout_task a $to/; fanout_set \$late a /id; fanout_set_header X \$late;", qr/late/;
accepted "fanout_task b $to/\$v after=a; fanout_set \$v a /id; fanout_task a $to/;";



=== groups need names among other tasks
--- config
    # HERE
--- scenario
my $to = 'http://$TEST_NGINX_BACKEND';
refused "fanout_task a $to/; fanout_map 1,2 $to/;", qr/name=/;
refused "fanout_map 1,2 $to/; fanout_task a $to/;", qr/name=/;
refused "fanout_task twin $to/; fanout_map 1 $to/ name=twin;", qr/twin/;
refused "fanout_task a $to/\$fanout_item;", qr/fanout_item/;



=== a batch is alone in its location, and its prefixes are URLs
--- config
    # HERE
--- scenario
my $to = 'http://$TEST_NGINX_BACKEND';
refused "fanout_batch $to; fanout_task a $to/;", qr/fanout_batch/;
refused "fanout_task a $to/; fanout_batch $to;", qr/fanout_batch/;
refused "fanout_batch $to; fanout_batch $to;", qr/fanout_batch/;
refused "fanout_batch $to allow=/just/a/path;", qr{/just/a/path};
refused "fanout_batch $to optional;", qr/optional/;
refused 'fanout_batch no-scheme;', qr/no-scheme/;
