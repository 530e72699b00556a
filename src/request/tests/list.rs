use std::collections::HashSet;

use indexmap::IndexSet;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Values, template};
use crate::fixtures::*;
use crate::request::{Error, Scope, Set, list};

fn keys(source: &str, scope: &Scope, most: usize) -> Result<Vec<String>, Error> {
    let items = list::items(&template(source), scope, most)?;
    Ok(items.iter().map(|(key, _)| key.to_string()).collect())
}

#[test]
fn a_list_reads_the_same_however_it_was_written() {
    for_seeds(3000, |rng| {
        let item = |_| format!("<{}>", awkward(rng).replace(',', "+"));
        let items: Vec<String> = (0..5).map(item).collect();

        let mut written = String::new();
        for item in &items {
            let encoded = utf8_percent_encode(item, NON_ALPHANUMERIC).to_string();
            written += &encoded.replace("%20", pick(rng, &["%20", "+", " "]));
            written += pick(rng, &[",", "%2C", "%2c", ", ", "+,%20", ",,", ", ,"]);
        }

        let expected = Vec::from_iter(IndexSet::<String>::from_iter(items));
        assert_eq!(keys("$a", &Values::of([&written, "", ""]).scope(), 5), Ok(expected));
    });
}

#[test]
fn any_list_gives_distinct_items_or_is_too_long() {
    for_seeds(10_000, |rng| {
        let values = Values::random(rng);
        let all = keys("$a,$b,$item", &values.scope(), usize::MAX).unwrap();
        assert!(all.iter().all(|key| !key.is_empty() && !key.contains(',')), "{all:?}");
        assert_eq!(HashSet::<&String>::from_iter(&all).len(), all.len());

        let most = rng.usize(..4);
        let expected = if all.len() > most { Err(Error::TooManyItems) } else { Ok(all) };
        assert_eq!(keys("$a,$b,$item", &values.scope(), most), expected);
    });
}

#[test]
fn bytes_and_the_text_that_spells_them_have_different_keys() {
    let values = Values::of(["%FF,%25FF,%FF%25FE,%25FF%FE", "", ""]);
    assert_eq!(keys("$a", &values.scope(), 4).unwrap(), ["%FF,", "%FF", "%FF%25FE", "%25FF%FE"]);
}

#[test]
fn a_value_from_a_body_is_not_decoded_again() {
    let keys_of = |body: &str| {
        let value = picked("", body).unwrap();
        let sets = [Set::default()];
        if value.is_array() {
            sets[0].elements.get_or_init(|| count_polls(value.elements(9)).0.unwrap());
        }
        sets[0].value.get_or_init(|| value);
        keys("$set", &Scope { sets: &sets, ..Scope::default() }, 9).unwrap()
    };

    assert_eq!(keys_of(r#"["a,b", "%41+", 1.10, "a,b"]"#), ["a,b", "%41+", "1.10"]);
    assert_eq!(keys_of(r#""a+b, %2C""#), ["a+b", "%2C"]);
}
