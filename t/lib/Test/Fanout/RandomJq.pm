package Test::Fanout::RandomJq;

# Makes random jq programs and regular expressions. Call srand first.
#
# Each rule lists its forms, and <NAME> in a form stands for one form of the rule NAME. Past the
# greatest depth, the rule NAME_leaf takes the place of NAME, so that every expansion ends.

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT = qw(random_program random_search);

sub forms ($text) { [ grep {length} split / ¦ |\n/, $text ] }

my %RULES = (
    any_leaf => forms(<<'END'),
. ¦ . ¦ .a ¦ .b ¦ .[0] ¦ .[]? ¦ .a? ¦ $x ¦ $y ¦ <number> ¦ <number> ¦ <string> ¦ <constant> ¦ <constant> ¦ <function>
END
    any => forms(<<'END'),
<any_leaf> ¦ <any_leaf> ¦ <path> ¦ <path> ¦ <function> ¦ <function> ¦ <function> ¦ <call> ¦ <call> ¦ <call>
(<any> | <any>) ¦ (<any> | <any>) ¦ (<any> | <function>) ¦ (<any> | <call>) ¦ (<any>, <any>) ¦ (<any>)? ¦ (<any> | <function>)?
(<any> <operator> <any>) ¦ (<any> <operator> <any>) ¦ (<any> <arithmetic> <any> <arithmetic> <any>) ¦ (<any> // <any>)
(<any> <arithmetic> <any> <operator> <any> // <any>, <any>) ¦ (-<any>) ¦ (<any>)[<any>] ¦ (<any>)[<any>]? ¦ (<any>)[<any>:<any>]
[<any>] ¦ [<any>] ¦ [<any>, <any>] ¦ {a: <any>} ¦ {b: <any>, a: <any>} ¦ {(<any> | tostring): <any>, c: <any>} ¦ {a, $x, "b"}
"<\(<any>)-\(<any>)>" ¦ <format> "=\(<any>)" ¦ if <any> then <any> else <any> end ¦ if <any> then <any> elif <any> then <any> end
(try <any> catch "caught") ¦ (try (<any>, error(<constant>)) catch if type == "string" then "caught" end) ¦ (<any> as $x | <any>) ¦ (<any> as [$x, $y] | <any>)
(<any> as {a: $x, $b} | <any>, $b) ¦ (label $out | <any>, <any> | if <any> then break $out end)
reduce <any> as $x (first(<any>); <any>) ¦ foreach <any> as $x (<any>; <any>) ¦ foreach <any> as $y (<any>; <any>; <any>)
(def f(g): <any>, g; f(<any>)) ¦ (def f($x; $y): <any>; f(<any>; <any>)) ¦ (def f: if type == "array" then .[] | f else <any> end; f)
(<path> <assignment> <any>) ¦ (<path> <assignment> <any>) ¦ (<path> |= <any>) ¦ (<path> = <any> // <any>)
del(<path>) ¦ path(<path>) ¦ [paths(<any>)] ¦ pick(<path>) ¦ delpaths([path(<path>)])
END
    path_leaf => forms(<<'END'),
. ¦ .a ¦ .b ¦ .c ¦ .[] ¦ .[]? ¦ .[0] ¦ .[1] ¦ .[-1] ¦ .a.b ¦ .a[0] ¦ .b[]? ¦ .[1:] ¦ .[:2] ¦ .[-2:1.5] ¦ .. ¦ .["a"]? ¦ .[0]? ¦ first ¦ last
END
    path => forms(<<'END'),
<path_leaf> ¦ <path_leaf> ¦ <path_leaf> ¦ <path_leaf> ¦ (<path> | <path>) ¦ (<path> | <path>) ¦ (<path>, <path>) ¦ (<path>)? ¦ (try <path> catch empty)
(<path> | select(<any>)) ¦ (<path> // <path>) ¦ if <any> then <path> else <path> end ¦ first(<path>) ¦ limit(2; <path>)
getpath(<keys>) ¦ (.. | <selector>) ¦ (<any> as $x | <path>) ¦ .[<number>] ¦ .[<string>] ¦ empty
END
    call => forms(<<'END'),
map(<any>) ¦ map(<any>) ¦ map_values(<any>) ¦ select(<any>) ¦ sort_by(<any>) ¦ group_by(<any>) ¦ unique_by(<any>) ¦ min_by(<any>) ¦ max_by(<any>)
with_entries(.value |= <any>) ¦ walk(<any>) ¦ any(<any>) ¦ all(<any>) ¦ any(<any>; <any>) ¦ all(<any>; <any>) ¦ add(<any>) ¦ isempty(<any>)
first(<any>) ¦ last(<any>) ¦ limit(<number>; <any>) ¦ skip(<number>; <any>) ¦ nth(<number>; <any>) ¦ nth(<number>) ¦ flatten(<number>)
has(<any>) ¦ in(<any>) ¦ contains(<any>) ¦ inside(<any>) ¦ index(<any>) ¦ rindex(<any>) ¦ indices(<any>) ¦ bsearch(<any>) ¦ IN(<any>) ¦ INDEX(<any>)
startswith(<any>) ¦ endswith(<any>) ¦ ltrimstr(<any>) ¦ rtrimstr(<any>) ¦ trimstr(<string>) ¦ split(<any>) ¦ join(<any>) ¦ join(<string>)
getpath(<keys>) ¦ setpath(<keys>; <any>) ¦ delpaths([<keys>, <keys>]) ¦ fromstream(tostream) ¦ (. as $v | 1 | truncate_stream($v | tostream))
range(<number>) ¦ range(<number>; <number>) ¦ range(<number>; <number>; <number>) ¦ limit(3; recurse(<any>)) ¦ limit(3; while(<any>; <any>))
pow(<any>; <number>) ¦ fmin(<any>; <any>) ¦ strftime("%A %j %H") ¦ test(<string>) ¦ [splits(<string>)] ¦ sub(<string>; <any>) ¦ gsub(<string>; <any>)
END
    function => forms(<<'END'),
length ¦ length ¦ keys ¦ keys_unsorted ¦ to_entries ¦ from_entries ¦ add ¦ add ¦ reverse ¦ sort ¦ unique ¦ min ¦ max ¦ flatten ¦ transpose ¦ any ¦ all
type ¦ not ¦ tostring ¦ tojson ¦ fromjson ¦ tonumber ¦ toboolean ¦ utf8bytelength ¦ explode ¦ implode ¦ ascii_upcase ¦ ascii_downcase ¦ trim ¦ ltrim
floor ¦ ceil ¦ round ¦ sqrt ¦ abs ¦ fabs ¦ isnan ¦ isinfinite ¦ isnormal ¦ paths ¦ tostream ¦ combinations ¦ recurse ¦ empty ¦ error
todate ¦ gmtime ¦ mktime ¦ fromdate ¦ <format> ¦ <format> ¦ <selector> ¦ <selector>
END
    selector => forms('numbers ¦ strings ¦ arrays ¦ objects ¦ nulls ¦ booleans ¦ values ¦ scalars ¦ iterables'),
    format   => forms('@text ¦ @json ¦ @html ¦ @uri ¦ @urid ¦ @csv ¦ @tsv ¦ @sh ¦ @base64 ¦ @base64d'),
    arithmetic => forms('+ ¦ + ¦ - ¦ * ¦ / ¦ %'),
    operator   => forms('<arithmetic> ¦ <arithmetic> ¦ <arithmetic> ¦ == ¦ != ¦ < ¦ >= ¦ and ¦ or'),
    assignment => forms('= ¦ = ¦ |= ¦ += ¦ -= ¦ *= ¦ /= ¦ %= ¦ //='),
    number     => forms('0 ¦ 1 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2 ¦ 0.5 ¦ 1.0 ¦ -1.5 ¦ 2.50 ¦ 1e1'),
    string     => forms('"" ¦ "a" ¦ "b" ¦ "ab" ¦ "," ¦ "1" ¦ " é " ¦ "a,b"'),
    constant   => forms('null ¦ true ¦ false ¦ [] ¦ {} ¦ [1, 2] ¦ ["a", "b"] ¦ [[0], [1, 2]] ¦ {a: 1} ¦ {b: {a: [2]}}'),
    keys       => forms('[] ¦ ["a"] ¦ [0] ¦ [-1] ¦ ["a", "b"] ¦ ["b", 1] ¦ [1, 0] ¦ [0, "a"] ¦ [{start: 1, end: null}]'),

    search => forms(<<'END'),
[match("PATTERN"; <flags>)] ¦ [match("PATTERN"; <flags>)] ¦ test("PATTERN"; <flags>) ¦ [scan("PATTERN")] ¦ [splits("PATTERN")]
gsub("(?<x>PATTERN)"; "[\(.x)]") ¦ sub("PATTERN"; "-"; <flags>) ¦ capture("(?<x>PATTERN)(?<y><atom>)?")
END
    flags        => forms('"" ¦ "g" ¦ "g" ¦ "gi" ¦ "gx" ¦ "gn" ¦ "gp" ¦ "gs"'),
    pattern_leaf => forms('<atom> ¦ <atom> ¦ <atom><repeat> ¦ <atom><repeat> ¦ <anchor>'),
    pattern      => forms(<<'END'),
<pattern_leaf> ¦ <pattern><pattern> ¦ <pattern><pattern> ¦ <pattern><pattern> ¦ <pattern>|<pattern> ¦ (<pattern>) ¦ (<atom><pattern>)<repeat>
(?:<atom><pattern_leaf>|<atom>)<repeat> ¦ (?=<pattern>) ¦ (?!<pattern>) ¦ (?<=<simple>)<pattern> ¦ (?<!<simple><simple>)<pattern> ¦ (?><pattern>) ¦ (?i:<pattern>)
END
    simple => forms(<<'END'),
a ¦ a ¦ b ¦ B ¦ é ¦ 1 ¦ , ¦ . ¦ \\w ¦ \\W ¦ \\d ¦ \\s ¦ \\S ¦ \\n ¦ [ab] ¦ [^a] ¦ [\\d,] ¦ \\p{L} ¦ \\p{Greek} ¦ \\.
END
    # jq refuses the last two in a look-behind that ignores case.
    atom   => forms('<simple> ¦ ' x 8 . '[a-zÀ-ÿ] ¦ [[:upper:]]'),
    repeat => forms('* ¦ + ¦ ? ¦ *? ¦ +? ¦ ?? ¦ *+ ¦ {2} ¦ {1,2} ¦ {2,} ¦ {0,2}?'),
    anchor => forms('^ ¦ $ ¦ \\\\b ¦ \\\\B ¦ \\\\A ¦ \\\\z ¦ \\\\Z'),
);

sub expand ($name, $depth) {
    my $forms = $depth <= 0 && $RULES{"${name}_leaf"} || $RULES{$name} or return "<$name>";
    return $forms->[ rand @$forms ] =~ s/<(\w+)>/expand($1, $depth - 1)/ger;
}

sub random_program () { '1 as $x | "a" as $y | ' . expand(any => 1 + int rand 4) }

# After an empty match, jq searches on from the next byte. If that lies within a character, it may
# lose text and give wrong offsets, so such texts are left out.
sub random_search () {
    my $pattern = expand(pattern => 1 + int rand 4);
    my $guard   = 'select(utf8bytelength == length or all(match("PATTERN"; "g", "gi", "gp"); .length > 0))';
    return "$guard | @{[ expand(search => 1) ]}" =~ s/PATTERN/$pattern/gr;
}

1;
