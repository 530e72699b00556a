package Test::Fanout::Dns;

# Answers one DNS query from a table of names.

use v5.26;
use warnings;
use experimental 'signatures';

use Socket qw(AF_INET AF_INET6 inet_pton);

my %FAMILY = (1 => AF_INET, 28 => AF_INET6);    # by record type: A and AAAA
my ($NOERROR, $SERVFAIL, $NXDOMAIN) = (0, 2, 3);
my $TTL = 1;

# Returns the name asked for, and the answer unless that name is 'silent'.
sub answer ($query, $names) {
    my ($id, $labels, $type) = unpack 'n x10 Z* n', $query;
    my $name  = join '.', unpack '(C/a)*', $labels;
    my $entry = $names->{$name} // 'nxdomain';
    return $name if $entry eq 'silent';

    my $code    = ref $entry ? $NOERROR : $entry eq 'servfail' ? $SERVFAIL : $NXDOMAIN;
    my @records = map { pack 'n3 N n/a', 0xc00c, $type, 1, $TTL, $_ }
        grep {defined} map { inet_pton($FAMILY{$type}, $_) } ref $entry && $FAMILY{$type} ? @$entry : ();

    return $name, join '', pack('n6 Z* n2', $id, 0x8180 | $code, 1, 0 + @records, 0, 0, $labels, $type, 1), @records;
}

1;
