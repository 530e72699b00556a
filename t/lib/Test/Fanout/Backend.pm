package Test::Fanout::Backend;

# The servers that one block calls: opens their sockets, starts Test::Fanout::Server on
# them, and passes the test's questions and commands to it.

use v5.26;
use warnings;
use experimental 'signatures';

use IO::Socket::IP;
use IO::Socket::UNIX;
use POSIX    ();
use Storable qw(fd_retrieve nstore_fd);
use Test::Fanout::Assert;
use Test::Fanout::Sandbox;
use Test::Fanout::Server;

sub listener ($host, $port = 0) {
    return IO::Socket::IP->new(LocalHost => $host, LocalPort => $port, Listen => 4096, GetAddrInfoFlags => 0);
}

sub address ($socket) {
    return IO::Socket::IP->join_addr($socket->sockhost, $socket->sockport);
}

sub has_ipv6 () { state $has = !!listener('::1') }

# One port on several addresses, as the pods behind a DNS name have.
sub pods () {
    for (1 .. 20) {
        my $first = listener('127.0.0.1') or last;
        my @rest  = map { scalar listener($_, $first->sockport) } qw(127.0.0.2 127.0.0.3), has_ipv6 ? '::1' : ();
        return $first, @rest if @rest == grep {$_} @rest;
    }
    die "cannot listen: $@";
}

# A listener whose queue is full: the kernel leaves further connects unanswered.
sub stalled () {
    my $listener = listener('127.0.0.1');
    listen $listener, 0;
    return $listener, IO::Socket::IP->new(PeerAddr => address($listener));
}

sub start ($class, %setup) {
    my $path = sandbox() . '/backend.sock';
    unlink $path;

    my @pods    = pods;
    my @fleet   = map { listener('127.0.0.1') or die "cannot listen: $@" } 1 .. $setup{fleet};
    my $unix    = IO::Socket::UNIX->new(Local => $path, Listen => 4096) or die "cannot listen on $path: $!";
    my $dns     = IO::Socket::IP->new(LocalHost => '127.0.0.1', Proto => 'udp') or die "cannot serve DNS: $@";
    my @stalled = stalled;
    chmod 0777, $path;

    my $self = bless { fleet => [ map { address $_ } @fleet ], stalled => \@stalled }, $class;
    $ENV{TEST_NGINX_BACKEND}      = address $pods[0];
    $ENV{TEST_NGINX_BACKEND_PORT} = $pods[0]->sockport;
    $ENV{TEST_NGINX_BACKEND_UNIX} = "unix:$path";
    $ENV{TEST_NGINX_RESOLVER}     = address $dns;
    $ENV{TEST_NGINX_STALLED}      = address $stalled[0];
    $ENV{"TEST_NGINX_FLEET_$_"}   = $self->{fleet}[ $_ - 1 ] for 1 .. @fleet;

    ($self->{control}, my $control) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, 0);
    $self->{pid} = fork // die "cannot fork: $!";
    return $self if $self->{pid};

    close $self->{control};
    my %listeners = ("unix:$path" => $unix, map { address($_) => $_ } @pods, @fleet);
    eval { Test::Fanout::Server::run(%setup, listeners => \%listeners, dns => $dns, control => $control); 1 }
        or warn "the backend died: $@";
    POSIX::_exit($@ ? 1 : 0);
}

# Returns whether the backend lived to the end.
sub stop ($self) {
    shutdown $self->{control}, 2;
    waitpid $self->{pid}, 0;
    return $? == 0;
}

sub call ($self, @command) {
    nstore_fd \@command, $self->{control};
    $self->{control}->flush;
    return fd_retrieve($self->{control})->[0];
}

sub fleet ($self)                    { $self->{fleet}->@* }
sub stats ($self)                    { $self->call('stats') }
sub queries ($self)                  { $self->call('queries') }
sub requests ($self, @path)          { $self->call(requests => @path) }
sub release ($self, @gate)           { $self->call(release  => @gate) }
sub dns ($self, %names)              { $self->call(dns      => %names) }
sub close_idle ($self)               { $self->call('close_idle') }
sub mute ($self)                     { $self->call('mute') }
sub allow_streams ($self, $count)    { $self->call(allow_streams  => $count) }
sub stop_listening ($self, $address) { $self->call(stop_listening => $address) }

sub wait_for ($self, $counter, $value) {
    my $last;
    return 1 if eval { wait_until $counter, sub { ($last = $self->stats->{$counter}) == $value } };
    die "gave up waiting until the backend's $counter is $value: it is $last\n";
}

1;
