//! jq's functions that compute one value from others. `natives.rs` has those that take a filter or
//! have many outputs, and `prelude.jq` has those that are written in jq.

mod collection;
mod context;
mod format;
mod from_json;
#[allow(unsafe_code)]
mod math;
pub mod regex;
mod string;
mod table;
#[allow(unsafe_code)]
mod time;

pub use context::{Context, Regexes, new_label};
pub use format::encode_base64;
pub use string::concatenate;
pub use table::{Function, all, find};
