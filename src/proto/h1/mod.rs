//! HTTP/1, for a client. It reads what `proxy_pass` reads.

mod decode;
mod encode;
mod error;
mod fields;
mod framing;
mod lines;
mod status;
#[cfg(test)]
mod tests;

pub use decode::Decoder;
pub use encode::{encode_head, split_head};
pub use error::Error;
pub(super) use error::{MAX_HEAD, MAX_HEADERS};
