//! The bytes that reach a server: no value adds a request or a header to them.

use std::io::Write;
use std::rc::Rc;

use bytes::Bytes;
use serde_json::json;

use super::{Values, lookup, template};
use crate::fixtures::{count_polls, for_seeds, head_lines, headers, pick, sent_bytes};
use crate::request::batch::{self, Bounds, Dialect, Gateway};
use crate::request::*;
use crate::response::{Cause, Failure};

fn forward(target: &str) -> Pattern {
    Pattern {
        target: Destination::Written(Target::parse(target, lookup).unwrap()),
        method: None,
        body: None,
        hash: None,
        forward: true,
        envelope: Envelope::default(),
        adjustments: Adjustments::default(),
    }
}

#[test]
fn no_variable_adds_a_request_or_a_header() {
    let mut sent = 0;

    for_seeds(6000, |rng| {
        let headers = [("X-Own", pick(rng, &["1", "1$a", "1$item"])), ("Content-Type", "a/b")];
        let headers = headers.map(|(name, value)| (name.into(), template(value)));
        let pattern = Pattern {
            method: pick(rng, &[None, Some("POST"), Some("PUT$b")]).map(template),
            body: pick(rng, &[None, Some("$a$b$item")]).map(template),
            forward: rng.bool(),
            envelope: Envelope { headers: headers.into(), ..Envelope::default() },
            ..forward(pick(rng, &["http://h", "http://h$a", "http://h/$a?$b", "http://h/$item"]))
        };

        let values = Values::random(rng);
        let [uri, body, _] = Values::random(rng).0.map(|it| it.bytes.to_vec());
        let snapshot = Snapshot { uri, body: Bytes::from(body).into(), ..Snapshot::default() };

        let request = match pattern.prepare(&values.scope(), &snapshot, &SharedBody::default()) {
            Ok(request) => request,
            Err(error) => return assert_eq!(Failure::from(error).cause, Cause::Invalid),
        };
        sent += 1;

        let mut lines = head_lines(&request);
        assert!(lines.remove(1).starts_with("X-Own: 1"));
        assert_eq!(lines, ["Host: h", "Content-Type: a/b", "Fanout-Depth: 1"]);
    });
    assert!(sent > 1500);
}

#[test]
fn no_batch_item_speaks_for_the_gateway() {
    let names = "host content-length transfer-encoding connection upgrade te expect fanout-depth \
                 forwarded x-forwarded-for x-forwarded-proto x-real-ip authorization x-tenant";
    let names = Vec::from_iter(names.split(' '));
    let base = Prefix::parse("http://h/v1").unwrap();
    let tenant = ("X-Tenant".into(), template("true"));
    let gateway = Gateway {
        bounds: Bounds { base, allowed: Vec::new(), dialect: Dialect::Mixed },
        envelope: Envelope { headers: vec![tenant], ..Envelope::default() },
    };
    let snapshot = Snapshot {
        headers: headers([("Authorization", "true"), ("X-Outer", "1")]),
        remote_address: "127.0.0.7".into(),
        ..Snapshot::default()
    };
    let mut sent = 0;

    for_seeds(2000, |rng| {
        let header = |_| {
            let name = pick(rng, &names).replace('-', pick(rng, &["-", "_"]));
            let case = |c: char| if rng.bool() { c.to_ascii_uppercase() } else { c };
            let name: String = name.chars().map(case).collect();
            (name, pick(rng, &["0", "chunked", "authorization, x-real-ip, x-tenant"]))
        };
        let headers: serde_json::Value = (0..4).map(header).collect();
        let [url, body, _] =
            Values::random(rng).0.map(|it| String::from_utf8(it.bytes.into()).ok());
        let item =
            json!({"id": "a", "method": "put", "url": url, "headers": headers, "body": body});

        let posted = json!({"requests": [item]}).to_string();
        let (parsed, _) = count_polls(batch::parse(posted.clone().into(), 1, Dialect::Mixed));
        let Ok(items) = parsed else { return };
        let Ok(request) = gateway.prepare(&items[0], &snapshot, &<_>::default()) else { return };
        sent += 1;

        let mut lines = head_lines(&request);
        lines.retain(|line| line != "Content-Type: application/json");
        let expected = "Host: h\nAuthorization: true\nX-Forwarded-For: 127.0.0.7\n\
                        X-Real-IP: 127.0.0.7\nX-Tenant: true\nFanout-Depth: 1";
        assert_eq!(lines, Vec::from_iter(expected.lines()), "{posted}");
    });
    assert!(sent > 1000);
}

#[test]
fn a_body_in_parts_is_sent_whole_through_any_buffer() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"..from a file..").unwrap();
    let parts =
        [Part::Memory("<".into()), Part::File(file.into(), 2..13), Part::Memory(">".into())];
    let snapshot = Snapshot { body: parts.into_iter().collect(), depth: 1, ..Snapshot::default() };

    let request =
        forward("http://h/").prepare(&Scope::default(), &snapshot, &SharedBody::default());
    let expected =
        "GET / HTTP/1.1\r\nHost: h\r\nFanout-Depth: 2\r\nContent-Length: 13\r\n\r\n<from a file>";
    for size in 1..100 {
        assert_eq!(sent_bytes(request.as_ref().unwrap(), size), expected.as_bytes());
    }
}
