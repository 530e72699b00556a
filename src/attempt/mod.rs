//! One try of one task: request filters, a peer, the transport, and response filters.

mod bodies;
mod context;
mod filter;
mod run;
mod state;
mod transport;
mod values;

pub use context::{JobContext, StoredValues};
pub use run::{fetch, run};
pub use state::{Attempt, Obstacle, TaskInput};
pub use transport::{Client, ClientLimits, Keepalive};
pub use values::Subject;
