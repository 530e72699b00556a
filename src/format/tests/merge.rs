use serde_json::{Value, json};

use super::check;
use crate::engine::Results;
use crate::fixtures::*;
use crate::format::Format;
use crate::format::merge::{MAX_DEPTH, Merge};
use crate::json;
use crate::response::Cause;

fn merged(bodies: &[impl AsRef<[u8]>]) -> String {
    assert!(Merge.conflicts(&kept(bodies)).is_empty());
    render(&Merge, &kept(bodies)).trim_end().into()
}

fn kept(bodies: &[impl AsRef<[u8]>]) -> Results {
    successes(&Vec::from_iter(bodies.iter().map(|body| checked(&Merge, body.as_ref()).unwrap())))
}

#[test]
fn bodies_merge_as_they_were_written() {
    let deep = [r#"{"z":{"x":1,"y":[1]},"a":1}"#, r#"{"m":0,"a":null,"z":{"y":[2],"b":2}}"#];
    let exact = r#"{"a":9007199254740993,"b":[123456789012345678901,1.10,-0,1E999],"c":{},"d":[]}"#;
    for (bodies, expected) in [
        // Objects merge deeply, and keys stay in the order in which they were first seen.
        (&deep[..], r#"{"z":{"x":1,"y":[1,2],"b":2},"a":null,"m":0}"#),
        // Arrays are joined.
        (&["[ ]", "[1, [2]]", "[]", r#"[{"a": ","}]"#], r#"[1,[2],{"a":","}]"#),
        (&["[]", "[]"], "[]"),
        // Numbers keep their digits.
        (&[exact, "{}"], exact),
        // Keys are compared without their escapes.
        (&[r#"{"\u00e9\/":1}"#, r#"{"é/":2}"#], r#"{"\u00e9\/":2}"#),
        (&[r#"{"\ud800":1,"\\ud800":2}"#, r#"{"\ud800":3}"#], r#"{"\ud800":3,"\\ud800":2}"#),
        // Layout and byte order marks are dropped.
        (&["\u{feff}{\r\n\t\"a b\" : 1\r\n}\r\n"], r#"{"a b":1}"#),
    ] {
        assert_eq!(merged(bodies), expected);
    }
}

#[test]
fn an_empty_body_adds_nothing() {
    for empty in ["", " \r\n", "\u{feff}", "null", "{}", "{ }", "[\n]", "\"\""] {
        for body in [r#"{"a":1}"#, "[1]", "0"] {
            assert_eq!([merged(&[body, empty]), merged(&[empty, body])], [body; 2]);
        }
    }
    assert_eq!(merged(&["null", "[]", "{}"]), "[]");
}

#[test]
fn a_body_of_another_kind_does_not_fit() {
    let conflicts = |bodies: &[&str]| -> Vec<usize> {
        Merge.conflicts(&kept(bodies)).into_iter().map(|(task, _)| task).collect()
    };
    assert_eq!(conflicts(&["[]", r#"{"a":1}"#, "[1]", r#"{"b":2}"#, "1"]), [2, 4]);
    assert_eq!(conflicts(&["1", "1", "2", "null"]), [2]);
}

#[test]
fn only_successes_with_a_body_count() {
    let results = results([
        record("empty", response(204, "", "")),
        record("broken", response(500, "application/json", r#"{"error":1}"#)),
        record("late", failure(Cause::Timeout, "")),
    ]);
    assert_eq!(render(&Merge, &results), "{}\n");
    assert_eq!(merged(&["[1]", ""]), "[1]");
}

#[test]
fn what_is_not_json_is_refused() {
    for body in [&b"<html>"[..], b"{", b"{} {}", b"\"\xff\"", b"[1,]"] {
        assert!(check(&Merge, body).unwrap_err().contains("not JSON"), "{body:?}");
    }
}

#[test]
fn depth_is_limited() {
    let nested = |depth, core| format!("{}{core}{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));

    let bodies = [nested(MAX_DEPTH - 1, "[1]"), nested(MAX_DEPTH - 1, "[2]")];
    assert_eq!(merged(&bodies), nested(MAX_DEPTH - 1, "[1,2]"));

    for depth in [MAX_DEPTH, 200_000] {
        assert!(check(&Merge, nested(depth, "[]")).unwrap_err().contains("deeper than 512"));
    }
    check(&Merge, format!("\"{}\"", "[".repeat(1000))).unwrap();
}

/// States the rule of merging on decoded values.
fn merge_values(earlier: Value, later: Value) -> Value {
    match (earlier, later) {
        (Value::Object(mut earlier), Value::Object(later)) => {
            for (key, value) in later {
                let known = earlier.remove(&key).unwrap_or_default();
                earlier.insert(key, merge_values(known, value));
            }
            earlier.into()
        }
        (Value::Array(earlier), Value::Array(later)) => [earlier, later].concat().into(),
        (_, later) => later,
    }
}

#[test]
fn agrees_with_merging_decoded_values() {
    for_seeds(3000, |rng| {
        let values: Vec<_> = (0..rng.u8(..5)).map(|_| json!({"k": document(rng, 4)})).collect();
        let layout = |value| if rng.bool() { format!("{value:#}") } else { format!("{value}") };
        let bodies: Vec<_> = values.iter().map(layout).collect();

        let expected = values.into_iter().fold(json!({}), merge_values);
        assert_eq!(serde_json::from_str::<Value>(&merged(&bodies)).unwrap(), expected);
    });
}

#[test]
fn any_body_that_passes_the_check_merges_into_json() {
    for_seeds(5000, |rng| {
        let sound = format!("{:#}", document(rng, 3));
        let damaged = damage(rng, &*sound);
        if check(&Merge, &damaged).is_ok() {
            let text = render(&Merge, &kept(&[sound.as_bytes(), &damaged]));
            assert!(json::is_valid(text.as_bytes()));
        }
    });
}
