//! A request that is ready to be sent, any number of times.

use std::rc::Rc;
use std::{fmt, io};

use http::Method;

use super::affinity::Affinity;
use super::headers::FANOUT_DEPTH;
use super::origin::Origin;
use super::payload::Payload;
use crate::limit::ShareKey;
use crate::proto::{Header, Headers, Protocol, Tls, h1};

/// A request whose parts may still change.
pub struct Draft {
    pub method: Method,
    pub origin: Rc<Origin>,
    /// The path is escaped, and includes the query.
    pub path: Vec<u8>,
    pub headers: Headers,
    pub body: Payload,
}

#[derive(Debug)]
pub struct Request {
    pub method: Method,
    pub origin: Rc<Origin>,
    pub tls: Option<Rc<Tls>>,
    pub protocol: Protocol,
    pub share_key: ShareKey,
    /// The key that chooses the server.
    pub affinity: Option<Affinity>,
    /// Whether it says `Connection: close`.
    pub closes: bool,
    /// Whether it has an `Accept-Encoding`.
    pub accepts_encoding: bool,
    /// The head is kept in the form that HTTP/1 sends.
    head: Vec<u8>,
    pub body: Payload,
}

impl Request {
    /// Adds the headers that only the module writes. `depth` is that of the client's request.
    pub fn new(
        draft: Draft,
        tls: Option<Rc<Tls>>,
        protocol: Protocol,
        affinity: Option<Affinity>,
        depth: usize,
    ) -> Self {
        let Draft { method, origin, path, headers, body } = draft;
        let host = headers.get("host");
        // Servers answer 411 to these methods if there is no `Content-Length`.
        let writes = matches!(method, Method::POST | Method::PUT | Method::PATCH);
        let is_sized = (writes || !body.is_empty()) && protocol != Protocol::Grpc;
        let size = headers.size() + origin.host_header.len() + if is_sized { 56 } else { 25 };
        let head = h1::encode_head(&method, &path, size, |out| {
            host.unwrap_or(Header::trusted("Host", &origin.host_header)).write(out);
            match host {
                None => out.extend_from_slice(headers.text()),
                Some(_) => headers.iter().filter(|it| !it.is("host")).for_each(|it| it.write(out)),
            }
            match depth {
                0 => Header::trusted(FANOUT_DEPTH, "1").write(out),
                _ => Header::trusted(FANOUT_DEPTH, &(depth + 1).to_string()).write(out),
            }
            if is_sized {
                Header::trusted("Content-Length", itoa::Buffer::new().format(body.len()))
                    .write(out);
            }
        });

        Self {
            head,
            share_key: origin.share_key(depth),
            affinity,
            closes: headers.get("connection").is_some() && headers.iter().any(Header::closes),
            accepts_encoding: headers.get("accept-encoding").is_some(),
            method,
            origin,
            tls,
            protocol,
            body,
        }
    }

    /// The escaped URI, and the headers.
    pub fn head(&self) -> (&[u8], impl Iterator<Item = Header<'_>> + Clone) {
        h1::split_head(&self.head)
    }

    /// The head as HTTP/1 sends it, with its blank line.
    pub fn head_text(&self) -> &[u8] {
        &self.head
    }

    /// Whether it asks for a 304 if the page has not changed.
    pub fn is_conditional(&self) -> bool {
        self.head().1.any(|header| header.is_any(&["if-none-match", "if-modified-since"]))
    }

    pub fn label(&self) -> Label {
        Label::new(self.method.clone(), self.origin.clone(), self.head().0)
    }

    /// Returns a copy in which `new` replaces the headers that have these `names`.
    pub fn with_headers<'a>(
        &'a self,
        names: &[&str],
        new: impl Iterator<Item = Header<'a>>,
    ) -> Self {
        let (target, own) = self.head();
        let headers = own.filter(|header| !header.is_any(names)).chain(new);
        Self {
            head: h1::encode_head(&self.method, target, self.head.len() + 64, |out| {
                headers.for_each(|it| it.write(out))
            }),
            method: self.method.clone(),
            origin: self.origin.clone(),
            tls: self.tls.clone(),
            body: self.body.clone(),
            ..*self
        }
    }

    /// Returns the size of the head as HTTP/1 sends it.
    pub fn head_size(&self) -> usize {
        self.head.len()
    }

    /// Returns the number of bytes that HTTP/1 sends.
    pub fn size(&self) -> u64 {
        self.head.len() as u64 + self.body.len()
    }

    /// Returns some bytes from `offset` on, the same each time. A head is joined with its body in
    /// `buffer`, so that both take one system call.
    pub fn bytes_at<'a>(&'a self, offset: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let sent = offset.min(self.head.len() as u64);
        let head = &self.head[sent as usize..];
        if self.body.is_empty() || head.len() >= buffer.len() {
            return Ok(head);
        }

        buffer[..head.len()].copy_from_slice(head);
        let size = self.body.read_at(offset - sent, &mut buffer[head.len()..])?;
        Ok(&buffer[..head.len() + size])
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label().fmt(f)
    }
}

/// What a log may say of a request. It leaves out the query, which can hold a secret.
#[derive(Debug)]
pub struct Label {
    pub method: Method,
    pub origin: Rc<Origin>,
    /// The path is percent-encoded.
    pub path: String,
}

impl Label {
    pub(super) fn new(method: Method, origin: Rc<Origin>, uri: &[u8]) -> Self {
        let path = uri.split(|&byte| byte == b'?').next().unwrap_or_default();
        Self { method, origin, path: String::from_utf8_lossy(path).into() }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.origin, self.path)
    }
}

/// Accepts the same methods that `proxy_next_upstream` considers safe to send twice.
pub fn is_idempotent(method: &Method) -> bool {
    !["POST", "PATCH", "LOCK"].iter().any(|name| name.eq_ignore_ascii_case(method.as_str()))
}

/// Whether a request only reads, so that nothing is lost if it is cancelled.
pub fn is_safe(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS)
}

/// Whether a method tells a cache to drop or renew a page, which the cache knows by its `Host`.
pub fn is_purge(method: &[u8]) -> bool {
    matches!(method, b"BAN" | b"REFRESH") || method.windows(5).any(|part| part == b"PURGE")
}
