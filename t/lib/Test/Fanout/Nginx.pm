package Test::Fanout::Nginx;

# The nginx that Test::Nginx started for a block: its processes, signals and log.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use IPC::Run 'run';
use Test::Fanout::Assert;
use Test::Fanout::Sandbox;

our @EXPORT = qw(nginx);

my $root   = $ENV{TEST_NGINX_SERVROOT};
my $binary = $ENV{TEST_NGINX_BINARY} || 'nginx';

sub nginx : prototype() {__PACKAGE__}

sub execute (@arguments) {
    local $ENV{LD_PRELOAD} = $ENV{TEST_NGINX_LD_PRELOAD} // $ENV{LD_PRELOAD} // '';
    my $ok = run [ $binary, @arguments ], '>&', \my $output;
    return $ok, $output;
}

sub build ($)                   { state $text = (execute '-V')[1] }
sub built_with ($self, $module) { scalar $self->build =~ /--with-\Q$module\E(?:_module)?(?!\S)/ }
sub sanitized ($)               { $ENV{FANOUT_TEST_ASAN} || $ENV{TEST_NGINX_LD_PRELOAD} ? 1 : 0 }

sub at_least ($self, $version) {
    return version->parse('v' . ($self->build =~ m{/([\d.]+)})[0]) >= version->parse("v$version");
}

sub config_file ($) {"$root/conf/nginx.conf"}

# Runs nginx -t, and returns whether it passed and what it printed.
sub test_config ($self, $file = $self->config_file) {
    return execute '-t', '-e', 'stderr', '-p', "$root/", '-c', $file;
}

# The same, for the block's configuration with its "# HERE" replaced.
sub test_config_with ($self, $text) {
    my $config = read_file $self->config_file;
    $config =~ s/# HERE/$text/ or die 'the configuration has no "# HERE"';
    return $self->test_config(write_file "$root/conf/changed.conf", $config);
}

sub error_log ($)  { read_file "$root/logs/error.log" }
sub access_log ($) { read_file "$root/logs/access.log" }

sub log_lines ($self, $pattern) { grep {/$pattern/} split /\n/, $self->error_log }

sub wait_for_log ($self, $pattern, $count = 1) {
    return wait_until "the log matches $pattern", sub { $self->log_lines($pattern) >= $count };
}

sub alive ($, $pid) { (eval { read_file "/proc/$pid/stat" } // '') =~ /\) [^ZX] / ? 1 : 0 }

sub master ($) { (eval { read_file "$root/logs/nginx.pid" } // '') =~ s/\n//r }

# Oldest first, those that are shutting down included.
sub workers ($self) {
    return grep { $self->alive($_) } $self->error_log =~ /start worker process (\d+)/g;
}

sub worker ($self) { ($self->workers)[-1] }

sub wait_until_started ($self, $workers = 1) {
    my $is_ready = sub ($pid) { read_file("/proc/$pid/cmdline") =~ /^nginx: worker/ };
    return wait_until 'nginx has started', sub { $self->master && $workers <= grep { $is_ready->($_) } $self->workers };
}

sub wait_for_exit ($self, $pid) { wait_until "process $pid exits", sub { !$self->alive($pid) } }

sub signal ($self, $name) { kill $name, $self->master || die 'nginx is not running' }

# Returns the old worker once it accepts no more clients. $edit may change the text in $_.
sub reload ($self, $edit = sub { }) {
    my @old = $self->workers;
    local $_ = read_file $self->config_file;
    $edit->();
    write_file $self->config_file, $_;

    $self->signal('HUP');
    $self->wait_for_log(qr/ $_#\d+: gracefully shutting down/) for @old;
    return $old[-1];
}

# Returns once the master has started others in their place.
sub kill_workers ($self) {
    my @old = $self->workers;
    kill KILL => @old;
    $self->wait_for_exit($_) for @old;
    return wait_until 'the workers are back', sub { $self->workers == @old };
}

sub descriptors ($self, $pid = $self->worker) { scalar(() = glob "/proc/$pid/fd/*") }

# In KiB: VmRSS now, or VmHWM at its highest.
sub memory ($self, $field = 'VmRSS') {
    return (read_file('/proc/' . $self->worker . '/status') =~ /^$field:\s*(\d+)/m)[0];
}

# Stops gracefully, and returns whether that was enough.
sub stop ($self) {
    my $master = $self->master or return 1;
    kill QUIT => $master;
    return 1 if eval { $self->wait_for_exit($master) };

    kill KILL => $master, $self->workers;
    unlink "$root/logs/nginx.pid";
    return 0;
}

1;
