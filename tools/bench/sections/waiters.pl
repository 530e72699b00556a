#!/usr/bin/perl
# Usage: waiters.pl PORT CLIENTS ROUNDS
# In each round, all the clients ask for /clock at once. This prints the milliseconds from the moment at
# which the server answered until the last client has that answer.

use strict;
use warnings;

use IO::Socket::IP;
use Time::HiRes 'time';

my ($port, $count, $rounds) = @ARGV;
my @clients = map { IO::Socket::IP->new("127.0.0.1:$port") or die "cannot connect: $@\n" } 1 .. $count;

for (1 .. $rounds) {
    syswrite $_, "GET /clock HTTP/1.1\r\nHost: bench\r\n\r\n" for @clients;
    my %times;
    for my $client (@clients) {
        my $answer = '';
        sysread $client, $answer, 4096, length $answer or die "no answer\n" until $answer =~ /\r\n\r\n(\d+)\n/;
        $times{$1} = 1 if $answer =~ /\r\n\r\n(\d+)\n/;
    }
    my ($sent, @others) = keys %times;
    die "the clients have not shared one attempt\n" if @others;
    printf "%.3f\n", (time - $sent / 1e6) * 1000;
}
