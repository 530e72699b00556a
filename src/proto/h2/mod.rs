//! HTTP/2, for a client. hyper speaks it; this is what goes in, and the events that come out.

mod decode;
mod encode;
mod error;

pub use decode::{MAX_HEADER_LIST, decode_frame, decode_head};
pub use encode::Encoder;
pub use error::Error;
