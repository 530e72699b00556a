//! JSON that passes through without being taken apart, so numbers and key order stay as they are.

mod check;
mod pointer;
mod text;
mod tokens;

pub use check::is_valid;
pub use pointer::{Picked, Pointer};
pub use text::{parse, trim, without_bom, write, write_escaped};
pub use tokens::Tokens;
