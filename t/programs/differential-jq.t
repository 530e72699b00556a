# Holds programs to jq 1.8.2: every one in the docs and the recipes, chosen ones, and random ones. On
# every input, each must have the same outputs as there, and fail after the same ones.
#
# FANOUT_TEST_SEED and FANOUT_TEST_PROGRAMS choose other random programs, and more of them.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::RandomJq;
use Test::Fanout::Tools;

use experimental 'signatures';

our @BODIES = split /\n/, <<'END';
{"a": {"total": 40, "hits": [{"id": 1, "score": 0.5}, {"id": 2, "score": 2}]}, "b": null, "c": {"total": 2, "hits": [{"id": 3, "score": 1.25}]}}
{"user": {"name": "Ada", "password": "x"}, "inbox": null, "ads": [1, 2, 3, 4]}
{"cart": {"lines": [{"sku": "a", "count": 1}, {"sku": "b"}]}, "products": {"a": {"price": 1.5}, "b": {"price": 2}}, "quotes": {"0": {"price": 1}, "1": null}}
{"lines": [{"sku": "a"}, {"sku": "b"}], "items": [{"href": "http://a/1"}], "posts": {"a": 1, "b": null}}
{"result": 1, "error": null, "balance": 120, "pod": "a", "served_at": 1, "done": true}
{"error": {"code": -1}}
{"hits": [{"id": 1, "score": 0.5}]}
{"expires_in": 3600, "list": [{"users": ["a"]}, {"users": ["b"]}]}
"<h1>Back soon</h1>"
END

our @VALUES = split /\n/, <<'END';
null
true
2
-1.5
"a,b é"
"[1, 2.0]"
[]
[3, 1, 2, 1.0]
["b", "a", null, "ab"]
[[1, 2], [3], {"a": [0], "b": false}]
[{"a": 2, "b": "x"}, {"a": 1, "b": "y"}, {"b": "x", "a": 2}]
{"b": [1, 2.50, 3], "a": {"b": 1, "c": null}}
{"a": 1, "\u0062": "\"\n\u00e9", "a": [0, "a"]}
END

our @TEXTS = split /\n/, <<'END';
""
"ab"
"aab, Bba.1 22"
"crème brûlée É"
"a\nb1\n"
"αβ a,b,,é😀a"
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
    return $text =~ /(?| (?:fanout_format\ jq | fanout_agree | fanout_success_if | fanout_set\ +\S+\ +\S+)\ +$word ; | '(?:success_if|split|next|cache_for)=([^']*)' )/gx;
}

# Returns for how many programs some input has an output, since two failures prove little.
sub compare ($inputs, @programs) {
    my $names = join ', ', map {"\$$_"} keys %VARIABLES;
    my @files = map {
        write_file sandbox . "/$_.jq",
            ". as {$names} | [.inputs[] | [try (limit(30; $programs[$_]\n) | [., tojson]) catch null]]"
    } keys @programs;
    my $locations = join '', map {
        "location = /$_ { fanout_set \$all \$request_body file=$files[$_]; fanout_format jq \$all; }\n"
    } keys @programs;
    nginx->reload(sub {s/# HERE/$locations/});

    my $body = encode_json(\%VARIABLES) =~ s/\}$/, "inputs": [@{[ join ',', @$inputs ]}]}/r;
    return scalar grep {
        my $expected = decode_json output_of [ $ENV{FANOUT_TEST_JQ}, '-c', '-f', $files[$_] ], $body;
        is_deeply fetch_json("POST /$_", body => $body), $expected, $programs[$_];
        grep { $_->[0] } @$expected;
    } keys @programs;
}

sub compare_chosen (@programs) {
    is compare(\@BODIES, @programs), scalar @programs, 'each has an output for some input';
}

sub compare_random ($inputs, $make) {
    srand($ENV{FANOUT_TEST_SEED} // 1);
    my @programs = map { $make->() } 1 .. $ENV{FANOUT_TEST_PROGRAMS} // 400;
    cmp_ok compare($inputs, @programs), '>', @programs / 2, 'most have an output for some input';
}

run_blocks;

__DATA__

=== the programs of the docs
--- needs: $ENV{FANOUT_TEST_JQ}
--- config
    # HERE
--- scenario
my @programs = ::documented;
cmp_ok scalar @programs, '>', 12;
::compare_chosen @programs;



=== assignment, deletion, slices and the prelude
--- needs: $ENV{FANOUT_TEST_JQ}
--- config
    # HERE
--- scenario
::compare_chosen split /\n/, <<'END';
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



=== numbers, generators, texts and recursion
--- needs: $ENV{FANOUT_TEST_JQ}
--- config
    # HERE
--- scenario
::compare_chosen split /\n/, <<'END';
{p: {"1": "x"}, k: 1} | try .p[.k] catch "failed"
{ok: 5, all: 0} | (.ok / .all)? // 0
1709287200123 / 1000 | todate
"crème brûlée" | gsub("\\W+"; "-")
"Müller" | test("^\\p{L}+$"), [scan("(?<=ü)l+")]
"b" | [scan("(a)?(b)")]
"σ", "Σ", "μ", "k", "S", "x" | test("[ςµ\u212a\u017f]"; "i"), test("(?#\\))[^ς]"; "i")
{a: [1, 2], b: [10, 20]} | [.a[] + .b[]]
[5, 1, 9, 3] | sort | .[length / 2]
[1, "a\"b", null] | @csv, @tsv, @sh
.lines | JOIN({a: 1}; .sku)
tostream
fromstream(tostream)
def depth: if type == "array" or type == "object" then 1 + ([.[] | depth] | max) else 0 end; depth
def count($n): if $n == 0 then 0 else 1 + count($n - 1) end; count(100)
[1, 2, 3] | [range(0; length; 0)]
reduce (1, 2) as $n (0; empty), reduce empty as $n (0; 1)
7 % 4 * 2, 7 * 4 % 5, 5.9 % 2.1, -5 % 3, .5 + 1
.a = null // 1
[nan, infinite, -infinite, 1e300 * 10, 1e-7, 0.00001, 1e17 / 1, 0 * -1, 1.10, 1.10 + 0, 007]
[nan < nan, nan == nan, ([nan, 1, null] | sort)]
. as {$user: {$name}, ads: [$first]} | [$user, $name, $first]
"2024-03-01T10:00:00Z" | fromdate, (strptime("%Y-%m-%dT%H:%M:%SZ") | ., mktime)
"a b/ü?" | @uri, @html, @base64, (@base64 | @base64d), ascii_upcase, explode, utf8bytelength
[limit(3; 1 | repeat(. * 2))], [1 | while(. < 9; . * 2)], (1 | until(. > 9; . * 2))
[range(300) | [. * 7 % 5, "a common start \(. * 13 % 17)", [. % 2]]] | sort, unique, (to_entries | sort_by(.value[1], -.value[0]))
[range(300) | [null, true, false, 0, -0, 1, 1.0, 0.1 + 0.2, 0.3, -1 / 3, "", "a", "a\u0000", "abcdefgh", "abcdefgi", [], {}][. * 7 % 17]] | sort, group_by(.)
[range(300) | "item \("0" * (. % 11))\(. % 3)"] | sort, unique, (map({(.): 1}) | add | keys)
try error({a: 1}) catch .a, try error(null) catch .
END



=== random programs
--- needs: $ENV{FANOUT_TEST_JQ}
--- config
    # HERE
--- scenario
::compare_random \@::VALUES, \&::random_program;



=== random regular expressions
--- needs: $ENV{FANOUT_TEST_JQ}
--- config
    # HERE
--- scenario
::compare_random \@::TEXTS, \&::random_search;
