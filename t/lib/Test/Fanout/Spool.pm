package Test::Fanout::Spool;

# Stored jobs, through "location ~ ^/jobs/(\w+)$ { fanout_job $1; }", and the files of the block's spool.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Test::Fanout::Assert;
use Test::Fanout::Client;
use Test::Fanout::Sandbox;
use Test::Fanout::Tools;

our @EXPORT = qw(post_job job_when finished_job pending_tasks spool_files sql);

# Returns the id, and dies unless the answer is a 202.
sub post_job ($request, %option) {
    my $response = fetch($request, %option);
    $response->{status} == 202 or die "$request was answered with $response->{status}: $response->{body}";
    return $response->{headers}{'fanout-job'};
}

# The job's report, once $holds is true of it in $_.
sub job_when ($id, $holds, %option) {
    local $_;
    wait_until "job $id is as expected", sub { $_ = fetch_json("/jobs/$id", %option); $holds->() };
    return $_;
}

sub finished_job ($id, %option) { job_when $id, sub { $_->{done} }, %option }

# Needs "location = /metrics { fanout_metrics; }".
sub pending_tasks (%option) { (fetch('/metrics', %option)->{body} =~ /^fanout_spool_pending (\d+)$/m)[0] }

# The content of each, by its name.
sub spool_files () { +{ map { s{.*/}{}r => read_file $_ } glob "$ENV{TEST_NGINX_SPOOL}/*" } }

sub sql ($text) { output_of [ qw(sqlite3 -cmd), '.timeout 10000', "$ENV{TEST_NGINX_SPOOL}/spool.db", $text ] }

1;
