//! Turns a directive or a batch item into the bytes that are sent.

mod affinity;
pub mod batch;
mod body;
mod destination;
mod envelope;
mod error;
mod escape;
pub mod headers;
pub mod idempotency;
mod json_body;
pub mod list;
mod origin;
mod page;
mod pattern;
mod payload;
mod prefix;
mod prepared;
mod snapshot;
mod target;
mod template;
#[cfg(test)]
mod tests;
mod value;

pub use affinity::{Affinity, HashKind, UpstreamKey};
pub use body::SharedBody;
pub use destination::Destination;
pub use envelope::{Envelope, TlsTemplate};
pub use error::{Error, quote};
pub use origin::{Host, Origin, Scheme};
pub use page::Page;
pub use pattern::{Adjustments, Pattern};
pub use payload::{Part, Payload};
pub use prefix::{Prefix, PrefixError};
pub use prepared::{Draft, Label, Request, is_idempotent, is_purge, is_safe};
pub use snapshot::Snapshot;
pub use target::{Target, without_query};
pub use template::{Piece, Scope, Set, Slot, Template};
#[cfg(any(test, fuzzing))]
pub use value::Value;
pub use value::{Spelling, UriParts, Variable, arguments_json};
