//! The answer to a batch.

use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{Decision, Format, Needs, Sliced};
use super::ndjson;
use super::output::Output;
use super::report::{by_name, estimate, has_same_name, write_name, write_values};
use crate::engine::{Record, Verdict};
use crate::json;
use crate::proto::{Head, Header, Media};
use crate::request::batch::Dialect;
use crate::response::{Cause, Outcome, Response};

const CONTENT_TYPE: &str = "content-type";

pub struct Batch {
    /// Whether each response is a line of `ndjson`.
    pub streams: bool,
    pub bodies: bool,
    pub dialect: Dialect,
}

impl Format for Batch {
    fn needs(&self) -> Needs {
        Needs { body: self.bodies, json: true, whole_head: true, ..Needs::default() }
    }

    /// Each item has a status of its own.
    fn status(&self, _: Verdict) -> StatusCode {
        StatusCode::OK
    }

    fn early_head(&self) -> Option<Head> {
        self.streams.then(ndjson::head)
    }

    fn render_task<'a>(&'a self, task: &'a Record, out: &'a mut Output) -> Sliced<'a> {
        async move {
            out.is_of_lines = true;
            write_response(out, task, self.dialect).await;
            out.put("\n");
        }
        .boxed_local()
    }

    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move {
            if self.streams {
                return ndjson::write_last_line(out, decision);
            }

            let headers = |task: &Record| task.outcome.response().map(|it| it.head.headers.size());
            let headers: usize = decision.results.iter().filter_map(headers).sum();
            out.make_room(estimate(decision.results) + headers);
            out.put(r#"{"responses":["#);
            for (index, task) in decision.results.iter().enumerate() {
                out.put(if index == 0 { "" } else { "," });
                write_response(out, task, self.dialect).await;
            }
            out.put("]}\n");
        }
        .boxed_local()
    }
}

async fn write_response(out: &mut Output, task: &Record, dialect: Dialect) {
    out.text_field(r#"{"id":"#, &*task.key);
    if let Some(group) = &task.alias {
        out.field(r#","atomicityGroup":"#, &**group);
    }
    match &task.outcome {
        Outcome::Responded(response) => write_response_fields(out, response, dialect).await,
        Outcome::Failed(failure) => write_error(out, failure.cause, failure.message()),
        Outcome::Pending => write_error(out, Cause::Internal, "the request has not ended"),
    }
    out.put("}");
    out.pace(0).await;
}

fn write_error(out: &mut Output, cause: Cause, message: &str) {
    let status = match cause {
        Cause::Invalid => StatusCode::BAD_REQUEST,
        Cause::Forbidden => StatusCode::FORBIDDEN,
        Cause::Dependency => StatusCode::FAILED_DEPENDENCY,
        Cause::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        Cause::Unavailable | Cause::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        Cause::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };

    out.field(r#","status":"#, status.as_u16());
    out.put(r#","headers":{"Content-Type":"application/json"}"#);
    out.field(r#","body":{"error":{"code":"#, cause.name());
    out.field(r#","message":"#, message);
    out.put("}}");
}

async fn write_response_fields(out: &mut Output, response: &Response, dialect: Dialect) {
    let body = &*response.body;
    let value = response.json().await;
    let may_be_text = response.media != Media::Other && value.is_none();
    let text = (may_be_text && json::check_utf8(body).await.is_ok()).then_some(body);

    // The embedded body has another length.
    let mut headers = by_name(response.head.headers.iter().filter(|it| !it.is("content-length")));

    // A client decodes the body by its type, so a body whose type is false gets a true one.
    let stated = || headers.iter().position(|header| header.is(CONTENT_TYPE));
    let true_type = match (response.media, value, text) {
        _ if body.is_empty() => None,
        (Media::Json, Some(_), _) | (Media::Text, _, Some(_)) => None,
        (Media::Text, ..) if dialect == Dialect::Graph => None,
        (Media::Json, None, Some(_)) => Some("text/plain; charset=utf-8"),
        (Media::Other, ..) if stated().is_some() => None,
        _ => Some("application/octet-stream"),
    };
    if let Some(true_type) = true_type {
        headers.insert(stated().unwrap_or(headers.len()), Header::trusted(CONTENT_TYPE, true_type));
    }

    out.field(r#","status":"#, response.head.status.as_u16());
    write_headers(out, &headers, dialect);

    if !body.is_empty() {
        out.put(r#","body":"#);
        match (value, text) {
            (Some(value), _) => out.embed(value, &response.body).await,
            _ if dialect == Dialect::Graph => out.base64(&STANDARD, body).await,
            (None, Some(text)) => out.string(text).await,
            (None, None) => out.base64(&URL_SAFE, body).await,
        }
    }
}

fn write_headers(out: &mut Output, headers: &[Header], dialect: Dialect) {
    out.put(r#","headers":{"#);

    for (index, lines) in headers.chunk_by(has_same_name).enumerate() {
        // OData wants names in lower case, but Graph's JavaScript SDK reads a JSON body only under
        // this spelling. An OData client that misses it assumes JSON, so both are served.
        let (first, is_type) = (lines[0], lines[0].is(CONTENT_TYPE));
        if is_type && first.value().starts_with(b"application/json") {
            out.put(&r#","Content-Type":"#[usize::from(index == 0)..]);
        } else {
            write_name(out, index, first);
        }

        if is_type || lines.len() == 1 {
            out.text_field("", first.value());
        } else if first.is("set-cookie") && dialect == Dialect::Mixed {
            // Cookies hold commas, so they are joined only for clients that read nothing but strings.
            write_values(out, lines);
        } else {
            out.text_field("", Vec::from_iter(lines.iter().map(|it| it.value())).join(&b", "[..]));
        }
    }
    out.put("}");
}
