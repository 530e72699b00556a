package Test::Fanout::Formats;

# Reads the module's formats into shapes that are short to compare, and writes batches.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use JSON::PP qw(decode_json encode_json);
use Test::Fanout::Client;

our @EXPORT = qw(outcomes counted_results next_line samples item post_batch batch statuses);

# A json report as { KEY => its error, or else its status }.
sub outcomes ($text) {
    my $results = decode_json($text)->{results};
    return { map { $_ => $results->{$_}{error} // $results->{$_}{status} } keys %$results };
}

# A json report's results, with each string of N "\x01" as "N escapes". JSON::PP takes seconds for a million.
sub counted_results ($text) {
    return decode_json($text =~ s{"((?:\\u0001)++)"}{'"' . length($1) / 6 . ' escapes"'}ger)->{results};
}

# The next line of a client's ndjson answer, decoded.
sub next_line ($client) {
    my $unread = \$client->{unread_lines};
    until (($$unread //= '') =~ /\n/) {
        my $chunk = $client->chunk;
        die "the answer ended before the line did\n" if $chunk eq '';
        $$unread .= $chunk;
    }
    return decode_json substr $$unread, 0, 1 + index($$unread, "\n"), '';
}

# Prometheus text as { 'name{a="1",b="2"}' => 'VALUE [TIMESTAMP]' }, the labels sorted.
sub samples ($text) {
    my %samples;
    for (grep { !/^#/ && /\S/ } split /\n/, $text) {
        my ($name, $labels, $value) = /^([\w:]+)(?:\{(.*)\})? +(.+)$/ or die "not a sample: $_\n";
        my @labels = sort +($labels // '') =~ /\w+="(?:[^"\\]|\\.)*"/g;
        my $series = @labels ? $name . '{' . join(',', @labels) . '}' : $name;
        die "a repeated series: $series\n" if exists $samples{$series};
        $samples{$series} = $value;
    }
    return \%samples;
}

sub item ($id, $url, %members) { +{ id => "$id", method => 'GET', url => $url, %members } }

# BATCH is a list of items, or the text to send. Returns the client.
sub post_batch ($batch, %option) {
    return start(
        'POST ' . ($option{to} // '/batch'),
        headers => [ 'Content-Type: application/json', ($option{headers} // [])->@* ],
        body    => ref $batch ? encode_json({ requests => $batch }) : $batch,
    );
}

# The same, but returns the items' responses.
sub batch ($batch, %option) {
    my $response = post_batch($batch, %option)->response;
    die "the batch got $response->{status}: $response->{body}\n" if $response->{status} != 200;
    return decode_json($response->{body})->{responses};
}

sub statuses ($responses) { [ map { $_->{status} } @$responses ] }

1;
