//! The bytes in and out. Buffers are reused, because the fleet must outrun what it measures.

use std::io::{self, Write};

/// What fills a body: varied enough that checking it costs what checking real JSON does.
const ITEM: &[u8] = br#"{"sku":"A-1001","name":"desk lamp","price":19.95,"stock":true}"#;

pub struct Request<'a> {
    pub target: &'a str,
    /// Bytes of input that it takes up, body included.
    pub length: usize,
    /// Whether the connection closes after it.
    pub last: bool,
    head_only: bool,
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    /// Returns `None` until the whole request is there. A body needs a `Content-Length`.
    pub fn parse(input: &'a [u8]) -> io::Result<Option<Self>> {
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; 64];
        let mut head = httparse::Request::new(&mut []);
        let parsed = head.parse_with_uninit_headers(input, &mut headers);
        let httparse::Status::Complete(head_length) = parsed.map_err(io::Error::other)? else {
            return Ok(None);
        };

        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| String::from_utf8_lossy(header.value))
        };
        let body_length = header("content-length").map_or(Ok(0), |value| value.parse());
        let body = input[head_length..].get(..body_length.map_err(io::Error::other)?);
        let close = header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));

        Ok(body.map(|body| Self {
            target: head.path.unwrap_or_default(),
            length: head_length + body.len(),
            last: close || head.version == Some(0),
            head_only: head.method == Some("HEAD"),
            body,
        }))
    }
}

/// Writes `{"port":…,"target":…}`, with the checksum of any body `sent`, filled to `size` bytes.
pub fn body(
    out: &mut Vec<u8>,
    target: &str,
    sent: &[u8],
    port: u16,
    size: usize,
) -> io::Result<()> {
    out.clear();
    write!(out, r#"{{"port":{port},"target":"#)?;
    serde_json::to_writer(&mut *out, target)?;
    if !sent.is_empty() {
        write!(out, r#","crc32":{}"#, crc32fast::hash(sent))?;
    }

    let (open, close) = (br#","items":["#, br#"0],"pad":""#);
    let frame = out.len() + open.len() + close.len() + br#""}"#.len();
    if let Some(room) = size.checked_sub(frame) {
        out.extend_from_slice(open);
        for _ in 0..room / (ITEM.len() + 1) {
            out.extend_from_slice(ITEM);
            out.push(b',');
        }
        out.extend_from_slice(close);
        out.resize(size - 2, b'.');
        out.push(b'"');
    }
    out.push(b'}');
    Ok(())
}

pub fn response(out: &mut Vec<u8>, request: &Request, body: &[u8]) -> io::Result<()> {
    out.clear();
    out.extend_from_slice(b"HTTP/1.1 200 OK\r\nServer: fleet\r\n");
    if request.last {
        out.extend_from_slice(b"Connection: close\r\n");
    }
    write!(out, "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n", body.len())?;
    if !request.head_only {
        out.extend_from_slice(body);
    }
    Ok(())
}
