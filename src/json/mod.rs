//! JSON that passes through without being taken apart, so numbers and key order stay as they are.

mod grammar;
mod index;
#[allow(unsafe_code)]
mod mask;
mod pointer;
mod text;
mod walk;

pub use index::{Index, MAX_DEPTH, Token};
pub use pointer::{Element, Picked, Picks, Pointer};
pub use text::{
    Minifier, decode_steps, decode_string, is_surrogate_pair, is_valid, name, unescape,
    without_bom, write, write_escaped, write_escaped_utf8, write_milliseconds, write_string,
};
#[cfg(any(test, fuzzing))]
pub use walk::assert_portable;
pub use walk::{
    Invalid, SMALL, Visitor, check_small, check_utf8, text_chunks, walk, walk_for_depth,
};
