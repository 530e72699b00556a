use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::fixtures::{MemoryLog, count_polls, document, for_seeds, jq, run_program as run};
use crate::json::{MAX_DEPTH, Pointer};
use crate::memory;

fn body(text: impl Into<Vec<u8>>) -> Input {
    Input::Document(Document::new(text.into().into()))
}

fn compile(source: &str) -> Program {
    Program::compile(source).unwrap()
}

#[test]
fn any_document_passes_through_unchanged() {
    for_seeds(300, |rng| {
        let value = document(rng, 4);
        for program in [".", "walk(.)", "tojson | fromjson", "fromstream(tostream)"] {
            let text = jq(program, format!("{value:#}")).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value, "{program}");
        }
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
        (r#""/w==" | @base64d"#, r#""�""#),
        (r#"["nan" | tonumber, fromjson]"#, "[null,null]"),
        ("halt", "null"),
        (r#"["+1.5", "007", "1.10"] | map(tonumber)"#, "[1.5,7,1.10]"),
        ("[nan, 6 / 2] | tojson, tostring", r#""[null,3]""#),
        ("empty", "null"),
        ("1, error", "1"),
    ] {
        assert_eq!(jq(program, "").as_deref(), Ok(expected), "{program}");
    }
    for program in ["{(1): 2}", "{(length): 2}", "try halt_error catch 1"] {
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
fn large_integers_are_exact() {
    for (program, expected) in [
        ("9007199254740993 + 2", "9007199254740995"),
        ("9223372036854775807 + 1", "9223372036854775808"),
        ("[0, 9007199254740993] | add", "9007199254740993"),
        ("4294967296 * 4294967296 * -4294967296", "-79228162514264337593543950336"),
        ("100000000000000000001 % 10", "1"),
        ("100000000000000000000 % 10", "0"),
        ("18446744073709551614 % 2", "0"),
        ("100000000000000000001 == 100000000000000000000", "false"),
    ] {
        assert_eq!(jq(program, "").as_deref(), Ok(expected), "{program}");
    }
}

#[test]
fn of_repeated_keys_the_last_counts_in_objects_of_any_size() {
    for others in [0, 10, 100, 1000] {
        let others: String = (0..others).map(|it| format!(r#""k{it}":0,"#)).collect();
        let text = format!(r#"[{{"a":1,{others}"\u0061":2}}]"#);
        let program = r#"[.[0] | .a, first(.[]), length - (del(.a) | length)]"#;
        assert_eq!(jq(program, &text).unwrap(), "[2,2,1]");
        let once = format!(r#"[{{"a":2,{others}}}]"#).replace(",}", "}");
        assert_eq!(jq(".", &text).unwrap(), once);
    }
}

/// Runs a program on `[0, 0, …]`. Returns its error, and in how many slices it ran.
fn fail_within(source: &str, time: Duration) -> (String, usize) {
    let input = body(format!("[{}0]", "0,".repeat(100_000)));
    let (program, limits) = (Rc::new(compile(source)), Limits { output: 1 << 20, time });
    let (output, polls) =
        count_polls(program.run::<Json>(input, Vec::new(), limits, &MemoryLog::log().0));
    (output.err().unwrap_or_else(|| panic!("{source} has a value")).to_string(), polls)
}

#[test]
fn a_program_that_never_ends_pauses_and_is_stopped() {
    let shared = "reduce range(60) as $_ (1; [., .])";
    for source in [
        "until(false; .)",
        "def f: f; f",
        "last(range(1e15))",
        "last(repeat(1))",
        "try until(false; .) catch 1",
        "label $out | until(false; (., break $out)?)",
        "[.[] as $x | .[] | select(. > $x)]",
        ". - map(1)",
        ". as $all | [$all[] | $all[] | .[]?]",
        &format!("[range(15) | []] as $a | [{}.[]]", "$a[] | ".repeat(12)),
        r#"("[\("a" * 5000)]") as $class | "é" * 1e6 | test($class)"#,
        "indices(.[:50000] + [1])",
        r#""a" * 40 | test("^(a+)+\\d")"#,
        r#""a" * 24000 + "x" | test("((.?){100}){100}x")"#,
        &format!("({shared}) == ({shared})"),
        &format!("({shared}) < ({shared})"),
        &format!("{shared} | last(..)"),
        &format!("{shared} | contains(.)"),
        "reduce range(60) as $_ ([]; [., .]) | flatten",
        "reduce range(60) as $_ ({}; {a: ., b: .}) | . * .",
    ] {
        let (error, polls) = fail_within(source, Duration::from_millis(20));
        assert!(error.contains("fanout_program_timeout") && polls > 1, "{source}: {error}");
    }
}

#[test]
fn what_a_program_builds_is_counted_and_given_back() {
    memory::set_limit(8 << 20);
    for source in [
        "[range(1e15)]",
        "[range(1e15) | {a: [.]}]",
        "try [repeat(tostring)] catch 1",
        r#""*" * 1e9"#,
        r#""*" | until(false; . + .)"#,
        r#"join("-" * 1000)"#,
        "[] | .[1e8] = 1",
        "until(false; [.])",
        r#"reduce range(1e15) as $n ({}; .["\($n)"] = 1)"#,
        "reduce range(60) as $_ (1; [., .]) | tojson",
        "def f: 1 + f; f",
    ] {
        let (error, _) = fail_within(source, Duration::from_secs(60));
        assert!(error.contains("fanout_max_memory"), "{source}: {error}");
        assert!(memory::has_room(7 << 20), "{source}");
    }
}

#[test]
fn nothing_overflows_the_stack() {
    let nested = "reduce (.[], .[], .[], .[]) as $_ (null; [{a: .}])";
    for source in [
        "def f: 1 + f; f",
        "def f: [f]; f",
        "def f: (f | 1), 2; f",
        "def f: try f catch 1; f",
        "def f(g): f(g | g); f(.)",
        "def f: .[0] |= f; null | f",
        "def f: reduce f as $x (0; 1); f",
        "path(def f: (f | .[0]), .; f)",
        &format!("{nested} | tojson"),
        &format!("({nested}) == ({nested})"),
        &format!("{nested} | walk(.)"),
    ] {
        let (error, _) = fail_within(source, Duration::from_secs(60));
        assert!(error.contains("bytes of stack"), "{source}: {error}");
    }

    let many = format!("[{}0]", "0,".repeat(100_000));
    assert_eq!(jq(&format!("{nested} | length"), &many).unwrap(), "1");
    assert!(jq(". as $p | null | setpath($p; 1)", &many).unwrap_err().contains("10000 keys"));
    assert!(jq("fromjson", "[".repeat(300_000)).unwrap_err().contains("expected JSON"));
}

#[test]
fn runs_that_take_turns_share_the_tables_of_classes() {
    let program =
        Rc::new(compile(r#"range(2000) | select("é" | test("[[:alpha:]]" + ("x" * 20)))"#));
    let (limits, log) = (Limits { output: 100, time: Duration::MAX }, MemoryLog::log().0);
    let runs = (0..3).map(|_| program.run::<Truth>(Input::Null, Vec::new(), limits, &log));
    let (outputs, _) = count_polls(futures_util::future::join_all(runs));
    assert!(outputs.iter().all(|it| matches!(it, Ok(Truth(false)))));
}

#[test]
fn an_error_has_its_place() {
    let error = jq(".a |\n  .b + 1", r#"{"a": {"b": "x"}}"#).unwrap_err();
    assert!(error.starts_with(r#"cannot calculate "x" + 1, at line 2"#), "{error}");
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
        (". as [$a] ?// $a | $a", "expected"),
        (r#"test("(")"#, "line 1, column 1"),
        (r#"test("a"; "q")"#, "not flags"),
        ("break $out", "unknown label"),
        (&format!("{}1{}", "[".repeat(100_000), "]".repeat(100_000)), "fewer levels"),
    ] {
        let error = Program::compile(program).err().expect(program).to_string();
        assert!(error.contains(expected), "{program}: {error}");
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
fn an_index_counts_once_and_only_where_it_is_read() {
    memory::set_limit(1 << 20);
    let objects = |count| body(format!("[{}0]", "{},".repeat(count)));
    let (large, small) = (objects(100_000), objects(20_000));
    let both =
        || Input::Object(vec![("large".into(), large.clone()), ("small".into(), small.clone())]);

    for _ in 0..10 {
        assert!(run::<Truth>(compile(".small"), both()).is_ok());
    }
    assert!(!memory::has_room(750_000));
    assert!(matches!(run::<Truth>(compile(".large"), both()), Err(Error::Overloaded(_))));
    drop(small);
    assert!(memory::has_room(900_000));
}

#[test]
fn ordinary_records_take_less_than_three_times_their_text() {
    let record =
        |id| json!({"id": id, "name": "Ada", "tags": ["a", "b"], "at": {"x": 1, "y": 2.5}});
    let text = Value::from_iter((0..20_000).map(record)).to_string();
    // The text itself is the first of the three.
    memory::set_limit(2 * text.len());
    assert_eq!(jq("length", &text).unwrap(), "20000");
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

/// Stored jobs have digests that earlier releases made.
#[test]
fn digests_never_change() {
    use sha2::{Digest as _, Sha256};
    let value = r#"{"b": [1.50, 1e2, -0, 12345678901234567890, 1e999, null], "a": "\u00e9"}"#;
    let canonical = r#"{"1:a:"2:é,"1:b:[1.5,100,0,12345678901234567890,1e999,null]}"#;
    let Digest(digest) = run(compile("."), body(value)).unwrap();
    assert_eq!(digest.unwrap(), Sha256::digest(canonical)[..16]);
}

#[test]
fn a_pointer_finds_the_same_as_a_program() {
    let text = r#"{"0": [{"a/\"\\(": 1, "0": 2}, 3], "s": "text"}"#;
    let value: Value = serde_json::from_str(text).unwrap();
    for pointer in
        ["", "/0/1", "/0/01", "/0/0/0", r#"/0/0/a~1"\("#, "/0/-1", "/s/0", "/s/x", "/x/0"]
    {
        let program = Program::following(&Pointer::parse(pointer).unwrap()).unwrap();
        let Json(found) = run(program, body(text)).unwrap();
        let expected = value.pointer(pointer).cloned().unwrap_or_default();
        assert_eq!(serde_json::from_slice::<Value>(&found).unwrap(), expected, "{pointer}");
    }
}

#[test]
fn runs_that_start_together_share_one_index() {
    memory::set_limit(8 << 20);
    let document = Document::new(format!("[{}0]", "0,".repeat(500_000)).into());
    let (indexes, _) =
        count_polls(futures_util::future::join_all((0..8).map(|_| document.index())));
    assert!(indexes.iter().all(|index| matches!(index, Ok(Some(_)))));
}
