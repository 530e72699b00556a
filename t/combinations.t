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
refused "fanout_batch $to dialect=soap;", qr/"soap": it must be one of graph, odata/;
refused "fanout_batch $to dialect;", qr/"dialect"/;
refused "fanout_batch $to dialect=graph dialect=odata;", qr/duplicate "dialect=odata"/;
refused "fanout_batch $to optional;", qr/optional/;
refused 'fanout_batch no-scheme;', qr/no-scheme/;



=== programs that cannot work, each with its place
--- config
    # HERE
--- scenario
my $task = 'fanout_task a http://$TEST_NGINX_BACKEND/';
my $here = qr/ in \S+:\d+$/m;
refused "$task; fanout_format jq '[.a, }';", qr/"fanout_format": expected .* at line 1, column 6 .*$here/;
refused "$task; fanout_format jq '.a | \$nothing';", qr/unknown "nothing" variable at line 1, column 6 .*$here/;
refused "$task; fanout_format jq '\$ENV.HOME';", qr/unknown "ENV" variable/;
refused "$task; fanout_format jq '\$result';", qr/unknown "result" variable/;
refused "$task; fanout_format jq 'def f: f; f';", qr/recursive call of "f"/;
refused "$task; fanout_format jq;", qr/"jq": it must be followed by a program/;
refused "$task; fanout_format raw .a;", qr/invalid parameter ".a"/;
refused "$task; fanout_format jq file=absent.jq;", qr/file "absent.jq": No such file/;
refused "$task 'success_if=nothing(1)';", qr{unknown function "nothing/1".*$here};
refused "$task; fanout_agree \$fanout_item;", qr/fanout_item" works only in/;
refused "fanout_success_if '1 +';", qr/expected term/;

write_file '$TEST_NGINX_SANDBOX/bad.jq', ".a\n| .b\n| ]";
refused "$task; fanout_agree file=$TEST_NGINX_SANDBOX/bad.jq;", qr/bad.jq": expected .* at line 3, column 3/;
accepted "$task; fanout_format jq '[\$later, \$http_any, \$URI]'; set \$later 1;";



=== values that programs cannot have in time
--- config
    # HERE
--- scenario
my ($to, $first) = ('http://$TEST_NGINX_BACKEND/', 'fanout_task a http://$TEST_NGINX_BACKEND/; fanout_set $v a /v;');
refused "$first fanout_task b $to success_if=\$v;", qr/"\$v" needs "after=a"/;
refused "$first fanout_success_if \$v;", qr/"\$v" needs "after=a"/;
refused "$first fanout_task b $to; fanout_set \$w b \$v;", qr/"\$v" needs "after=a"/;
refused "$first fanout_set \$w \$fanout_item \$v; fanout_map 1 $to\$w name=m;", qr/"\$v" needs "after=a"/;
refused "$first fanout_set \$w \$request_body \$v;", qr/"\$v" has no value before/;
refused "fanout_set \$w a \$v; $first", qr/"\$v" must be set above/;
refused "fanout_set \$w \$fanout_item /w; fanout_task a $to\$w;", qr/"\$w" works only in .* fanout_map/;
refused "$first fanout_set \$w \$uri /w;", qr/invalid value "\$uri"/;
refused "$first fanout_set \$w a /~;", qr{invalid value "/~"};
accepted "$first fanout_set \$w a \$v; fanout_task b $to after=a success_if=\$w;";



=== pairs of shaping and judging that cannot work
--- config
    # HERE
--- scenario
my ($task, $batch) = ('fanout_task a http://$TEST_NGINX_BACKEND/', 'fanout_batch http://$TEST_NGINX_BACKEND/;');
refused "$task; fanout_format ndjson; $_ 401;", qr/ndjson.*$_/ for qw(fanout_pass_status fanout_pass_header);
refused "$task; fanout_format jq .; fanout_report_body off;", qr/jq.*fanout_report_body/;
refused "$task hidden; fanout_format raw;", qr/raw.*hidden/;
refused "$task optional; fanout_agree .;", qr/fanout_agree.*optional/;
refused "$task; fanout_pass_header Content-Length;", qr/Content-Length/;
refused "$task; fanout_pass_status 99;", qr/99/;
refused "$task allow=http://$TEST_NGINX_BACKEND/;", qr/one variable/;
refused 'fanout_task a $arg_url;', qr/"\$arg_url" needs "allow="/;
refused 'fanout_task a $arg_url allow=/path;', qr{/path};
for ('fanout_format jq .', 'fanout_agree .', 'fanout_success_if .', 'fanout_pass_status 401') {
    refused "$batch $_;", qr/fanout_batch" cannot be used with/;
    accepted "$_; location /inner { $batch }";
}
