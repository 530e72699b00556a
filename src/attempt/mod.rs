//! One try of one task: request filters, a peer, the transport, and response filters.

mod bodies;
mod chunk;
mod context;
mod filter;
mod pages;
mod run;
mod shared;
mod state;
mod tokens;
mod transport;
mod values;

pub use chunk::{Chunk, ChunkItem};
pub use context::{JobContext, StoredValues};
pub use run::{fetch, run};
pub use shared::{Fetcher, SharedState, run as run_shared};
pub use state::{Attempt, Obstacle, TaskInput};
pub use transport::{Client, ClientLimits, Keepalive};
pub use values::Subject;
