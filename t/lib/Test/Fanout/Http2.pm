package Test::Fanout::Http2;

# Just enough of an HTTP/2 client to hold streams open and cancel them, which curl cannot.
# Of an answer's head it reads only the status.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use parent 'Test::Fanout::Client';

our @EXPORT = qw(http2_client);

my ($DATA, $HEADERS, $RST_STREAM, $SETTINGS, $WINDOW_UPDATE) = (0, 1, 3, 4, 8);
my ($END_STREAM, $END_HEADERS, $INITIAL_WINDOW_SIZE, $CANCEL) = (1, 4, 4, 8);
my %INDEXED_STATUS = (0x88 => 200, 0x89 => 204, 0x8a => 206, 0x8b => 304, 0x8c => 400, 0x8d => 404, 0x8e => 500);

sub http2_client (%option) {
    return __PACKAGE__->new(port => $ENV{TEST_NGINX_HTTP2_PORT})->write("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        ->frame($SETTINGS, 0, 0, pack 'n N', $INITIAL_WINDOW_SIZE, $option{window} // 1 << 30)
        ->widen(0);
}

sub frame ($self, $type, $flags, $stream, $payload) {
    return $self->write(pack 'N C N a*', length($payload) << 8 | $type, $flags, $stream, $payload);
}

sub widen ($self, $stream)  { $self->frame($WINDOW_UPDATE, 0, $stream, pack 'N', 1 << 29) }
sub cancel ($self, $stream) { $self->frame($RST_STREAM,    0, $stream, pack 'N', $CANCEL) }

# Returns the stream. Each name and value must be under 127 bytes, and a body under 16k.
sub request ($self, $request, %option) {
    my ($method, $target) = $self->method_and_target($request);
    my @fields = (
        [ ':method', $method ], [ ':scheme', 'http' ], [ ':path', $target ], [ ':authority', 'localhost' ],
        map { [ lc s/:.*//r, s/.*?: //r ] } ($option{headers} // [])->@*
    );
    my $stream = 2 * $self->{opened}++ + 1;
    my $flags  = $END_HEADERS | (defined $option{body} ? 0 : $END_STREAM);

    $self->frame($HEADERS, $flags, $stream, join '', map { pack 'x C/a C/a', @$_ } @fields);
    $self->frame($DATA, $END_STREAM, $stream, $option{body}) if defined $option{body};
    return $stream;
}

sub read_frame ($self) {
    my ($word, $flags, $stream) = unpack 'N C N', $self->take(9);
    my ($type, $payload) = ($word & 0xff, $self->take($word >> 8));
    return $flags || $self->frame($SETTINGS, 1, 0, '') if $type == $SETTINGS;

    my $response = $self->{streams}{$stream} //= {};
    $response->{status} //= $INDEXED_STATUS{ ord $payload } // substr $payload, 2, 3 if $type == $HEADERS;
    $response->{body} .= $payload if $type == $DATA;
    $response->{reset} = unpack 'N', $payload if $type == $RST_STREAM;
    $response->{ended} = 1 if $type == $RST_STREAM || $type <= $HEADERS && $flags & $END_STREAM;
    return;
}

sub head ($self, $stream) {
    $self->read_frame until $self->{streams}{$stream}{status};
    return $self->{streams}{$stream};
}

sub response ($self, $stream) {
    $self->read_frame until $self->{streams}{$stream}{ended};
    return $self->{streams}{$stream};
}

1;
