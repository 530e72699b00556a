//! Which of a client's headers pass on to a task.

use http::Method;

use crate::proto::{Header, Headers};

pub const FANOUT_DEPTH: &str = "Fanout-Depth";

/// Headers that only the module writes.
pub const RESERVED: &[&str] = &["content-length", "transfer-encoding", FANOUT_DEPTH];

/// Whether a header of the client's request never applies to a task.
fn is_client_only(header: Header) -> bool {
    header.is_any(RESERVED) || header.is_any(&["host", "expect", "accept-encoding"])
}

/// Returns the headers that `forward` repeats. `verbatim` also keeps ranges and conditions.
pub fn forwarded(headers: &[Header], method: &Method, verbatim: bool) -> Headers {
    Headers::end_to_end(headers.iter().copied())
        .filter(|&header| !is_client_only(header) && (verbatim || !is_about_answer(header, method)))
        .collect()
}

/// Ranges and a read's conditions are about the answer that the client gets. So they go only to a
/// task whose response can be that answer as it is.
pub(super) fn is_about_answer(header: Header, method: &Method) -> bool {
    let conditions = ["if-match", "if-none-match", "if-modified-since", "if-unmodified-since"];
    let reads = matches!(*method, Method::GET | Method::HEAD);
    header.is_any(&["range", "if-range"]) || reads && header.is_any(&conditions)
}

/// Whether a header of a request says something of its body, and so is not true of another body.
pub(super) fn is_about_body(header: Header) -> bool {
    let begins = |prefix: &&str| {
        header.name().get(..prefix.len()).is_some_and(|it| it.eq_ignore_ascii_case(prefix.as_ref()))
    };
    ["content-", "x-amz-content-", "x-amz-checksum-"].iter().any(begins)
        || header.is_any(&["digest", "repr-digest", "x-goog-hash", "grpc-encoding"])
}

pub fn is_credential(header: Header) -> bool {
    header.is_any(&["authorization", "cookie"])
}

/// The headers of a batch item, less any that would speak for the gateway or stand in for one that
/// `is_taken`. That is asked of the name in lower case, with "-" for "_": CGI reads both alike.
pub fn batched(own: &Headers, is_taken: impl Fn(&str) -> bool) -> Headers {
    let proxies = ["forwarded", "x-real-ip", "x-original-url", "x-rewrite-url"];
    let passes = |header: &Header| {
        let name = header.lower_case_name().replace('_', "-");
        let speaks_for_gateway = name.starts_with("x-forwarded-") || proxies.contains(&&*name);
        let is_dropped = Header::new(name.as_bytes(), b"").is_ok_and(is_client_only);
        !(speaks_for_gateway || is_dropped || is_taken(&name))
    };
    Headers::end_to_end(own.iter()).filter(passes).collect()
}
