use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use indexmap::IndexMap;
use serde_json::json;
use serde_json::value::RawValue;

use crate::engine::{Record, Results};
use crate::fixtures::*;
use crate::format::Report;
use crate::format::bodies::KeyedBodies;
use crate::format::ndjson::Ndjson;
use crate::format::output::LARGE;
use crate::proto::Media;
use crate::response::{Cause, Outcome};

/// The values stay undecoded, because JSON allows numbers and escapes that a `Value` cannot hold.
type Object<'a> = IndexMap<String, &'a RawValue>;

fn object(text: &(impl AsRef<[u8]> + ?Sized)) -> Object<'_> {
    serde_json::from_slice(text.as_ref()).unwrap()
}

fn string(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap()
}

fn random_results(rng: &mut Rng) -> Results {
    results((0..rng.u8(..5)).map(|index| {
        let sound = match rng.u8(..40) {
            0 => format!(" {}\n", json!([document(rng, 2), "x".repeat(LARGE)])),
            1 => format!("{:#}", json!(["x".repeat(LARGE)])),
            _ => format!("{:#}", document(rng, 2)).replace('\n', "\r\n"),
        };
        let body = match rng.u8(..4) {
            0 => sound.into(),
            1 => damage(rng, sound),
            2 => awkward(rng).into(),
            _ => (0..rng.u8(..9)).map(|_| rng.u8(..)).collect(),
        };
        let media = pick(rng, &["application/json", "A/B+JSON; x", "text/plain", "json", ""]);
        let outcome = match rng.u8(..8) {
            0 => Outcome::Pending,
            1 => failure(pick(rng, &[Cause::Tls, Cause::Cancelled]), &awkward(rng)),
            _ => response(pick(rng, &[200, 200, 500]), media, body),
        };
        record(&format!("{index}{}", awkward(rng)), outcome)
    }))
}

/// A line break in a JSON body must have become `line_break`, if that is given.
fn assert_shows(result: &Object, record: &Record, line_break: Option<&str>) {
    assert_eq!(result["ok"].get(), record.outcome.succeeded().to_string());
    let Some(response) = record.outcome.response() else {
        return assert!(result.contains_key("error") && result.contains_key("message"));
    };

    let text = std::str::from_utf8(&response.body).ok();
    let as_json = serde_json::from_slice::<&RawValue>(&response.body).ok();

    match (result.get("body"), result.get("body_base64"), as_json) {
        (None, None, _) => assert!(response.body.is_empty()),
        (Some(body), None, Some(value)) if response.media == Media::Json => {
            let replaced = line_break.map(|it| value.get().replace(['\r', '\n'], it));
            assert_eq!(body.get(), replaced.as_deref().unwrap_or(value.get()));
        }
        (Some(body), None, _) => assert_eq!(Some(&*string(body)), text),
        (None, Some(encoded), _) if text.is_none() => {
            assert_eq!(STANDARD.decode(string(encoded)).unwrap(), *response.body);
        }
        _ => panic!("{result:?} for {text:?}"),
    }
}

#[test]
fn the_report_is_json_and_holds_every_body() {
    for_seeds(3000, |rng| {
        let results = random_results(rng);
        let text = render(&Report(everything()), &results);
        let report = object(&text);
        let shown = object(report["results"].get());

        assert!(shown.keys().eq(results.iter().map(|record| &*record.key)));
        for (result, record) in shown.values().zip(results.iter()) {
            assert_shows(&object(result.get()), record, None);
        }

        let count = |name: &str| report[name].get().parse::<usize>().unwrap();
        assert_eq!(count("succeeded") + count("failed") + count("unfinished"), shown.len());
    });
}

#[test]
fn ndjson_has_one_line_for_each_task() {
    for_seeds(3000, |rng| {
        let results = random_results(rng);
        let text = render(&Ndjson(everything()), &results);
        let mut lines = text.split_terminator(['\r', '\n']).map(object);
        for (record, line) in results.iter().zip(&mut lines) {
            assert_eq!(string(line["name"]), *record.key);
            assert_shows(&line, record, Some(" "));
        }
        assert_eq!(Vec::from_iter(lines.map(|line| line["done"].get())), ["true"]);
    });
}

#[test]
fn bodies_is_json_with_null_for_each_failure() {
    for_seeds(3000, |rng| {
        let results = random_results(rng);
        let text = render(&KeyedBodies, &results);
        let bodies = object(&text);

        assert!(bodies.keys().eq(results.iter().map(|record| &*record.key)));
        for (body, record) in bodies.values().zip(results.iter()) {
            assert!(record.outcome.succeeded() || body.get() == "null");
        }
    });
}

#[test]
fn numbers_and_key_order_are_untouched() {
    let body = r#"{"z":9007199254740993,"y":123456789012345678901,"x":[1.10,[],{}]}"#;
    let results =
        results([record("a", response(200, "application/json", format!("\u{feff}{body}\n")))]);

    assert_eq!(object(&render(&KeyedBodies, &results))["a"].get(), body);
    assert!(render(&Report(everything()), &results).contains(body));
}

#[test]
fn a_large_body_is_not_copied() {
    let body = json!("x".repeat(LARGE)).to_string();
    let results = results([record("a", response(200, "application/json", body))]);

    let (pieces, _) = answer(&Report(everything()), &results);
    let response = results[0].outcome.response().unwrap();
    assert_eq!(pieces[1].as_ptr_range(), response.body.as_ptr_range());
}

#[test]
fn a_body_is_whole_across_the_steps_of_its_encoding() {
    for body in [Vec::from("a😀\n\"é".repeat(30_000)), (0..=255).cycle().take(200_000).collect()]
    {
        let results = results([record("a", response(200, "", body))]);
        let text = render(&Report(everything()), &results);
        assert_shows(&object(object(object(&text)["results"].get())["a"].get()), &results[0], None);
    }
}
