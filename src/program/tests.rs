use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::*;
use crate::fixtures::{ProgramThreads, count_polls, document, for_seeds, jq};
use crate::json::Pointer;
use crate::memory;

fn body(text: impl Into<Vec<u8>>) -> Input {
    Input::Document(Document::new(text.into().into()))
}

fn run<T: ProgramOutput>(program: Program, input: Input) -> Result<T, Error> {
    count_polls(Arc::new(program).run(input, Vec::new(), 1 << 20, &ProgramThreads)).0
}

fn compile(source: &str) -> Program {
    Program::compile(source).unwrap()
}

#[test]
fn any_document_passes_through_unchanged() {
    for_seeds(300, |rng| {
        let value = document(rng, 4);
        let text = jq(".", format!("{value:#}")).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    });
}

#[test]
fn numbers_keep_their_digits() {
    let long = "7".repeat(5000);
    let odd = format!(
        "[1.10,1.0,-0,-0.0,0.00001,1e1000,1E+2,9007199254740993,0.1234567890123456789,{long}]"
    );
    assert_eq!(jq(".", &odd).unwrap(), odd);

    for_seeds(30, |rng| {
        let choices = ['0', '0', '1', '5', '9'];
        let mut digits = |most| -> String {
            (0..rng.usize(1..most)).map(|_| rng.choice(choices).unwrap()).collect()
        };
        let number = |sign| format!("{sign}{}.{}", digits(12).parse::<u64>().unwrap(), digits(12));
        let numbers = Vec::from_iter(["", "-"].repeat(200).into_iter().map(number));
        let numbers = format!("[{}]", numbers.join(","));
        assert_eq!(jq(".", &numbers).unwrap(), numbers);
    });
}

#[test]
fn nothing_but_json_comes_out() {
    for (program, expected) in [
        ("[nan, infinite, -infinite]", "[null,1.7976931348623157e+308,-1.7976931348623157e+308]"),
        ("[6 / 2, 1 / 4, 007, 01.5, 1e300 * 10]", "[3,0.25,7,1.5,1e+301]"),
        (r#"["/w==" | @base64d, tobytes]"#, r#"["�","/w=="]"#),
        (r#"["+1.5", " 007 ", "1.10"] | map(tonumber)"#, "[1.5,7,1.10]"),
        ("[nan, 6 / 2] | tojson, tostring", r#""[null,3]""#),
        ("empty", "null"),
        ("1, error", "1"),
    ] {
        assert_eq!(jq(program, "").as_deref(), Ok(expected), "{program}");
    }
    for program in ["{(1): 2}", "halt", "halt_error", r#""nan" | tonumber"#, r#""NaN" | fromjson"#]
    {
        assert!(jq(program, "").is_err(), "{program}");
    }
    assert_eq!(jq(".", r#"["a\ud800"]"#).unwrap(), r#"["a�"]"#);
}

#[test]
fn what_is_not_json_is_a_string() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(jq("type", nested(MAX_DEPTH)).unwrap(), r#""array""#);
    for text in [nested(MAX_DEPTH + 1), nested(1_000_000), "NaN".into(), "{1:2}".into(), "".into()]
    {
        assert_eq!(jq("[type, length]", &text).unwrap(), format!(r#"["string",{}]"#, text.len()));
    }
    assert_eq!(jq(".", b"\xff\x00").unwrap(), r#""/wA=""#);
}

#[test]
fn no_body_overflows_the_stack_or_makes_much_of_little() {
    let (deep, many) = ("[".repeat(300_000), format!("[{}0]", "0,".repeat(300_000)));
    let path = format!("[{}0]", "0,".repeat(500));
    for (program, input, error) in [
        ("fromjson", &*deep, "as JSON"),
        ("tonumber", &deep, "as number"),
        ("reduce .[] as $x (null; [.]) | length", &many, "nested deeper"),
        ("last(foreach .[] as $x (null; {a: .})) | length", &many, "nested deeper"),
        (". as $p | null | setpath($p; 1)", &many, "more than 512 keys"),
        (". as $p | null | getpath($p) = 1", &many, "more than 512 keys"),
        (". as $p | null | delpaths([$p])", &many, "more than 512 keys"),
        (
            "reduce range(1000) as $i ([., 1]; .[1] = (.[0] as $p | .[1] as $v | null | setpath($p; $v)))",
            &path,
            "nested deeper",
        ),
        (r#"join("-" * 1000)"#, &many, "repeats"),
        ("[., (.[] | [])] | transpose", &many, "padding"),
        (r#""*" * ."#, "1000000000000", "repeats"),
        (r#". as $n | {a: "*"} | .a *= $n"#, "1000000000000", "repeats"),
        (r#"map(1000000 * "*")"#, &many, "repeats"),
        (". as $n | [] | .[$n] = 1", "1000000000000", "padding"),
    ] {
        let text = jq(program, input).unwrap_err();
        let is_expected = text.contains(error) || text.ends_with("...");
        assert!(text.len() < 1000 && is_expected, "{program}: {text}");
    }
}

#[test]
fn a_program_that_cannot_work_is_refused_with_its_place() {
    for (program, expected) in [
        (".a |\n  [1, }", "line 2, column 7"),
        ("1 +", "expected term at line 1, column 4"),
        ("map(nothing(1))", r#"unknown function "nothing/1" at line 1, column 5"#),
        ("env", "unknown function"),
        ("input", "unknown function"),
        ("localtime", "unknown function"),
        (r#"include "a"; ."#, "expected"),
        ("def f: 1 + f; f", r#"recursive call of "f" at line 1, column 12"#),
        ("def f(g): def h: f(g); h; 1", "recursive"),
        (r#"def f: "\(. as {(f): $x} | 1)"; 1"#, "recursive"),
        (r#"def @f: @f "\(.)"; 1"#, "recursive"),
        ("__program__", "recursive"),
    ] {
        let error = jq(program, "").unwrap_err();
        assert!(error.contains(expected), "{program}: {error}");
    }
    for program in
        ["def f: 1; def f(a): f; f(2)", "def f: def f: 1; f; f", "def f(g): g; def g: f(1); g"]
    {
        assert_eq!(jq(program, "").as_deref(), Ok("1"), "{program}");
    }
}

#[test]
fn a_program_says_which_keys_it_can_read() {
    for (source, expected) in [
        ("1, null, $x.a, {$a}", ""),
        (r#".a | .b, ."#, "a"),
        (r#"{a, c: "\(.b[0])"}"#, "ab"),
        (".a as $p | $p[.c] // 0", "ac"),
        ("if .a then .b else null end", "ab"),
        ("if .a then .b end", "abc"),
        (".a = 1", "abc"),
        (".[]", "abc"),
        (".[$x]", "abc"),
        ("length", "abc"),
        ("def null: .c; null", "abc"),
    ] {
        let reads = compile(source).reads;
        let keys = ["a", "b", "c"].map(|key| if reads.key(key) { key } else { "" });
        assert_eq!(keys.concat(), expected, "{source}");
    }
    let reads_body = |source| compile(source).variables[0].reads.key("body");
    assert!(reads_body("$r.body") && reads_body("{$r}") && !reads_body("$r.status + .body"));
}

#[test]
fn parsed_input_counts_once_and_only_where_it_is_read() {
    memory::set_limit(1 << 20);
    let objects = |count| body(format!("[{}0]", "{},".repeat(count)));
    let (large, small) = (objects(20_000), objects(3000));
    let both =
        || Input::Object(vec![("large".into(), large.clone()), ("small".into(), small.clone())]);

    for _ in 0..10 {
        assert!(run::<Truth>(compile(".small"), both()).is_ok());
    }
    assert!(!memory::has_room(500_000));
    assert!(matches!(run::<Truth>(compile(".large"), both()), Err(Error::Overloaded(_))));
    drop(small);
    assert!(memory::has_room(900_000));
}

#[test]
fn only_large_input_goes_to_a_thread() {
    struct Counter(Cell<usize>);
    impl Threads for Counter {
        fn run<T: Send + 'static>(
            &self,
            work: impl FnMut() -> T + Send + 'static,
        ) -> impl Future<Output = Result<T, Error>> {
            self.0.set(self.0.get() + 1);
            ProgramThreads.run(work)
        }
    }

    for (size, expected) in [(256 * 1024, 0), (256 * 1024 + 1, 1)] {
        let counter = Counter(Cell::new(0));
        let (program, input) = (Arc::new(compile("length")), body("x".repeat(size)));
        let Json(text) = count_polls(program.run(input, Vec::new(), 1 << 20, &counter)).0.unwrap();
        assert_eq!((text, counter.0.get()), (size.to_string().into(), expected));
    }
}

#[test]
fn equal_values_have_one_digest() {
    let digest = |text: &str| run::<Digest>(compile("."), body(text)).unwrap();
    let respelled = digest(r#"{"b":"\u00e9","a":[1.00,1e2,-0]}"#);
    assert_eq!(digest(r#"{"a": [1, 100, 0], "b": "é"}"#), respelled);

    let numbers = ["1", "9007199254740992", "9007199254740993", "1e999", "2e999"];
    let others = [r#""1""#, "[1]", r#"["a","b"]"#, r#"["a,b"]"#, "null"];
    let digests: HashSet<_> = numbers.into_iter().chain(others).map(digest).collect();
    assert_eq!(digests.len(), numbers.len() + others.len());
}

#[test]
fn a_pointer_finds_the_same_as_a_program() {
    let text = r#"{"0": [{"a/\"\\(": 1, "0": 2}, 3], "s": "text"}"#;
    let value: Value = serde_json::from_str(text).unwrap();
    for pointer in
        ["", "/0/1", "/0/01", "/0/0/0", r#"/0/0/a~1"\("#, "/0/-1", "/s/0", "/s/x", "/x/0"]
    {
        let program = Program::following(&Pointer::parse(pointer).unwrap());
        let Json(found) = run(program, body(text)).unwrap();
        let expected = value.pointer(pointer).cloned().unwrap_or_default();
        assert_eq!(serde_json::from_slice::<Value>(&found).unwrap(), expected, "{pointer}");
    }
}
