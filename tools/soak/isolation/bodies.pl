# Writes the large bodies of the check "large" into the current directory: about 4 MB each, but for the last three.

use v5.32;
use warnings;
use IO::Compress::Gzip 'gzip';

my $size = 4_000_000;

sub gzipped { gzip \$_[0], \my $out; $out }

# The pieces that a function makes of 1, 2, 3…, up to the size.
sub numbered {
    my ($text, $number) = ('', 0);
    $text .= $_[0]->(++$number) while length $text < $size;
    return $text;
}

my $record = '{"sku":"A-1001","name":"desk lamp","price":19.95,"stock":true}';
my $string = '"' . '\n\u00e9' x (15 * $size / 8) . '"';

my %bodies = (
    'records.json'  => '{"items":[' . numbered(sub {"$record,"}) . '0]}',
    'indented.json' => '[' . "1,\n" x ($size / 3) . '1]',
    'keys.json'     => '{' . numbered(sub {qq("$_[0]":1,)}) . '"":1}',
    'repeats.json'  => '{' . '"":1,' x ($size / 5) . '"":1}',
    'nested.json'   => '{' . numbered(sub { qq("$_[0]":) . '{"":' x 500 . 1 . '}' x 500 . ',' }) . '"":1}',
    'control.txt'   => "\x01" x $size,
    'binary.txt'    => "\xff" x $size,
    'control.gz'    => gzipped("\x01" x $size),
    'empty.gz'      => gzipped('') x 20_000 . gzipped('x' x $size),
    'scrape.txt'    => numbered(sub {qq(http_requests_total{code="200",path="/$_[0]"} 1027\n)}),
    'families.txt'  => numbered(sub {"m$_[0] 1\n"}),
    'label.txt'     => 'm{l="' . '\\\\' x ($size / 2) . qq("} 1\n),
    'string.json'   => $string,
    'one.batch'     => qq({"requests":[{"id":"1","method":"PUT","url":"/","headers":{"content-type":"text/plain"},"body":$string}]}),
    'many.batch'    => '{"requests":['
        . join(',', map { qq({"id":"$_","method":"PUT","url":"/","body":[) . '1, ' x 20_000 . '1]}' } 1 .. 1000) . ']}',
);

for (keys %bodies) {
    open my $file, '>', $_ or die "$_: $!";
    print {$file} $bodies{$_};
}
