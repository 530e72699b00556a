package Test::Fanout::Block;

# Runs each block as a subtest: a fresh backend, then Test::Nginx's own steps, then the
# sections that t/README.md adds, a graceful stop, and a search of the log for trouble.

use v5.26;
use warnings;
use experimental 'signatures';

# First in the file, so that a section's code sees none of its variables.
sub evaluate ($name, $code) {
    my @result = eval "package main; use v5.26; use warnings; use experimental 'signatures';\n#line 1 $name\n$code";
    die $@ if $@;
    return @result;
}

use Exporter 'import';
use Test::Fanout::Assert;
use Test::Fanout::Backend;
use Test::Fanout::Nginx;
use Test::Fanout::Sandbox;
use Test::More          ();
use Test::Nginx::Socket ();

our @EXPORT = qw(run_blocks backend answer has_ipv6);

my $TROUBLE = qr/\[(?:crit|alert|emerg)\]|Sanitizer|panicked|exited on signal|exited with (?:fatal )?code [1-9]/;

my ($backend, $answer);

sub backend : prototype()  {$backend}
sub answer : prototype()   {$answer}
sub has_ipv6 : prototype() { Test::Fanout::Backend::has_ipv6() }

sub expand ($text) { $text =~ s/\$(TEST_NGINX_\w+)/$ENV{$1} \/\/ die "$1 is not set"/ger }

sub section ($block, $name) { evaluate $name, $block->$name // '' }

sub filled_section ($block, $name) { evaluate $name, expand($block->$name // '') }

# Test::Nginx listens on every address, and its "http2 on" needs nginx 1.25.1. A port of
# its own serves HTTP/2 on any version.
sub listen_on_loopback () {
    my $listen = "listen 127.0.0.1:$ENV{TEST_NGINX_SERVER_PORT} backlog=4096;";
    $listen .= " listen 127.0.0.1:$ENV{TEST_NGINX_HTTP2_PORT}" . (nginx->at_least('1.25.1') ? '; http2 on;' : ' http2;')
        if nginx->built_with('http_v2');

    my $config = read_file nginx->config_file;
    $config =~ s/listen\s+$ENV{TEST_NGINX_SERVER_PORT}\b.*/$listen/ or die 'Test::Nginx wrote no "listen"';
    write_file nginx->config_file, $config;
}

sub prepare ($block) {
    undef $answer;
    $ENV{TEST_NGINX_SPOOL} = sandbox . '/spool-' . $block->seq_num;
    $backend = Test::Fanout::Backend->start(
        fleet       => $block->fleet // 0,
        max_streams => scalar $block->streams,
        routes      => { section $block, 'backend' },
        names       => { section $block, 'dns' },
    );

    my $servers = join '', map {"server $_; "} $backend->fleet;
    $block->set_value(http_config => "upstream fleet { $servers}\n" . ($block->http_config // '')) if $servers;
    $block->set_value(http_config => ($block->http_config // '') . "fanout_spool $ENV{TEST_NGINX_SPOOL} ${\ $block->spool };\n")
        if defined $block->spool;
    $block->set_value(config      => $block->config // '');
    $block->set_value(no_http2    => 1) if defined $block->raw_request || defined $block->pipelined_requests;

    Test::Nginx::Util::worker_connections($block->worker_connections // 1024);
    Test::Nginx::Util::workers($block->workers // 1);
    Test::Nginx::Util::server_port_for_client(
        $ENV{ Test::Nginx::Util::use_http2($block) ? 'TEST_NGINX_HTTP2_PORT' : 'TEST_NGINX_SERVER_PORT' });
}

sub rows ($block, $name) { grep {length} split /\n/, ($block->$name // '') =~ s/\$(TEST_NGINX_\w+)/$ENV{$1}/gr }

sub refuses ($text, $message) {
    my ($ok, $output) = nginx->test_config_with($text);
    my $pattern = $message =~ m{^/(.*)/$} ? $1 : quotemeta($message) . '.* in \S+:\d+$';
    Test::More::like $ok ? 'accepted' : $output, qr/\[emerg\] .*$pattern/m, $text;
}

sub check ($block) {
    matches decode_json($answer), { filled_section $block, 'json' }, 'the JSON answer' if defined $block->json;
    matches $backend->requests, [ filled_section $block, 'received' ], 'what the servers received'
        if defined $block->received;
    refuses split /\s+=> /, $_, 2 for rows $block, 'refused';
    for my $text (rows $block, 'accepted') {
        my ($ok, $output) = nginx->test_config_with($text);
        Test::More::ok $ok, $text or Test::More::diag $output;
    }
    filled_section $block, 'scenario';
}

sub finish ($block) {
    Test::More::ok nginx->stop, 'nginx stops gracefully';
    Test::More::ok $backend->stop, 'the backend lived to the end' if $backend;
    undef $backend;

    my $expected = $block->expected_alert // qr/(?!)/;
    my $log      = eval { nginx->error_log } // '';
    my @trouble  = grep { /$TROUBLE/ && !/$expected/ } split /\n/, $log;
    Test::More::is_deeply \@trouble, [], 'no alert, crash or sanitizer report';

    Test::More::diag "the end of the error log:\n", substr $log, @trouble ? -12_000 : -2000
        if !Test::More->builder->is_passing;
}

# Makes FUNCTION of Test::Nginx::Util call $wrapper with the original and its arguments.
sub wrap ($function, $wrapper) {
    my $original = Test::Nginx::Util->can($function) or die "Test::Nginx::Util has no $function";
    no strict 'refs';
    no warnings qw(redefine prototype);
    *{"Test::Nginx::Util::$function"} = sub (@arguments) { $wrapper->($original, @arguments) };
}

sub run_blocks () {
    # Whoever holds a port is not ours to kill.
    wrap _kill_port_holders => sub (@) { } if Test::Nginx::Util->can('_kill_port_holders');

    # Test::Nginx would try a bad configuration for 30 seconds, then end the whole run.
    wrap write_config_file => sub ($write, $block, @rest) {
        $write->($block, @rest);
        listen_on_loopback;
        my ($ok, $output) = nginx->test_config;
        die $output if !$ok && !defined $block->must_die;
    };

    wrap run_test => sub ($run, $block) {
        Test::More::subtest $block->name, sub {
            my ($needs) = section $block, 'needs';
            Test::More::plan skip_all => 'needs ' . $block->needs if defined $block->needs && !$needs;

            eval { prepare $block; $run->($block); 1 } or Test::More::fail("the block ran to its end: $@");
            finish $block;
            Test::More::done_testing;
        };
    };

    my $send = $Test::Nginx::Util::RunTestHelper;
    $Test::Nginx::Util::RunTestHelper = sub ($block, @rest) {
        nginx->wait_until_started($block->workers // 1);
        filled_section $block, 'before';
        $send->($block, @rest) if grep { defined $block->$_ } qw(request raw_request pipelined_requests);
        check $block;
    };

    # Test::Nginx knows a block by its number.
    my $number;
    Test::Nginx::Util::add_block_preprocessor(sub ($block) { $block->set_value(name => 'TEST ' . ++$number . ': ' . $block->name) });
    Test::Nginx::Socket::add_response_body_check(sub ($, $body, @) { $answer = $body });
    Test::Nginx::Util::no_root_location();
    Test::Nginx::Util::run_tests();
    Test::More::done_testing;
}

1;
