//! The answer to a batch.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, SET_COOKIE};
use indexmap::IndexMap;

use crate::engine::{Cause, Ledger, Media, Outcome, Record, Reply};
use crate::wire::json;
use crate::wire::output::Output;
use crate::wire::report::by_name;

pub fn render(ledger: &Ledger) -> Vec<Bytes> {
    let mut out = Output::default();
    out.put(br#"{"responses":["#);
    for (index, record) in ledger.iter().enumerate() {
        if index > 0 {
            out.put(b",");
        }
        write_response(&mut out, record);
    }
    out.put(b"]}\n");
    out.into_pieces()
}

/// Appends one item's response, on one line.
pub fn write_response(out: &mut Output, record: &Record) {
    out.put(br#"{"id":"#);
    json::write(out, &*record.key);
    out.put(br#","status":"#);

    match &record.outcome {
        Outcome::Replied(reply) => write_reply(out, reply),
        Outcome::Failed(failure) => write_error(out, failure.cause, &failure.message),
        Outcome::Pending => write_error(out, Cause::Internal, "the request has not ended"),
    }
    out.put(b"}");
}

fn write_error(out: &mut Output, cause: Cause, message: &str) {
    let status = match cause {
        Cause::Invalid => StatusCode::BAD_REQUEST,
        Cause::Forbidden => StatusCode::FORBIDDEN,
        Cause::Dependency => StatusCode::FAILED_DEPENDENCY,
        Cause::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        Cause::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };

    json::write(out, &status.as_u16());
    out.put(br#","headers":{"Content-Type":"application/json"}"#);
    out.put(br#","body":{"error":{"code":"#);
    json::write(out, cause.name());
    out.put(br#","message":"#);
    json::write(out, message);
    out.put(b"}}");
}

fn write_reply(out: &mut Output, reply: &Reply) {
    let body = &*reply.body;
    let value = json::value(reply);
    let text = (reply.media != Media::Other).then(|| std::str::from_utf8(body).ok()).flatten();

    // A client decodes the body by its type, so one that belies its type is given a true one.
    let mut headers = by_name(&reply.headers);
    // The embedded body has another length.
    headers.shift_remove(CONTENT_LENGTH.as_str());
    let true_type = match (reply.media, value, text) {
        _ if body.is_empty() => None,
        (Media::Json, Some(_), _) | (Media::Text, _, Some(_)) => None,
        (Media::Json, None, Some(_)) => Some("text/plain; charset=utf-8"),
        (Media::Other, ..) if headers.contains_key(CONTENT_TYPE.as_str()) => None,
        _ => Some("application/octet-stream"),
    };
    if let Some(true_type) = true_type {
        headers.insert(CONTENT_TYPE.as_str(), vec![true_type.into()]);
    }

    json::write(out, &reply.status.as_u16());
    write_headers(out, &headers);

    if !body.is_empty() {
        out.put(br#","body":"#);
        match (value, text) {
            (Some(value), _) => out.embed(value, &reply.body),
            (None, Some(text)) => json::write(out, text),
            (None, None) => json::write(out, &URL_SAFE.encode(body)),
        }
    }
}

fn write_headers(out: &mut Output, headers: &IndexMap<&str, Vec<Cow<str>>>) {
    out.put(br#","headers":{"#);

    for (index, (&name, values)) in headers.iter().enumerate() {
        if index > 0 {
            out.put(b",");
        }

        // OData wants names in lower case, but Graph's JavaScript SDK reads a JSON body only under
        // this spelling. An OData client that misses it assumes JSON, so both are served.
        let is_json = name == CONTENT_TYPE && values[0].starts_with("application/json");
        json::write(out, if is_json { "Content-Type" } else { name });
        out.put(b":");

        match &values[..] {
            // Cookies hold commas, so they cannot be joined as other repeated headers are.
            [_, _, ..] if name == SET_COOKIE => json::write(out, values),
            [first, ..] if name == CONTENT_TYPE => json::write(out, first),
            _ => json::write(out, &values.join(", ")),
        }
    }
    out.put(b"}");
}
