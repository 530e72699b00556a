//! Counts the memory that bodies and answers take, and keeps it within `fanout_max_memory`.

#[allow(unsafe_code)]
pub mod allocator;
mod buffer;
mod charge;
#[cfg(test)]
mod fixtures;
mod release;
#[allow(unsafe_code)]
mod slabs;
pub mod spare;

pub use buffer::{Buffer, adopt, hold, resize, spare_vec};
pub use charge::{Charge, Full, grown, has_room, has_shrunk, most, set_gauge, set_limit};
pub use release::release;
