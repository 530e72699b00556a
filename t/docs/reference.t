# The reference lists every directive, and states defaults that nginx accepts.

use lib 't/lib';
use Test::Fanout;

sub found_in {
    my ($file, $pattern) = @_;
    open my $text, '<', $file or die "$file: $!\n";
    return sort map { /$pattern/g } <$text>;
}

run_blocks;

__DATA__

=== the code and the reference have the same directives
--- config
--- scenario
my @directives = ::found_in('src/module/directives.rs', qr/c"(fanout_\w+)"/);
cmp_ok scalar @directives, '>', 30;
is_deeply [ ::found_in('docs/directives.md', qr/^ +Syntax: +(fanout_\w+)/) ], \@directives;



=== each default is valid as it is written
--- config
    # HERE
--- scenario
my @defaults = grep { !/max_detached|cache_size/ } ::found_in('docs/directives.md', qr/^ +Default: (fanout_.*;)$/);
cmp_ok scalar @defaults, '>', 10;
my ($ok, $output) = nginx->test_config_with("@defaults location / { fanout_each http://127.0.0.1; }");
ok $ok or diag $output;
