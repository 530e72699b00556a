//! HTTP with no I/O: bytes in, events out.

pub mod cache_control;
mod content;
pub mod grpc;
pub mod h1;
pub mod h2;
mod headers;
mod peer;
mod response;

pub use content::{Coding, Media, essence, is_form};
pub use headers::{Header, Headers};
pub use peer::{Address, Bind, PeerConfig, PeerState, Protocol, Tls, Transport, UNIX};
pub use response::{FieldList, Fields, Head, ParsedHead, ResponseEvent, Statuses};
