//! Counts the memory that bodies and answers take, and keeps it within `fanout_max_memory`.

mod buffer;
mod charge;
mod release;

pub use buffer::{Buffer, adopt, drop_free_list, hold, spare_vec};
pub use charge::{Charge, Freeing, Full, grown, has_room, has_shrunk, most, set_gauge, set_limit};
pub use release::release;
