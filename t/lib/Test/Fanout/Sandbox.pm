package Test::Fanout::Sandbox;

# What one test file has to itself: a directory and some loopback ports.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use File::Temp 'tempdir';
use IO::Socket::IP;

our @EXPORT = qw(sandbox free_port read_file write_file);

my $directory = tempdir('fanout-XXXXXX', TMPDIR => 1, CLEANUP => !$ENV{TEST_NGINX_NO_CLEAN});
chmod 0755, $directory;    # the worker may run as another user

my @reserved;

sub sandbox () { $directory }

# The socket stays bound but never listens. The kernel then gives the port to no other
# test, refuses connections to it, and still lets nginx listen on it.
sub free_port () {
    push @reserved, IO::Socket::IP->new(LocalHost => '127.0.0.1', Proto => 'tcp', ReuseAddr => 1)
        || die "cannot reserve a port: $@";
    return $reserved[-1]->sockport;
}

sub read_file ($path) {
    open my $file, '<:raw', $path or die "cannot read $path: $!";
    local $/;
    return scalar <$file>;
}

sub write_file ($path, $content) {
    open my $file, '>:raw', $path or die "cannot write $path: $!";
    print {$file} $content;
    close $file or die "cannot write $path: $!";
    return $path;
}

delete @ENV{qw(TEST_NGINX_RANDOMIZE TEST_NGINX_CLIENT_PORT TEST_NGINX_USE_HUP)};
$ENV{TEST_NGINX_SANDBOX}        = $directory;
$ENV{TEST_NGINX_SERVROOT}       = "$directory/nginx";
$ENV{TEST_NGINX_SERVER_PORT}    = free_port();
$ENV{TEST_NGINX_HTTP2_PORT}     = free_port();
$ENV{TEST_NGINX_REFUSED}        = '127.0.0.1:' . free_port();
$ENV{"TEST_NGINX_PORT_$_"}      = free_port() for 1 .. 4;
$ENV{TEST_NGINX_LOAD_MODULES}   = $ENV{FANOUT_MODULE} // '';
$ENV{TEST_NGINX_MASTER_PROCESS} = 'on';
$ENV{TEST_NGINX_NO_SHUFFLE}     = 1;
$ENV{TEST_NGINX_LOG_LEVEL} //= 'info';
$ENV{TEST_NGINX_SLEEP}     //= 0.003;
$ENV{TEST_NGINX_TIMEOUT}   //= 30;

# nginx itself leaves memory behind when it exits.
$ENV{ASAN_OPTIONS} //= 'detect_leaks=0' if $ENV{TEST_NGINX_LD_PRELOAD};

$SIG{PIPE} = sub { };    # a handler, because nginx would inherit 'IGNORE'

1;
