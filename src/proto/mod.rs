//! HTTP with no I/O: bytes in, events out.

mod address;
mod coding;
mod event;
pub mod grpc;
pub mod h1;
pub mod h2;
mod head;
mod headers;
mod media;
mod peer;
mod statuses;
mod transport;

pub use address::{Address, UNIX};
pub use coding::Coding;
pub use event::{FieldList, Fields, ParsedHead, ResponseEvent};
pub use head::Head;
pub use headers::{Header, Headers};
pub use media::{Media, essence, is_form};
pub use peer::{PeerConfig, PeerState};
pub use statuses::Statuses;
pub use transport::{Bind, Protocol, Tls, Transport};
