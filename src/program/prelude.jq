# The functions of jq that are written in jq. A call is replaced by the function's body, so none may
# call itself. Names that begin with "_" are helpers.

def select(condition): if condition then . else empty end;
def map(change): [.[] | change];
def map_values(change): .[] |= change;
def with_entries(change): [to_entries[] | change] | from_entries;
def error(message): message | error;
def halt_error: halt_error(5);
def debug(messages): (messages | debug | empty) // .;
def stderr: debug;
def have_decnum: true;
def have_literal_numbers: true;

# Types
def _only(kind): select(type == kind);
def nulls: _only("null");
def booleans: _only("boolean");
def numbers: _only("number");
def strings: _only("string");
def arrays: _only("array");
def objects: _only("object");
def values: select(type != "null");
def _is_container: type == "array" or type == "object";
def iterables: select(_is_container);
def scalars: select(_is_container | not);
def isfinite: if type == "number" then isinfinite | not else false end;
def finites: select(isfinite);
def normals: select(isnormal);

# Numbers
def abs: if 0 > . then -. else . end;
def gamma: lgamma;
def drem(x; y): remainder(x; y);
def nexttoward(x; y): nextafter(x; y);

# Generators
def range(end_): range(0; end_);
def range($start; $end_; $step):
    if $step > 0 then $start | while(. < $end_; . + $step)
    else select($step < 0) | $start | while(. > $end_; . + $step) end;
def while(condition; change): def again: select(condition) | (., (change | again)); again;
def until(condition; change): def again: if condition then . else change | again end; again;
def repeat(outputs): def again: outputs, again; again;
def recurse(children): def descend: ., (children | descend); descend;
def recurse(children; condition): recurse(children | select(condition));
def _count: if . < 0 then error("a count must not be negative") end;
def limit($count; outputs): select($count | _count != 0) | _limit($count; outputs);
def skip($count; outputs): _skip($count | _count; outputs);
def nth($position; outputs): first(skip($position; outputs));
def isempty(outputs): first(outputs | true) // false | not;
def any(outputs; condition): isempty(outputs | select(condition)) | not;
def all(outputs; condition): isempty(outputs | select(condition | not));
def any(condition): any(.[]; condition);
def all(condition): all(.[]; condition);
def any: any(.);
def all: all(.);
def add(outputs): reduce outputs as $output (null; . + $output);

# Arrays
def first: .[0];
def last: .[-1];
def nth(position): .[position];
def sort_by(key): _sort_by(_keys(key));
def group_by(key): _group_by(_keys(key));
def unique_by(key): _unique_by(_keys(key));
def min_by(key): _min_by(_keys(key));
def max_by(key): _max_by(_keys(key));
def sort: _sort_by(.);
def unique: _unique_by(.);
def min: _min_by(.);
def max: _max_by(.);
def flatten: _flatten(-1);
def flatten(depth): _flatten(depth | _count);
def index(part): indices(part)[0];
def rindex(part): indices(part)[-1];
def transpose: [range([0, (.[] | length)] | max) as $column | map(.[$column])];
def combinations:
    def extend($start): if length > 0 then .[0][] as $next | .[1:] | extend($start + [$next]) else $start end;
    extend([]);
def combinations(count): [range(count) as $_ | .] | combinations;

# Paths
def paths: skip(1; path(..));
def paths(condition): path(.. | select(condition)) | select(. != []);
def del(targets): delpaths([path(targets)]);
def pick(targets): . as $whole | reduce path(targets) as $path (null; setpath($path; $whole | getpath($path)));
def walk(change):
    def visit: if type == "array" then map(visit) elif type == "object" then .[] |= visit end | change;
    visit;
def fromstream(events):
    # The state has the value so far, and whether that is whole.
    foreach events as $event ([null, false];
        if .[1] then [null, false] end
        | if ($event | length) == 2 then setpath([0] + $event[0]; $event[1]) end
        | setpath([1]; ($event[0] | length) == if ($event | length) == 2 then 0 else 1 end);
        select(.[1])[0]);
def truncate_stream(events): . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

# Joins
def INDEX(rows; key): [rows | {key: (key | tostring), value: .}] | from_entries;
def INDEX(key): INDEX(.[]; key);
def JOIN($table; rows; key): rows | [., $table[key]];
def JOIN($table; rows; key; combine): JOIN($table; rows; key) | combine;
def JOIN($table; key): [JOIN($table; .[]; key)];
def IN(rows; set): any(rows == set; .);
def IN(set): IN(set; .);

# Strings
def trim: ltrim | rtrim;
def trimstr($affix): ltrimstr($affix) | rtrimstr($affix);
def todate: strftime("%Y-%m-%dT%H:%M:%SZ");
def fromdate: strptime("%Y-%m-%dT%H:%M:%SZ") | mktime;
def todateiso8601: todate;
def fromdateiso8601: fromdate;

# Regular expressions. A single argument is a pattern, or an array of a pattern and its flags.
def _pattern: if type == "array" then .[0] end;
def _flags: if type == "array" then .[1] else null end;
def test($regex): test($regex | _pattern; $regex | _flags);
def match(pattern; flags): _matches(pattern; flags)[];
def match($regex): match($regex | _pattern; $regex | _flags);
def capture(pattern; flags): _captures(pattern; flags)[];
def capture($regex): capture($regex | _pattern; $regex | _flags);
def scan($pattern; $flags): _scan($pattern; $flags + "g")[];
def scan(pattern): scan(pattern; "");
def split($pattern; $flags): _split($pattern; $flags + "g");
def splits(pattern; flags): split(pattern; flags)[];
def splits(pattern): splits(pattern; "");
def sub($pattern; replacement; $flags):
    (_split_with_captures($pattern; $flags) | _substitute(replacement) | select(. != [])) // [.] | .[];
def sub(pattern; replacement): sub(pattern; replacement; "");
def gsub(pattern; replacement; flags): sub(pattern; replacement; flags + "g");
def gsub(pattern; replacement): gsub(pattern; replacement; "");
