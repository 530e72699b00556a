//! The JSON API of `fanout_admin`.

use http::StatusCode;
use serde::Serialize;

use super::sink::Sink;
use super::worker::Worker;
use crate::cache::Cache;
use crate::memory::Buffer;
use crate::source::Refusal;
use crate::upstream::ServerStatus;
use crate::{format, json};

/// What the API needs to know of a request.
pub struct AdminRequest {
    /// The decoded path, from the end of the location's prefix.
    pub path: Vec<u8>,
    /// Whether the method is neither GET nor HEAD, and whether it is DELETE.
    pub writes: bool,
    pub deletes: bool,
    /// Whether the location has `write=on`.
    pub may_write: bool,
    /// A browser sends `Origin` with each write that a page makes, so that no page can make one here.
    pub has_origin: bool,
}

#[derive(Serialize)]
struct Servers {
    servers: Vec<ServerStatus>,
}

pub fn administer(
    worker: &Worker,
    request: &AdminRequest,
    sink: &impl Sink,
) -> Result<(), Refusal> {
    let path = request.path.strip_prefix(b"/").unwrap_or(&request.path);
    let mut text = Vec::new();
    match (request.writes, path) {
        (true, _) if request.has_origin => return Err(Refusal::FromBrowser),
        (true, _) if !request.may_write => return Err(Refusal::NoGet),
        (true, b"servers") => return Err(Refusal::NoGet),
        (false, b"servers") => {
            json::write(&mut text, &Servers { servers: worker.client.hosts.upstreams.statuses() })
        }
        (_, b"cache") if !request.deletes => return Err(Refusal::NoDelete),
        (_, b"cache") => {
            worker.shared.cache.iter().for_each(Cache::clear);
            text.extend_from_slice(br#"{"emptied":true}"#);
        }
        _ => return Err(Refusal::NoPath),
    }

    text.push(b'\n');
    let body = Buffer::try_from(text)?.freeze();
    sink.send(&format::head(StatusCode::OK, format::JSON, true), vec![body]);
    Ok(())
}
