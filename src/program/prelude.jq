# Functions of jq that jaq lacks, has with another meaning, or has in a form that takes quadratic time
# or memory. Names that begin with "_" are helpers.

def _unless_null(step): if . == null then . else step end;

def getpath($path): reduce ($path | _path[]) as $key (.; .[$key]);
def setpath($path; $value): _setpath($path; $value);
def delpaths($paths): _delpaths($paths);
def del(targets): _delpaths([path(targets)]);
def pick(targets): reduce path_value(targets) as [$path, $value] (null; _setpath($path; $value));
def leaf_paths: paths(. and . < []);

def tostring: _text;
def tonumber: _tonumber;
def @text: _text;
def @json: tojson;
def @base64d: _text | . + ["", "", "==", "="][length % 4] | decode_base64;
def join($between): [.[] | if . == null then "" else _text end] | _join($between);

def test($regex; $flags): split_($regex; $flags) | length > 1;
def test($regex): test($regex; "");
def sub($regex; replacement; $flags):
    [split_matches($regex; $flags)[] | if isarray then first(capture_of_match | replacement) end]
    | map(values) | _join("");
def sub($regex; replacement): sub($regex; replacement; "");
def gsub($regex; replacement; $flags): sub($regex; replacement; $flags + "g");
def gsub($regex; replacement): sub($regex; replacement; "g");

def _flatten($depth): flatten($depth);
def flatten($depth): _flatten($depth) // [];
def transpose:
    map(length) as $sizes | ($sizes | max // 0) as $width
    | _pad($sizes | map($width - .) | add) | [range($width) as $column | map(.[$column])];

def from_entries:
    [.[] | {(.key // .Key // .name // .Name | _text): (if has("value") then .value else .Value end)}]
    | add // {};
def with_entries(change): [to_entries[] | change] | from_entries;

def INDEX(rows; key): [rows | {(key | _text): .}] | add // {};
def INDEX(key): INDEX(.[]; key);
def IN(values; set): first((select(values == set) | true), false);
def IN(set): IN(.; set);
