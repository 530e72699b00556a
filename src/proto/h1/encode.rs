//! The head of a request.

use http::Method;
use memchr::memchr;

use crate::proto::headers::{self, Header};

const VERSION: &[u8] = b" HTTP/1.1\r\n";

/// `target` must be escaped. `size` is a guess at the bytes that the headers take.
pub fn encode_head<'a>(
    method: &Method,
    target: &[u8],
    headers: impl Iterator<Item = Header<'a>>,
    size: usize,
) -> Vec<u8> {
    let line = [method.as_str().as_bytes(), b" ", target, VERSION];
    let mut head = Vec::with_capacity(line.map(<[u8]>::len).iter().sum::<usize>() + size + 2);

    line.iter().for_each(|part| head.extend_from_slice(part));
    headers.for_each(|header| header.write(&mut head));
    head.extend_from_slice(b"\r\n");
    head
}

/// The target and the headers of a head that `encode_head` has made.
pub fn split_head(head: &[u8]) -> (&[u8], impl Iterator<Item = Header<'_>> + Clone) {
    let after = |byte| memchr(byte, head).expect("a head has a request line") + 1;
    let (start, end) = (after(b' '), after(b'\n'));
    (&head[start..end - VERSION.len()], headers::read(&head[end..]))
}
