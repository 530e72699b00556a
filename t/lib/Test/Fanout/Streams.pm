package Test::Fanout::Streams;

# The backend's side of HTTP/2. It turns frames into requests, and the HTTP/1 text that steps
# write into frames, so that the same steps serve both. Bytes are in {in} and {out} of a connection.

use v5.26;
use warnings;
use experimental 'signatures';

use List::Util qw(min pairs);

my ($DATA, $HEADERS, $RST_STREAM, $SETTINGS, $PING, $GOAWAY, $WINDOW_UPDATE, $CONTINUATION) = (0, 1, 3, 4, 6 .. 9);
my ($END_STREAM, $ACK, $END_HEADERS, $MAX_FRAME) = (1, 1, 4, 16_384);
my ($MAX_CONCURRENT_STREAMS, $INITIAL_WINDOW_SIZE) = (3, 4);
my $PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

# Takes a connection over if it begins as HTTP/2 does.
sub begin ($c, $max_streams) {
    $c->{in} =~ s/^\Q$PREFACE// or return;
    require Protocol::HTTP2::Connection;
    @$c{qw(streams hpack)} = ({}, Protocol::HTTP2::Connection->new(Protocol::HTTP2::Constants::SERVER()));
    allow($c, $max_streams);
    frame($c, $WINDOW_UPDATE, 0, 0, pack 'N', 1 << 30);
}

sub frame ($c, $type, $flags, $stream, $payload) {
    $c->{out} .= pack 'N C N a*', length($payload) << 8 | $type, $flags, $stream, $payload;
}

sub allow ($c, $streams) { frame($c, $SETTINGS, 0, 0, pack 'n N', $MAX_CONCURRENT_STREAMS, $streams) }

sub request ($c, $block) {
    Protocol::HTTP2::HeaderCompression::headers_decode($c->{hpack}, \$block, 0, length $block, 1) // die 'bad HPACK';
    my %headers;
    for (pairs splice $c->{hpack}->decode_context->{emitted_headers}->@*) {
        $headers{ $_->key } = join "\n", $headers{ $_->key } // (), $_->value;
    }
    my ($method, $target, $host) = delete @headers{qw(:method :path :authority :scheme)};
    return { method => $method, target => $target, path => $target =~ s/\?.*//sr, headers => { host => $host, %headers }, body => '' };
}

# Reads the frames that have come. Calls $on{head}, $on{request}, $on{reset} or $on{window} with a
# stream, and $on{ping}.
sub read_frames ($c, %on) {
    while (!$c->{closed} && length $c->{in} >= 9) {
        my ($word, $flags, $id) = unpack 'N C N', $c->{in};
        return if length $c->{in} < 9 + ($word >> 8);
        my ($type, $payload) = ($word & 0xff, substr substr($c->{in}, 0, 9 + ($word >> 8), ''), 9);

        if ($type == $SETTINGS && !$flags) {
            $c->{window} = { unpack '(n N)*', $payload }->{$INITIAL_WINDOW_SIZE};
            frame($c, $SETTINGS, $ACK, 0, '');
        }
        elsif ($type == $PING) {
            frame($c, $PING, $ACK, 0, $payload);
            $on{ping}->();
        }
        elsif ($type == $HEADERS || $type == $CONTINUATION) {
            $c->{block} .= $payload;
            $c->{bodiless} = $flags & $END_STREAM if $type == $HEADERS;
            next if !($flags & $END_HEADERS);

            my $request = request($c, delete $c->{block});
            next if $id > ($c->{last} // $id);
            my $s = $c->{streams}{$id} = { $c->%{qw(server id window)}, parent => $c, stream => $id, request => $request, out => '' };
            $on{head}->($s);
            $on{request}->($s) if $c->{bodiless};
        }
        elsif (my $s = $c->{streams}{$id}) {
            $on{reset}->($s) if $type == $RST_STREAM;
            $s->{window} += unpack('N', $payload), $on{window}->($s) if $type == $WINDOW_UPDATE;
            next if $type != $DATA || $s->{deaf};

            $s->{request}{body} .= $payload;
            frame($c, $WINDOW_UPDATE, 0, $id, pack 'N', length $payload) if length $payload && !$flags;
            $on{request}->($s) if $flags & $END_STREAM;
        }
    }
}

sub fields ($s, $flags, @lines) {
    my $string = sub ($text) { Protocol::HTTP2::HeaderCompression::int_encode(length $text, 7) . $text };
    my $block  = join '', map { /^(.+?): *(.*)/s; my ($name, $value) = ($1, $2); "\0" . $string->(lc $name) . $string->($value) } @lines;
    my @pieces = unpack "(a$MAX_FRAME)*", $block;

    frame($s->{parent}, $_ ? $CONTINUATION : $HEADERS, ($_ ? 0 : $flags) | ($_ == $#pieces ? $END_HEADERS : 0), $s->{stream}, $pieces[$_])
        for keys @pieces;
    $s->{ended} = $flags & $END_STREAM;
}

# Sends {out} of a stream, which begins with a whole head, as far as its window allows. Returns
# whether that was all. A head with no step after it ends the stream.
sub flush ($s) {
    if ($s->{out} =~ s{^HTTP/1\.1 (\d+).*?\r\n(.*?\r\n)??\r\n}{}s) {
        fields($s, $s->{out} eq '' && !$s->{steps}->@* ? $END_STREAM : 0, ":status: $1", split /\r\n/, $2 // '');
    }
    while (my $size = min $MAX_FRAME, $s->{window}, length $s->{out}) {
        frame($s->{parent}, $DATA, 0, $s->{stream}, substr $s->{out}, 0, $size, '');
        $s->{window} -= $size;
    }
    return $s->{out} eq '';
}

sub end ($s)              { frame($s->{parent}, $DATA, $END_STREAM, $s->{stream}, '') if !$s->{ended}++ }
sub trailers ($s, @lines) { fields($s, $END_STREAM, @lines) }

sub reset_stream ($s, $code) {
    frame($s->{parent}, $RST_STREAM, 0, $s->{stream}, pack 'N', $code);
    $s->{ended} = 1;
}

# Returns the streams that are not to be answered.
sub go_away ($c, $last, $code) {
    frame($c, $GOAWAY, 0, 0, pack 'N N', $c->{last} = $last, $code);
    return grep { $_->{stream} > $last } values $c->{streams}->%*;
}

1;
