package Test::Fanout::Assert;

# Assertions on JSON and other nested data, and waiting without a stopwatch.

use v5.26;
use warnings;
use experimental 'signatures';

use Carp 'croak';
use Data::Dumper ();
use Exporter 'import';
use JSON::PP qw(decode_json encode_json);
use Test::More  ();
use Time::HiRes qw(sleep time);

our @EXPORT = qw(matches exactly true false report_keys wait_until sleep decode_json encode_json);

sub true : prototype()  { JSON::PP::true }
sub false : prototype() { JSON::PP::false }

sub exactly ($hash) { bless {%$hash}, 'Test::Fanout::Exactly' }

sub show ($value) {
    return $value ? 'true' : 'false' if JSON::PP::is_bool($value);
    my $text = Data::Dumper->new([$value])->Terse(1)->Indent(0)->Useqq(1)->Sortkeys(1)->Dump;
    return substr $text =~ s/bless\( do\{\\\(my \$o = (\d)\)\}, '[\w:]+' \)/$1 ? 'true' : 'false'/ger, 0, 2000;
}

sub differences ($got, $want, $path) {
    my $kind = ref $want;

    if (ref $got eq 'HASH' && ($kind eq 'HASH' || $kind eq 'Test::Fanout::Exactly')) {
        my %keys = (%$want, $kind eq 'HASH' ? () : %$got);
        return map {
                  exists $want->{$_} ? differences($got->{$_}, $want->{$_}, "$path/$_")
                : "$path/$_: unexpected"
        } sort keys %keys;
    }
    if (ref $got eq 'ARRAY' && $kind eq 'ARRAY' && @$got == @$want) {
        return map { differences($got->[$_], $want->[$_], "$path/$_") } keys @$want;
    }

    my $plain = defined $got && !ref $got;
    my $same =
          !defined $want           ? !defined $got
        : $kind eq 'CODE'          ? do { local $_ = $got; defined $got && $want->($got) }
        : $kind eq 'Regexp'        ? $plain && $got =~ $want
        : JSON::PP::is_bool($want) ? JSON::PP::is_bool($got) && $got == $want
        :                            $plain && $got eq $want;
    return $same ? () : "$path: got " . show($got) . ', expected ' . show($want);
}

sub matches ($got, $want, $name = 'matches') {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @differences = differences($got, $want, '');
    return Test::More::pass($name) if !@differences;

    splice @differences, 10 if @differences > 10;
    Test::More::fail($name);
    return Test::More::diag(join "\n", @differences, 'in ' . show($got));
}

# The keys of a report's "results" in the order of the text, which decoding loses.
sub report_keys ($text) {
    return [ map { decode_json("[$_]")->[0] } $text =~ /("(?:[^"\\]|\\.)*")\s*:\s*\{\s*"ok"\s*:/g ];
}

sub wait_until ($what, $condition) {
    my $deadline = time + $ENV{TEST_NGINX_TIMEOUT};
    until ($condition->()) {
        croak "gave up waiting until $what" if time > $deadline;
        sleep 0.005;
    }
    return 1;
}

1;
