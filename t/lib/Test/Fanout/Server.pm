package Test::Fanout::Server;

# The backend's own process: one event loop for every port, so that it can hold thousands
# of requests and count them exactly. Test::Fanout::Backend starts it and talks to it.

use v5.26;
use warnings;
use experimental 'signatures';

use List::Util qw(max min);
use Socket     qw(IPPROTO_TCP NI_NUMERICHOST NIx_NOSERV SOL_SOCKET SO_LINGER TCP_NODELAY getnameinfo);
use Storable   qw(fd_retrieve nstore_fd);
use Test::Fanout::Dns;
use Test::Fanout::Steps;
use Test::Fanout::Streams;
use Time::HiRes 'time';

my ($routes, $listeners, $max_streams, %names);
my (%on_read, %connections, %sleeping, %held, %released, @requests, @queries);
my ($readers, $writers) = ('', '');
my %stats = map { $_ => 0 } qw(requests connections open peak_open closed_by_peer in_flight peak bytes_sent resets pings);

sub watch ($socket, $handler) {
    $on_read{ fileno $socket } = $handler;
    vec($readers, fileno $socket, 1) = 1;
}

sub forget ($socket) {
    vec($_, fileno $socket, 1) = 0 for $readers, $writers;
    delete $_->{ fileno $socket } for \%on_read, \%connections;
    close $socket;
}

sub accept_all ($listener, $address) {
    while (my $peer = accept my $socket, $listener) {
        $socket->blocking(0);
        setsockopt $socket, IPPROTO_TCP, TCP_NODELAY, 1;
        my $c = { socket => $socket, server => $address, id => ++$stats{connections}, in => '', out => '' };
        $c->{client} = (getnameinfo $peer, NI_NUMERICHOST, NIx_NOSERV)[1];
        $connections{ fileno $socket } = $c;
        $stats{peak_open} = max $stats{peak_open}, ++$stats{open};
        watch $socket, sub { receive($c) };
    }
}

# Here and below, $c may also be a stream of HTTP/2, which has a {parent}.
sub drop ($c) {
    return if $c->{closed}++;
    $stats{in_flight}-- if delete $c->{steps};
    delete $sleeping{$c};
    return delete $c->{parent}{streams}{ $c->{stream} } if $c->{parent};

    drop($_) for values %{ $c->{streams} // {} };
    $stats{open}--;
    forget $c->{socket};
}

sub lost ($c) {
    return if $!{EAGAIN};
    $stats{closed_by_peer}++;
    drop $c;
}

sub receive ($c) {
    return if $c->{closed};
    local $! = 0;
    sysread $c->{socket}, $c->{in}, 1 << 20, length $c->{in} or return lost $c;
    return if $c->{muted};
    Test::Fanout::Streams::begin($c, $max_streams) if defined $max_streams && !$c->{streams};
    $c->{streams} ? next_frames($c) : next_request($c);
}

sub next_frames ($c) {
    Test::Fanout::Streams::read_frames(
        $c,
        head    => sub ($s) { $s->{deaf} = is_early(steps($s->{request})) and begin($s, $s->{request}) },
        request => sub ($s) { begin($s, $s->{request}) if !$s->{deaf} },
        window  => sub ($s) { proceed($s) if $s->{out} ne '' && flush($s) },
        reset   => sub ($s) { $stats{resets}++; drop $s },
        ping    => sub ()   { $stats{pings}++ },
    );
    flush($c);
}

sub parse_head ($head) {
    my ($line, @fields) = split /\r?\n/, $head;
    my %request = (head => $head, headers => {}, body => '');
    @request{qw(method target)} = split / /, $line;
    $request{path} = $request{target} =~ s/\?.*//sr;

    for (@fields) {
        my ($name, $value) = split /:[ \t]*/, $_, 2;
        $request{headers}{ lc $name } = join "\n", $request{headers}{ lc $name } // (), $value;
    }
    return \%request;
}

sub flatten (@steps) {
    return map { ref eq 'ARRAY' && (!@$_ || ref $_->[0]) ? flatten(@$_) : $_ } @steps;
}

sub steps ($request) { flatten($routes->{ $request->{path} } // $routes->{'*'} // echo) }
sub is_early (@steps) { ref $steps[0] eq 'ARRAY' && $steps[0][0] eq 'before_body' }

sub next_request ($c) {
    return if $c->{steps} || $c->{closed};
    my $end = index $c->{in}, "\r\n\r\n";
    return if $end < 0;

    my $request = parse_head(substr $c->{in}, 0, $end + 4);
    my $length  = is_early(steps $request) ? 0 : $request->{headers}{'content-length'} // 0;
    return if length $c->{in} < $end + 4 + $length;

    $request->{body} = substr substr($c->{in}, 0, $end + 4 + $length, ''), $end + 4;
    begin($c, $request);
}

sub begin ($c, $request) {
    @$request{qw(server connection client time)} = (@$c{qw(server id)}, ($c->{parent} // $c)->{client}, time);
    $stats{requests} = push @requests, $request;
    $stats{peak}     = max $stats{peak}, ++$stats{in_flight};
    @$c{qw(request steps)} = ($request, [ steps $request ]);
    proceed($c);
}

sub flush ($c) {
    if ($c->{parent}) {
        my $is_sent = Test::Fanout::Streams::flush($c);
        flush($c->{parent});
        return $is_sent && !$c->{closed};
    }
    return !$c->{closed} if $c->{out} eq '' || $c->{closed} || $c->{muted};

    my $sent = syswrite $c->{socket}, $c->{out};
    lost $c if !$sent;
    return 0 if $c->{closed};

    $stats{bytes_sent} += length substr $c->{out}, 0, $sent // 0, '';
    vec($writers, fileno $c->{socket}, 1) = $c->{out} ne '';
    return $c->{out} eq '';
}

sub let_through ($name, $count = undef) {
    my @waiting = grep { !$_->{closed} } @{ delete $held{$name} // [] };
    my @passing = splice @waiting, 0, $count // @waiting;
    $held{$name} = \@waiting;
    proceed($_) for @passing;
}

# An action returns true if the next step can follow at once.
my %ACTION = (
    write   => sub ($c, $bytes) { $c->{out} = $bytes; $bytes eq '' || flush $c },
    endless => sub ($c, $bytes) { unshift $c->{steps}->@*, raw($bytes), delay(0), endless($bytes) },
    delay   => sub ($c, $seconds) { $sleeping{$c} = [ time + $seconds, $c ]; 0 },
    gate    => sub ($c, $name)    { $released{$name} or !push $held{$name}->@*, $c },
    gather  => sub ($c, $count) {
        let_through("gather $count") if $count <= push $held{"gather $count"}->@*, $c;
        return 0;
    },
    hang  => sub ($c) {0},
    close => sub ($c) { drop $c->{parent} // $c; 0 },
    reset => sub ($c) {
        $c = $c->{parent} // $c;
        setsockopt $c->{socket}, SOL_SOCKET, SO_LINGER, pack 'i2', 1, 0;
        drop $c;
        return 0;
    },
    before_body  => sub ($c)        { vec($readers, fileno $c->{socket}, 1) = 0 if !$c->{parent}; 1 },
    trailers     => sub ($c, @lines) { Test::Fanout::Streams::trailers($c, @lines); flush $c },
    reset_stream => sub ($c, $code)  { Test::Fanout::Streams::reset_stream($c, $code); flush $c },
    go_away      => sub ($c, $is_taken, $code) {
        drop $_ for Test::Fanout::Streams::go_away($c->{parent}, $is_taken ? $c->{stream} : max(0, $c->{stream} - 2), $code);
        return flush($c->{parent}) && !$c->{closed};
    },
);

sub proceed ($c) {
    return if !$c->{steps};
    while (my $step = shift $c->{steps}->@*) {
        if (ref $step eq 'CODE') {
            unshift $c->{steps}->@*, flatten($step->($c->{request}));
            next;
        }
        my ($action, @arguments) = @$step;
        $ACTION{$action}->($c, @arguments) or return;
    }
    delete $c->{steps};
    $stats{in_flight}--;
    return next_request($c) if !$c->{parent};

    Test::Fanout::Streams::end($c);
    flush $c;
    drop $c;
}

sub answer_dns ($socket) {
    my $peer = recv $socket, my $query, 512, 0;
    my ($name, $answer) = Test::Fanout::Dns::answer($query, \%names);
    push @queries, $name;
    send $socket, $answer, 0, $peer if $answer;
}

my %COMMAND = (
    stats    => sub () { \%stats },
    queries  => sub () { \@queries },
    requests => sub ($path = undef) { [ grep { !defined $path || $_->{path} eq $path } @requests ] },
    dns      => sub (%changes) { %names = (%names, %changes); 1 },
    release  => sub ($name = '', $count = undef) {
        $released{$name} = !defined $count;
        let_through($name, $count);
        return 1;
    },
    close_idle     => sub () { drop $_ for grep { !$_->{steps} && !%{ $_->{streams} // {} } } values %connections; 1 },
    mute           => sub () { $_->{muted} = 1 for values %connections; 1 },
    allow_streams  => sub ($count) {
        Test::Fanout::Streams::allow($_, $count), flush $_ for grep { $_->{streams} } values %connections;
        $max_streams = $count;
    },
    stop_listening => sub ($address) { forget $listeners->{$address}; 1 },
);

sub obey ($control) {
    return delete $on_read{ fileno $control } if eof $control;
    my ($command, @arguments) = fd_retrieve($control)->@*;
    nstore_fd [ scalar $COMMAND{$command}->(@arguments) ], $control;
    $control->flush;
}

sub ready ($bits) {
    my ($flags, @descriptors) = unpack 'b*', $bits;
    push @descriptors, $-[0] while $flags =~ /1/g;
    return @descriptors;
}

# Serves until the test closes the control socket.
sub run (%setup) {
    ($routes, $listeners, $max_streams, %names) = (@setup{qw(routes listeners max_streams)}, $setup{names}->%*);

    watch $setup{control}, sub { obey $setup{control} };
    watch $setup{dns},     sub { answer_dns $setup{dns} };
    for my $address (keys %$listeners) {
        $listeners->{$address}->blocking(0);
        watch $listeners->{$address}, sub { accept_all $listeners->{$address}, $address };
    }

    while ($on_read{ fileno $setup{control} }) {
        my $timeout = %sleeping ? max 0, min(map { $_->[0] } values %sleeping) - time : undef;
        next if select(my $readable = $readers, my $writable = $writers, undef, $timeout) < 0;

        for my $c (@connections{ ready $writable }) {
            proceed $c if !$c->{closed} && flush $c;
        }
        $_ && $_->() for map { $on_read{$_} } ready $readable;

        my $now = time;
        for my $c (map { $_->[1] } grep { $_->[0] <= $now } values %sleeping) {
            proceed $c if delete $sleeping{$c};
        }
    }
}

1;
