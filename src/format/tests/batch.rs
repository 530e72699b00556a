use serde_json::{Value, json};

use crate::fixtures::*;
use crate::format::Batch;
use crate::proto::Head;
use crate::request::batch::Dialect::{Graph, Mixed};
use crate::request::batch::{self, Dialect};
use crate::response::{Cause, Outcome, Response};

fn item_answer(dialect: Dialect, outcome: Outcome) -> Value {
    let text =
        render(&Batch { streams: true, bodies: true, dialect }, &results([record("a", outcome)]));
    let lines: Vec<_> = text.split_terminator(['\r', '\n']).collect();
    assert_eq!(lines.len(), 2);
    serde_json::from_str(lines[0]).unwrap()
}

#[test]
fn responses_come_in_request_order() {
    let body = "{\"z\":1.10,\r\n\"a\":123456789012345678901}";
    let results = results([
        record("b\"", response(200, "application/json", body)),
        record("a", response(204, "", "")),
    ]);
    let expected = concat!(
        r#"{"responses":[{"id":"b\"","status":200,"headers":{"Content-Type":"application/json"},"#,
        "\"body\":{\"z\":1.10,\r\n",
        r#""a":123456789012345678901}},{"id":"a","status":204,"headers":{}}]}"#,
        "\n"
    );
    let format = Batch { streams: false, bodies: true, dialect: Mixed };
    assert_eq!(render(&format, &results), expected);
}

#[test]
fn a_body_is_encoded_as_its_type_says() {
    for (sent_type, sent, told_type, told) in [
        ("application/problem+json", &b"[1]"[..], "application/problem+json", json!([1])),
        ("text/html", b"[1]", "text/html", json!("[1]")),
        ("application/xml", b"<a/>", "application/xml", json!("PGEvPg==")),
        ("application/json", b"oops", "text/plain; charset=utf-8", json!("oops")),
        ("text/plain", b"\xfb\xff", "application/octet-stream", json!("-_8=")),
        ("", b"abc", "application/octet-stream", json!("YWJj")),
    ] {
        let headers = json!({"content-type": told_type});
        let expected = json!({"id": "a", "status": 404, "headers": headers, "body": told});
        assert_eq!(item_answer(Mixed, response(404, sent_type, sent)), expected);
    }
}

#[test]
fn repeated_headers_are_joined_but_cookies_are_not() {
    let lines = [("Vary", "a"), ("Set-Cookie", "a, b"), ("vary", "b"), ("SET-COOKIE", "c")];
    let headers = headers(lines.into_iter().chain([("Content-Length", "0")]));
    let response = Response { head: Head { headers, ..Head::default() }, ..Response::default() };

    let expected = json!({"vary": "a, b", "set-cookie": ["a, b", "c"]});
    assert_eq!(item_answer(Mixed, Outcome::Responded(response.into()))["headers"], expected);
}

#[test]
fn a_failure_has_a_status_and_an_error_body() {
    for (cause, status) in [
        (Cause::Invalid, 400),
        (Cause::Forbidden, 403),
        (Cause::Dependency, 424),
        (Cause::Internal, 500),
        (Cause::Connect, 502),
        (Cause::TooLarge, 502),
        (Cause::Timeout, 504),
    ] {
        let expected = json!({
            "id": "a",
            "status": status,
            "headers": {"Content-Type": "application/json"},
            "body": {"error": {"code": cause.name(), "message": "\"why\""}},
        });
        assert_eq!(item_answer(Mixed, failure(cause, "\"why\"")), expected);
    }
}

#[test]
fn any_response_body_can_be_read_back() {
    for_seeds(2000, |rng| {
        let sent = awkward(rng);
        let sent = damage(rng, format!("<{sent}>"));
        let sent_type = pick(rng, &["", "text/plain", "image/png"]);
        let dialect = if rng.bool() { Mixed } else { Graph };
        let told = item_answer(dialect, response(200, sent_type, &sent));

        // Requests and responses encode their bodies by one rule.
        let (headers, body) = (&told["headers"], &told["body"]);
        let item = json!({"id": 1, "method": "PUT", "url": "", "headers": headers, "body": body});
        let document = json!({"requests": [item]}).to_string();
        let read = count_polls(batch::parse(document.into(), 1, dialect)).0.unwrap();
        assert_eq!(read[0].body, sent);
    });
}
