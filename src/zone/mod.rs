//! What all workers share, and reloads keep: the state of servers, the counts of `fanout_rate`, and the
//! records of the cache.
//!
//! It consists of atomic integers that start as zeros, and has no lock. So a worker may be killed
//! between any two instructions.

mod marks;
mod places;
mod rates;
mod servers;
mod store;

pub use marks::Marks;
pub use rates::{Rate, RateCount, RateTable};
pub use servers::{Count, ServerEntry, ServerTable, WorkerRow};
pub use store::{Found, RecordKey, Store};

#[repr(C)]
pub struct Tables {
    pub rates: RateTable,
    pub servers: ServerTable,
}
