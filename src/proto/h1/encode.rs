//! The head of a request.

use http::Method;

use crate::proto::headers::Header;

/// `target` must be escaped. `size` is a guess at the bytes that the headers take.
pub fn encode_head<'a>(
    method: &Method,
    target: &[u8],
    headers: impl Iterator<Item = Header<'a>>,
    size: usize,
) -> Vec<u8> {
    let line = [method.as_str().as_bytes(), b" ", target, b" HTTP/1.1\r\n"];
    let mut head = Vec::with_capacity(line.map(<[u8]>::len).iter().sum::<usize>() + size + 2);

    line.iter().for_each(|part| head.extend_from_slice(part));
    headers.for_each(|header| header.write(&mut head));
    head.extend_from_slice(b"\r\n");
    head
}
