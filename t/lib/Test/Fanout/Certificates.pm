package Test::Fanout::Certificates;

# Certificates made by openssl as a test starts.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use IPC::Run 'run';
use Test::Fanout::Sandbox;

our @EXPORT = qw(certificate);

# Writes NAME.crt and NAME.key into the sandbox. Without an issuer the certificate signs
# itself; without names (a subjectAltName) it is an authority.
sub certificate ($name, %option) {
    my ($path, $issuer) = map { $_ && sandbox() . "/$_" } $name, $option{issuer};

    my $output;
    run [
        qw(openssl req -x509 -config /dev/null -nodes -days 2),
        qw(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1),
        -subj   => "/CN=$name",
        -keyout => "$path.key",
        -out    => "$path.crt",
        -addext => $option{names} ? "subjectAltName=$option{names}" : 'basicConstraints=critical,CA:TRUE',
        $issuer ? (-CA => "$issuer.crt", -CAkey => "$issuer.key") : (),
        ],
        '>&', \$output
        or die "openssl failed for $name: $output";
    return "$path.crt";
}

1;
