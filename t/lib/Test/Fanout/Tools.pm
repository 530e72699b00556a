package Test::Fanout::Tools;

# Other programs that tests run: curl, node, nghttpd, Prometheus, Python.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use IO::Socket::IP;
use IPC::Cmd 'can_run';
use IPC::Run ();

our @EXPORT = qw(installed has_module missing output_of while_running listens);

# Whether a program, or a file with a "/" in its name, is there. A person's machine may
# lack one, but a run that is meant to be complete must not pass by skipping.
sub installed ($name) {
    return 1 if $name =~ m{/} ? -e $name : can_run($name);
    return missing($name);
}

sub has_module ($name) { eval "require $name" ? 1 : missing($name) }

sub missing ($name) {
    die "$name is not installed\n" if $ENV{CI} || $ENV{FANOUT_TEST_ALL};
    return 0;
}

# Dies unless the command succeeds.
sub output_of ($command, $input = '') {
    my ($output, $errors);
    IPC::Run::run($command, \$input, \$output, \$errors, IPC::Run::timeout($ENV{TEST_NGINX_TIMEOUT}))
        and return $output;
    die "@$command failed:\n$output$errors";
}

# Runs CODE beside a server whose output goes to the file LOG, and stops it however CODE ends.
sub while_running ($command, $log, $code) {
    my $server = IPC::Run::start($command, \undef, '>&', $log);
    my $error  = eval { $code->(); 1 } ? undef : $@;
    $server->kill_kill(grace => $ENV{TEST_NGINX_TIMEOUT});
    die $error if defined $error;
    return;
}

sub listens ($port) { !!IO::Socket::IP->new(PeerHost => '127.0.0.1', PeerPort => $port) }

1;
