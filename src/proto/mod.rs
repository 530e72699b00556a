//! HTTP with no I/O: bytes in, events out.

mod address;
mod event;
pub mod h1;
mod head;
mod headers;
mod media;
mod transport;

pub use address::{Address, UNIX};
#[cfg(any(test, fuzzing))]
pub use event::Fields;
pub use event::{Event, ParsedHead};
pub use head::Head;
pub use headers::{Header, Headers};
pub use media::{Media, essence, is_form};
pub use transport::{Bind, Tls, Transport};
