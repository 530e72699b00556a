//! The head of a request.

use http::Method;
use memchr::memchr;

use crate::proto::headers::{self, Header};

const VERSION: &[u8] = b" HTTP/1.1\r\n";

/// `target` must be escaped. `write_headers` appends the header lines, which take about `size` bytes.
#[inline]
pub fn encode_head(
    method: &Method,
    target: &[u8],
    size: usize,
    write_headers: impl FnOnce(&mut Vec<u8>),
) -> Vec<u8> {
    let mut head = Vec::with_capacity(method.as_str().len() + target.len() + size + 14);
    match *method {
        Method::GET => head.extend_from_slice(b"GET "),
        _ => head.extend(method.as_str().bytes().chain(*b" ")),
    }
    head.extend_from_slice(target);
    head.extend_from_slice(VERSION);
    write_headers(&mut head);
    head.extend_from_slice(b"\r\n");
    head
}

/// The target and the headers of a head that `encode_head` has made.
pub fn split_head(head: &[u8]) -> (&[u8], impl Iterator<Item = Header<'_>> + Clone) {
    let after = |byte| memchr(byte, head).expect("a head has a request line") + 1;
    let (start, end) = (after(b' '), after(b'\n'));
    (&head[start..end - VERSION.len()], headers::read(&head[end..]))
}
