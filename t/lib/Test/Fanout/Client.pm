package Test::Fanout::Client;

# An HTTP/1.1 client that sends now and reads later, so that a test can run many at once.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use IO::Select;
use IO::Socket::IP;
use JSON::PP 'decode_json';
use Socket qw(IPPROTO_TCP SOL_SOCKET SO_LINGER SO_RCVBUF TCP_INFO TCP_NODELAY);

our @EXPORT = qw(client start fetch fetch_json);

sub client (%option)          { __PACKAGE__->new(%option) }
sub start ($request, %option) { client(%option)->request($request, %option) }
sub fetch ($request, %option) { start($request, %option)->response }

sub fetch_json ($request, %option) { start($request, %option)->json }

sub new ($class, %option) {
    my $socket = IO::Socket::IP->new(
        PeerHost => '127.0.0.1',
        PeerPort => $option{port} // $ENV{TEST_NGINX_SERVER_PORT},
        Sockopts => [ [ IPPROTO_TCP, TCP_NODELAY, 1 ], $option{slow} ? [ SOL_SOCKET, SO_RCVBUF, 4096 ] : () ],
    ) or die "cannot connect to nginx: $@";
    return bless { socket => $socket, in => '' }, $class;
}

sub write ($self, $bytes) {
    print { $self->{socket} } $bytes;
    return $self;
}

# The packets with data that have come so far: tcpi_data_segs_in of Linux's struct tcp_info.
sub packets ($self) { unpack 'x152 L', getsockopt $self->{socket}, IPPROTO_TCP, TCP_INFO }

sub method_and_target ($self, $request) {
    return $request =~ m{^/} ? ('GET', $request) : split / /, $request, 2;
}

sub request ($self, $request, %option) {
    my ($method, $target) = $self->method_and_target($request);
    my @headers = ($option{headers} // [])->@*;
    unshift @headers, 'Host: localhost' if !grep {/^Host:/i} @headers;
    push @headers, 'Content-Length: ' . length $option{body} if defined $option{body};
    push $self->{methods}->@*, $method;
    return $self->write(join "\r\n", "$method $target HTTP/1.1", @headers, '', $option{body} // '');
}

# Reads more; false once nginx has closed the connection.
sub fill ($self) {
    IO::Select->new($self->{socket})->can_read($ENV{TEST_NGINX_TIMEOUT}) or die "gave up waiting for nginx to answer\n";
    return sysread $self->{socket}, $self->{in}, 1 << 20, length $self->{in};
}

sub take ($self, $length) {
    $self->fill or die "nginx closed the connection before the answer's end\n" while length $self->{in} < $length;
    return substr $self->{in}, 0, $length, '';
}

sub take_through ($self, $end) {
    my $at;
    $self->fill or die "nginx closed the connection before the answer's end\n"
        while ($at = index $self->{in}, $end) < 0;
    return $self->take($at + length $end);
}

sub head ($self) {
    return $self->{response} //= do {
        my ($line, @fields) = split /\r\n/, $self->take_through("\r\n\r\n");
        my %headers;
        for (@fields) {
            my ($name, $value) = split /: ?/, $_, 2;
            $headers{ lc $name } = join "\n", $headers{ lc $name } // (), $value;
        }
        +{ status => (split / /, $line)[1], headers => \%headers, body => '' };
    };
}

# The next chunk of a chunked answer, or '' at its end.
sub chunk ($self) {
    my $response = $self->head;
    return '' if $self->{ended};
    my $size  = hex $self->take_through("\r\n") =~ s/\r\n//r;
    my $chunk = substr $self->take($size + 2), 0, $size;
    $self->{ended} = !$size;
    $response->{body} .= $chunk;
    return $chunk;
}

sub response ($self) {
    my $response = $self->head;
    my $headers  = $response->{headers};
    my $bodiless = $response->{status} =~ /^(1..|204|304)$/
        || (shift($self->{methods}->@*) // '') eq 'HEAD';

    if    ($bodiless)                            { }
    elsif ($headers->{'transfer-encoding'})      { 1 while length $self->chunk }
    elsif (defined $headers->{'content-length'}) { $response->{body} = $self->take($headers->{'content-length'}) }
    else                                         { $response->{body} = $self->rest }

    delete @$self{qw(response ended)};
    return $response;
}

sub json ($self) { decode_json $self->response->{body} }

# Everything up to nginx's closing of the connection.
sub rest ($self) {
    1 while $self->fill;
    return $self->take(length $self->{in});
}

sub answered ($self) { $self->{in} ne '' || !!IO::Select->new($self->{socket})->can_read(0) }
sub leave ($self)    { close $self->{socket} }

sub reset ($self) {
    setsockopt $self->{socket}, SOL_SOCKET, SO_LINGER, pack 'i2', 1, 0;
    return $self->leave;
}

1;
