//! An HTTP/2 connection. A future of the worker drives it, so it can outlive any request.

mod connection;
mod driver;
mod liveness;
mod upload;
mod wakeup;
mod wire;

pub use connection::{Connection, MAX_STREAMS, Opened};
pub use driver::{STREAM_WINDOW, drive};
pub use upload::Upload;
