package Test::Fanout::Recipes;

# Runs a file of nginx-conf/recipes/ as it stands, but on free ports, with the curl line from its own comment.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use HTTP::Response;
use Test::Fanout::Assert;
use Test::Fanout::Sandbox;
use Test::Fanout::Tools;
use Test::More;

our @EXPORT = qw(%port $curl $prefix $log on_free_ports with_nginx after_a_crash get job_when answers servers logs
    run_config run_recipe);

# Of the recipe that is running: the port that stands for each of its own, its curl line, its directory and its log.
our (%port, $curl, $prefix, $log);

sub on_free_ports ($text) { $text =~ s/\b(808\d)\b/$port{$1} \/\/= free_port/ger }

# Runs CODE beside an nginx with the nginx.conf of $prefix.
sub with_nginx ($code) {
    my @nginx = ($ENV{TEST_NGINX_BINARY} || 'nginx', qw(-e stderr -c nginx.conf -p), $prefix);
    push @nginx, '-g', "load_module $ENV{FANOUT_MODULE};" if $ENV{FANOUT_MODULE};
    unshift @nginx, 'env', "LD_PRELOAD=$ENV{TEST_NGINX_LD_PRELOAD}" if $ENV{TEST_NGINX_LD_PRELOAD};

    state $runs = 0;
    my $own = $log = "$prefix/error-" . ++$runs . '.log';
    while_running \@nginx, $own, sub {
        wait_until 'nginx has started', sub { read_file($own) =~ /start worker process \d|\[emerg\]/ };
        $code->();
    };
    is_deeply [ grep {/\[(?:crit|alert|emerg)\]|Sanitizer|panicked/} split /\n/, read_file $own ], [], 'no alert';
    return;
}

sub after_a_crash ($code) {
    kill KILL => read_file("$prefix/nginx.pid") =~ /(\d+)/, read_file($log) =~ /start worker process (\d+)/g;
    wait_until 'nginx is gone', sub { !listens $port{8080} };
    return with_nginx $code;
}

sub get ($port, $path, @options) {
    HTTP::Response->parse(output_of [ qw(curl -q -isS --noproxy *), @options, "http://127.0.0.1:$port$path" ]);
}

# The report of an answer's job, once $holds is true of it in $_.
sub job_when ($answer, $holds) {
    local $_;
    wait_until 'the job is as expected', sub { $_ = decode_json get($port{8080}, '/jobs/' . $answer->header('Fanout-Job'))->content; $holds->() };
    return $_;
}

sub answers ($status, $body = undef) {
    my $response = HTTP::Response->parse(output_of [ 'sh', '-c', $curl ]);
    is $response->code, $status, "the status is $status";
    matches ref $body ? decode_json($response->content) : $response->content, $body, 'the body' if defined $body;
    return $response;
}

# A pattern for a report, from { PORT => RESULT }.
sub servers (%results) {
    return { results => exactly { map { ("127.0.0.1:$port{$_}" => $results{$_}) } keys %results } };
}

sub logs ($text) { ok wait_until("the log says $text", sub { read_file($log) =~ /\Q$text/ }), $text }

# Runs CHECK beside an nginx with this configuration, which opens as a recipe does.
sub run_config ($config, $check) {
    state $runs = 0;
    mkdir($prefix = sandbox . '/recipe-' . ++$runs);
    %port = ();
    undef $log;

    $config = on_free_ports $config =~ s{\bunix:\K/tmp/}{$prefix/}gr;
    ($curl) = $config =~ /^#   (curl .*(?:\n#    .*)*)/m or die 'there is no curl line';
    $curl =~ s/^#//mg;
    $curl =~ s/^ *\Kcurl/curl -q -sS --noproxy '*'/mg;

    write_file "$prefix/nginx.conf", $config;
    return eval { with_nginx $check; 1 } || fail "the recipe ran to its end: $@" . read_file $log;
}

# $edit may change the recipe's text in $_.
sub run_recipe ($name, $check, $edit = sub { }) {
    my $config = read_file "nginx-conf/recipes/$name.conf";
    $edit->() for $config;
    return run_config $config, $check;
}

1;
