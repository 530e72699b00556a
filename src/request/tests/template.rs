use serde_json::{Value, json};

use super::{Values, lookup, template};
use crate::fixtures::*;
use crate::request::{Error, Template, json_body};

#[test]
fn values_are_filled_in_once() {
    let template = template("$a-${b}c$item");
    let values = Values::of(["$b", "é", "$"]);
    assert_eq!(template.render(&values.scope()).unwrap(), "$b-éc$".as_bytes());
}

#[test]
fn a_bad_variable_is_refused() {
    for source in ["$", "a$-", "${", "${}", "${a", "${a-}", "$é", "$unknown"] {
        assert!(Template::parse(source, lookup).is_err(), "{source}");
    }
}

#[test]
fn no_value_changes_the_shape_of_a_json_body() {
    let template = template(r#"{"a":"$a","b":["<$item>"]}"#);

    for_seeds(3000, |rng| {
        let (a, item) = (awkward(rng), awkward(rng));
        let body = json_body::render(&template, &Values::of([&a, "", &item]).scope()).unwrap();
        let expected = json!({"a": a, "b": [format!("<{item}>")]});
        assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), expected);
    });

    let binary = Values([&[0xff][..], b"", b""].map(Into::into));
    assert_eq!(json_body::render(&template, &binary.scope()), Err(Error::BodyValue));
}
