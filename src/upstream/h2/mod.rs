//! An HTTP/2 connection, which a task of the worker drives and the tasks of any job share.

mod connection;
mod driver;
mod exchange;
mod liveness;
mod upload;
mod wire;

pub use connection::{Connection, MAX_STREAMS, Opened};
pub use driver::drive;
pub use exchange::{Ending, exchange};
