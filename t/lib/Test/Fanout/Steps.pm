package Test::Fanout::Steps;

# What the backend can do with a request. Each step is [ACTION, ARGUMENT...], which
# Test::Fanout::Server carries out, or code that turns the request into more steps.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use IO::Compress::Gzip ();
use JSON::PP 'encode_json';

our @EXPORT = qw(reply reply_json echo raw drip endless delay gate gather hang hangup
    reset_connection before_body in_turn gzipped head trailers reset_stream refuse go_away turn_away);

sub raw ($bytes)        { [ write   => $bytes ] }
sub endless ($bytes)    { [ endless => $bytes ] }
sub delay ($seconds)    { [ delay   => $seconds ] }
sub gate ($name = '')   { [ gate    => $name ] }
sub gather ($count)     { [ gather  => $count ] }
sub hang ()             { ['hang'] }
sub hangup ()           { ['close'] }
sub reset_connection () { ['reset'] }
sub before_body ()      { ['before_body'] }

# These are for HTTP/2.
sub trailers (@lines)    { [ trailers     => @lines ] }
sub reset_stream ($code) { [ reset_stream => $code ] }
sub refuse ()            { reset_stream(7) }
sub go_away ($code = 0)  { [ go_away => 1, $code ] }
sub turn_away ()         { [ go_away => 0, 0 ] }

sub head ($status, @headers) { raw(join "\r\n", "HTTP/1.1 $status Status", @headers, '', '') }

sub drip ($bytes, $seconds = 0.001) {
    return [ map { raw($_), delay($seconds) } split //, $bytes ];
}

sub reply ($status = 200, $body = '', @headers) {
    push @headers, 'Content-Length: ' . length $body;
    my $head = join "\r\n", "HTTP/1.1 $status Status", @headers, '', '';
    return sub ($request) { raw($request->{method} eq 'HEAD' ? $head : $head . $body) };
}

# JSON is data to encode, or text to send as it is.
sub reply_json ($json, $status = 200, @headers) {
    return reply($status, ref $json ? encode_json($json) : $json, 'Content-Type: application/json', @headers);
}

sub echo ($status = 200) {
    return sub ($request) { reply_json({ $request->%{qw(server method target headers body)} }, $status) };
}

# Each request takes the next turn, and the last turn repeats. A turn is a step, or a
# list of steps in brackets.
sub in_turn (@turns) {
    return sub ($) { @turns > 1 ? shift @turns : $turns[0] };
}

sub gzipped ($bytes) {
    IO::Compress::Gzip::gzip(\$bytes, \my $packed) or die 'gzip failed';
    return $packed;
}

1;
