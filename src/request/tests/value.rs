//! Wherever a value is written, the server reads what it means.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::json;

use super::{lookup, template};
use crate::fixtures::*;
use crate::request::{Scope, Spelling, Target, UriParts, Variable, escape, json_body};

/// Spells `text` in each way whose meaning is known.
fn spellings(text: &str) -> [[Variable; 1]; 6] {
    let encoded = utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    [
        (text, Spelling::Decoded),
        (text, Spelling::Item),
        (text, Spelling::String),
        (&encoded.replace("%2B", "+").replace("%26", "&"), Spelling::Path),
        (&encoded.replace("%3F", "?").replace("%3D", "="), Spelling::Query),
        (&encoded.replace("%20", "+").replace("%3F", "?"), Spelling::Argument),
    ]
    .map(|(text, spelling)| [Variable::new(text.as_bytes(), spelling)])
}

fn decode(text: &[u8]) -> String {
    percent_decode(text).decode_utf8().unwrap().into()
}

fn fields(form: &[u8]) -> Vec<[String; 2]> {
    let form = std::str::from_utf8(form).unwrap().replace('+', " ");
    let field =
        |text: &str| <[_; 2]>::from(text.split_once('=').unwrap()).map(|it| decode(it.as_bytes()));
    form.split('&').map(field).collect()
}

fn json_body(source: &str, text: &str, spelling: Spelling) -> String {
    let variables = &[Variable::new(text.as_bytes(), spelling)];
    let body = json_body::render(&template(source), &Scope { variables, ..Scope::default() });
    String::from_utf8(body.unwrap()).unwrap()
}

#[test]
fn a_path_a_query_and_a_form_give_the_value_back() {
    let target = Target::parse("http://h/<$a>?q=$a&r=1", lookup).unwrap();
    let form = template("q=$a&r=1");

    for_seeds(3000, |rng| {
        let text = awkward(rng) + &splice(rng, &["%", "%41", "?", "&", "=", "+", "#", " ", "/"], 4);
        let expected = [["q", &text], ["r", "1"]];

        for variables in &spellings(&text) {
            let scope = Scope { variables, ..Scope::default() };
            let uri = target.render(&scope).unwrap().uri;
            let (path, query) = uri.split_at(uri.iter().position(|&byte| byte == b'?').unwrap());

            assert_eq!(decode(path), format!("/<{text}>"), "{variables:?}");
            assert_eq!(fields(&query[1..]), expected, "{variables:?}");
            assert_eq!(fields(&escape::form(&form, &scope).unwrap()), expected, "{variables:?}");
        }
    });
}

#[test]
fn a_value_outside_a_string_is_one_json_value() {
    for_seeds(3000, |rng| {
        let pieces =
            ["1", "-", ".", "e", ",", ":", "\"", "\\", "{", "}", "[", "]", "true", " ", "a"];
        let text = splice(rng, &pieces, 5);

        for spelling in [Spelling::Text, Spelling::Item, Spelling::String] {
            let body = json_body(r#"{"\"[":"$a","v":$a,"z":0}"#, &text, spelling);
            let body: serde_json::Value = serde_json::from_str(&body).expect(&body);
            let bare = serde_json::from_str(&text).unwrap_or(json!(text));
            let value = if body["v"].is_string() { json!(text) } else { bare };
            assert_eq!(body, json!({"\"[": text, "v": value, "z": 0}));
        }
    });
}

#[test]
fn an_argument_is_decoded_once_in_json() {
    for_seeds(1000, |rng| {
        let text = awkward(rng) + &splice(rng, &["%", "%41", "&", "+", " ", "\""], 4);
        let encoded = utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string().replace("%20", "+");
        let body = json_body(r#"{"q":"$a"}"#, &encoded, Spelling::Argument);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&body).unwrap(), json!({"q": text}));
    });
}

#[test]
fn what_is_written_bare() {
    use Spelling::{Json, String, Text};

    for (template, text, spelling, expected) in [
        ("[$a]", r#"{"k": 1.10}"#, Json, r#"[{"k": 1.10}]"#),
        (r#"["$a"]"#, r#"{"k":1}"#, Json, r#"["{\"k\":1}"]"#),
        ("[$a]", "-1.5e3", String, "[-1.5e3]"),
        ("[$a]", "007", String, r#"["007"]"#),
        ("[$a]", "true", String, r#"["true"]"#),
        ("[$a]", "1,2", String, r#"["1,2"]"#),
        ("$a", "Ann", String, r#""Ann""#),
        ("[$a]", "1,2", Text, "[1,2]"),
        ("[$a]", "", Text, "[]"),
        ("[0,$a]", "", Text, r#"[0,""]"#),
        ("[$a]", "1],[2", Text, r#"["1],[2"]"#),
        (r#"{"v": $a }"#, "true", Text, r#"{"v": true }"#),
        (r#"{"v":$a}"#, "1,2", Text, r#"{"v":"1,2"}"#),
        (r#"{"v":$a}"#, r#"{"admin":true}"#, Text, r#"{"v":"{\"admin\":true}"}"#),
        (r#"{"v":1.$a}"#, "05", Text, r#"{"v":1.05}"#),
        ("$a", r#"{"k":"v"}"#, Text, r#"{"k":"v"}"#),
        ("$a", "hello", Text, "hello"),
        ("to: $a, from: b", "a", Text, "to: a, from: b"),
    ] {
        assert_eq!(json_body(template, text, spelling), expected);
    }
}

#[test]
fn a_variable_is_known_by_where_it_lies_and_a_copy_by_its_bytes() {
    use Spelling::{Argument, Decoded, Path, Query, Text, Uri};

    let (request_uri, uri) = (b"/u/a%2541%3F?v=b%20c".to_vec(), b"/rewritten/x+y".to_vec());
    let sources = UriParts { request_uri: &request_uri, uri: &uri, args: &request_uri[13..] };

    for (value, spelling) in [
        (&request_uri[..], Uri),
        (&request_uri[2..], Path),
        (&request_uri[13..], Query),
        (&request_uri[15..], Argument),
        (&uri[11..], Decoded),
        (b"a%41?", Decoded),
    ] {
        let copy = sources.variable(value);
        assert_eq!([copy.spelling, sources.variable(&copy.bytes).spelling], [spelling; 2]);
    }
    for other in ["?", "/search?q=%41", "u"] {
        assert_eq!(sources.variable(other.as_bytes()).spelling, Text);
    }
}
