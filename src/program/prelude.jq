# Functions of jq that jaq lacks, or has with another meaning. Names that begin with "_" are helpers.

def _unless_null(step): if . == null then . else step end;

def getpath($path): reduce ($path | _path[]) as $key (.; .[$key]);
def setpath($path; $value): _setpath($path; $value);
def delpaths($paths): _delpaths($paths);
def del(targets): _delpaths([path(targets)]);
def pick(targets): reduce path_value(targets) as [$path, $value] (null; _setpath($path; $value));
def leaf_paths: paths(. < []);

def tonumber: _tonumber;
def join($between): [.[] | if . == null then "" else tostring end] | _join($between);
def from_entries:
    reduce .[] as $entry ({}; . + ($entry | {(.key // .name | tostring): .value}));
def with_entries(change): [to_entries[] | change] | from_entries;

def INDEX(rows; key): [rows | {(key | tostring): .}] | add // {};
def INDEX(key): INDEX(.[]; key);
def IN(values; set): [set] as $set | any(values; [.] - $set == []);
def IN(set): IN(.; set);
