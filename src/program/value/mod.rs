//! The values that programs work on, and the operations that the language itself has for them.

mod list;
mod number;
pub mod operators;
pub mod order;
pub mod path;
mod signal;
mod source;
mod text;
mod types;
pub mod utf8;
mod write;

pub use list::List;
pub use number::Number;
pub use signal::{Described, Outcome, Signal};
pub use source::Source;
pub use text::Text;
pub use types::{Kind, Object, Shape, Value};
pub use write::{Style, Unwritten, Writer};
