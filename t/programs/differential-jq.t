# Holds programs to the jq on this machine: every one in the docs and the recipes, and some for the
# functions and operators that the module has its own of. Each must give the same value, or fail, on
# every input.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

use experimental 'signatures';

my @INPUTS = map { decode_json $_ } split /\n/, <<'END';
{"a": {"total": 40, "hits": [{"id": 1, "score": 0.5}, {"id": 2, "score": 2}]}, "b": null, "c": {"total": 2, "hits": [{"id": 3, "score": 1.25}]}}
{"user": {"name": "Ada", "password": "x"}, "inbox": null, "ads": [1, 2, 3, 4]}
{"cart": {"lines": [{"sku": "a", "count": 1}, {"sku": "b"}]}, "products": {"a": {"price": 1.5}, "b": {"price": 2}}, "quotes": {"0": {"price": 1}, "1": null}}
{"lines": [{"sku": "a"}, {"sku": "b"}], "items": [{"href": "http://a/1"}], "posts": {"a": 1, "b": null}}
{"result": 1, "error": null, "balance": 120, "pod": "a", "served_at": 1, "done": true}
{"error": {"code": -1}}
{"hits": [{"id": 1, "score": 0.5}]}
"<h1>Back soon</h1>"
END

# The variables that those programs use.
my %VARIABLES = (
    result  => { ok => true, status => 200, headers => { location => ['/a'] } },
    results => { a => { ok => true, agrees => false, body => 1 }, b => { ok => false } },
    arg_id  => '7',
);

sub documented () {
    my $word = qr/(?| '([^']*)' | ([.\$][^\s;]*) )/x;
    my $text = join '', map { read_file $_ } 'README.md', glob 'docs/*.md nginx-conf/recipes/*.conf';
    $text =~ s/^ +(?:Syntax|Default):.*//mg;
    return $text =~ /(?| (?:fanout_format\ jq | fanout_agree | fanout_success_if | fanout_set\ +\S+\ +\S+)\ +$word ; | 'success_if=([^']*)' )/gx;
}

# compare(PROGRAM, ...): it also wants a value from each, since two failures prove little.
sub compare (@programs) {
    my $names = join ', ', map {"\$$_"} keys %VARIABLES;
    my @files = map {
        write_file sandbox . "/$_.jq", ". as {$names} | [.inputs[] | try {value: first($programs[$_]\n)} catch {}]"
    } keys @programs;
    my $locations = join '', map {
        "location = /$_ { fanout_set \$all \$request_body file=$files[$_]; fanout_format jq \$all; }\n"
    } keys @programs;
    nginx->reload(sub {s/# HERE/$locations/});

    my $body = encode_json { %VARIABLES, inputs => \@INPUTS };
    for (keys @programs) {
        my $expected = decode_json output_of [ 'jq', '-c', '-f', $files[$_] ], $body;
        is_deeply fetch_json("POST /$_", body => $body), $expected, $programs[$_];
        ok scalar(grep { defined $_->{value} } @$expected), 'which has a value for some input';
    }
}

run_blocks;

__DATA__

=== the programs of the docs
--- needs: ::installed('jq')
--- config
    # HERE
--- scenario
my @programs = ::documented;
cmp_ok scalar @programs, '>', 12;
::compare @programs;



=== assignment, deletion, slices and the prelude
--- needs: ::installed('jq')
--- config
    # HERE
--- scenario
::compare split /\n/, <<'END';
.meta.page.size = 10
.user.tags[2] = .user.name
(.count, .user.age) += 1
.user.role //= "guest"
.ads[1:3] = ["x"]
.ads[]? *= 2
.ads[]? |= . + 0.5
.ads[-1] = 0
.user |= del(.password)
del(.user.password, .absent.key, .error)
del(.ads[0, 2, 9])
del(.ads[1:-1])
del(.ads[]? | select(. > 1))
del(.. | nulls)
delpaths([["a", "hits", 0], ["a", "hits", 1, "id"], ["c"]])
setpath(["a", "b", 1]; 0) | getpath(["a", "b"])
[.ads[:2], .ads[(.ads | length) - 1:], .user.name[1:], .absent[1:][0]]
reduce (.lines[]?, .lines[0]) as $line (null; .[$line.sku // "none"].count += 1)
[foreach (1, 2, 3) as $n (0; . + $n; [$n, .])]
[6 / 2, 7 / 2, 2 * 1.5, "ab" * 2, {a: {b: 1}} * {a: {c: 2}}]
["a", 1, null, true] | join("-")
["1", "1.5", "1e2", 3] | map(tonumber)
tojson | fromjson
["\(6 / 2) \([null])", (1.5 | tostring), @json "\("a")", @text "\(1)"]
["YQ", "YWI", "YWJj", "YQ=="] | map(@base64d)
"a-b-c" | [sub("-"; "+"), gsub("(?<x>[ab])"; "<\(.x)>"), gsub("B"; ""; "i"), gsub("x"; "y"), test("^a"), test("^b"), test("c$"), test("")]
["ba" | test("(?:(a)|(b))+")]
[([], [[1, [2]], 3] | flatten(1)), ([], [[1], [2, 3]] | transpose)]
{a: null, b: false, c: [1]} | [paths(scalars)]
[1, 2, 3] | .[1:2] |= empty
with_entries(.key |= ascii_upcase)
[{name: "a", value: 1}, {key: "b", value: null}, {Key: "c", Value: 3}] | from_entries
INDEX(.lines[]?; .sku), (.lines // [] | INDEX(.sku))
[(1, 3 | IN(1, 2)), IN(1, 3; 3, 4), IN(1; 2)]
[paths(type == "number")] | sort
END
