//! The bytes that reach a server: no value adds a request or a header to them.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::{HeaderName, HeaderValue};
use hyper::rt::{Read, ReadBufCursor, Write};
use serde_json::json;

use super::*;
use crate::engine::tests::{FakeClock, block_on};
use crate::wire::batch::{self, Bounds, Prefix};
use crate::wire::fixtures::{for_seeds, pick};
use crate::wire::target::Target;
use crate::wire::template::{Scope, Template};
use crate::wire::tests::{Values, lookup};

/// A server that keeps what it is sent, and answers once.
#[derive(Clone, Default)]
struct Server {
    received: Rc<RefCell<Vec<u8>>>,
    answered: bool,
}

impl Network for Server {
    type Clock = FakeClock;
    type Stream = Self;

    async fn connect(&self, _: &Endpoint) -> Result<Self, Failure> {
        Ok(self.clone())
    }

    fn capacity(&self) -> Capacity {
        Capacity { free: 100, total: 100 }
    }

    fn count_connection(&self, _: bool) {}
}

impl Stream for Server {
    fn poll_readable(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }
}

impl Read for Server {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        mut out: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.answered, true) {
            out.put_slice(b"HTTP/1.1 204 No Content\r\n\r\n");
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Server {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.received.borrow_mut().extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

/// The header lines that `call` puts on the wire, once they are seen to belong to exactly one
/// well-formed request. `Content-Length` is checked and left out.
fn header_lines(call: &Call) -> Vec<String> {
    let server = Server::default();
    let client = Client::new(server.clone(), Keepalive { connections: 0, timeout: Duration::ZERO });
    let options = Options {
        depth: &HeaderValue::from_static("1"),
        allowance: &Default::default(),
        connect_timeout: Duration::from_secs(1),
        reading: Reading { max_body: 0, budget: None, headers: Keep::EndToEnd, gunzip: false },
    };
    let address = Address::Inet(([127, 0, 0, 1], 80).into());
    block_on(client.send(call, &mut [&address].into_iter(), &options)).unwrap();

    let received = server.received.take();
    let end = received.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&received[..end]);
    let mut lines: Vec<String> = head.split("\r\n").map(String::from).collect();
    assert!(!lines.concat().contains(['\r', '\n', '\0']), "{head:?}");

    let request_line = lines.remove(0);
    let words: Vec<_> = request_line.split([' ', '\t']).collect();
    assert!(matches!(words[..], [_, target, "HTTP/1.1"] if target.starts_with('/')), "{head:?}");

    let length = lines.iter().position(|line| line.starts_with("Content-Length: "));
    let length = length.map_or(0, |at| lines.remove(at)[16..].parse().unwrap());
    assert_eq!(received.len(), end + 4 + length, "{head:?}");
    lines
}

fn template(source: &str) -> Template {
    Template::parse(source, lookup).unwrap()
}

#[test]
fn no_variable_adds_a_request_or_a_header() {
    let mut sent = 0;

    for_seeds(6000, |rng| {
        let target = pick(rng, &["http://h", "http://h$a", "http://h/$a?$b", "http://h/$item"]);
        let headers = [("x-own", pick(rng, &["1", "1$a", "1$item"])), ("content-type", "a/b")];
        let headers = headers.map(|(name, value)| (HeaderName::from_static(name), template(value)));
        let blueprint = Blueprint {
            target: Target::parse(target, lookup).unwrap(),
            method: pick(rng, &[None, Some("POST"), Some("PUT$b")]).map(template),
            body: pick(rng, &[None, Some("$a$b$item")]).map(template),
            forward: rng.bool(),
            envelope: Envelope { headers: headers.into(), tls: None },
        };

        let values = Values::random(rng);
        let [uri, body, _] = Values::random(rng).0;
        let inbound = Inbound { uri, body: bytes::Bytes::from(body).into(), ..Inbound::default() };

        let call = match blueprint.build(&values.scope(), &inbound) {
            Ok(call) => call,
            Err(failure) => return assert_eq!(failure.cause, Cause::Invalid),
        };
        sent += 1;

        let mut lines = header_lines(&call);
        assert!(lines.remove(1).starts_with("X-Own: 1"));
        assert_eq!(lines, ["Host: h", "Content-Type: a/b", "Fanout-Depth: 1"]);
    });
    assert!(sent > 1500);
}

#[test]
fn no_batch_item_speaks_for_the_gateway() {
    let names: Vec<_> = "host content-length transfer-encoding connection upgrade te expect \
                         fanout-depth forwarded x-forwarded-for x-forwarded-proto x-real-ip \
                         authorization x-tenant"
        .split(' ')
        .collect();
    let bounds = Bounds { base: Prefix::parse("http://h/v1").unwrap(), allowed: Vec::new() };
    let tenant = (HeaderName::from_static("x-tenant"), template("true"));
    let envelope = Envelope { headers: vec![tenant], tls: None };
    let credentials = [(http::header::AUTHORIZATION, HeaderValue::from_static("true"))];
    let caller = HeaderValue::from_static("127.0.0.7");
    let mut sent = 0;

    for_seeds(2000, |rng| {
        let header = |_| {
            let name = pick(rng, &names).replace('-', pick(rng, &["-", "_"]));
            let case = |c: char| if rng.bool() { c.to_ascii_uppercase() } else { c };
            let name: String = name.chars().map(case).collect();
            (name, pick(rng, &["0", "chunked", "authorization, x-real-ip, x-tenant"]))
        };
        let headers: serde_json::Value = (0..4).map(header).collect();
        let [url, body, _] = Values::random(rng).0.map(|text| String::from_utf8(text).ok());
        let item =
            json!({"id": "a", "method": "put", "url": url, "headers": headers, "body": body});

        let posted = json!({"requests": [item]}).to_string();
        let Ok(mut items) = batch::parse(posted.as_bytes(), 1) else { return };
        let batch::Item { method, url, headers, body, .. } = items.remove(0);
        let Ok(batch::Placed { origin, path, .. }) = bounds.place(&url) else { return };
        sent += 1;

        let mut headers = headers::batched(&headers, &credentials, &caller, |n| envelope.names(n));
        envelope.apply(&mut headers, &Scope::default()).unwrap();
        let call = Call::new(method, origin, path, headers, body.into());

        let mut lines = header_lines(&envelope.seal(call, &Scope::default()).unwrap());
        lines.retain(|line| line != "Content-Type: application/json");
        let expected = [
            "Host: h",
            "Authorization: true",
            "X-Forwarded-For: 127.0.0.7",
            "X-Real-Ip: 127.0.0.7",
            "X-Tenant: true",
            "Fanout-Depth: 1",
        ];
        assert_eq!(lines, expected, "{posted}");
    });
    assert!(sent > 1000);
}
