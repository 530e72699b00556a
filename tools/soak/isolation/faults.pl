# Misbehaves on loopback until it is ended, and prints a line once it does.
#
#   faults.pl clients PORT COUNT PATH    clients that ask and never read
#   faults.pl dead PORT                  a server that drops every SYN, since its backlog is full

use v5.32;
use warnings;
use Socket;

my ($kind, $port, $count, $path) = @ARGV;
my $address = pack_sockaddr_in $port, INADDR_LOOPBACK;

sub open_socket { socket my $socket, AF_INET, SOCK_STREAM, 0 or die "socket: $!"; $socket }

sub client {
    my $socket = open_socket;
    setsockopt $socket, SOL_SOCKET, SO_RCVBUF, 4096;
    connect $socket, $address or die "connect: $!";
    syswrite $socket, "GET $_[0] HTTP/1.1\r\nHost: bench\r\n\r\n";
    return $socket;
}

my @sockets;
if ($kind eq 'dead') {
    @sockets = open_socket;
    bind $sockets[0], $address and listen $sockets[0], 0 or die "port $port: $!";
    push @sockets, client '/';
} else {
    @sockets = map { client $path } 1 .. $count;
}

STDOUT->autoflush;
say 'ready';
# The dead server must outlast all the checks, but not stay for good if its parent is killed.
sleep 7200;
