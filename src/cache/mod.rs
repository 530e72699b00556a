//! The cache of responses: what identifies one, how long it may be used, and how it is stored.

mod entries;
mod freshness;
mod key;

pub use entries::{Cache, Entry};
pub use freshness::Freshness;
pub use key::{Fingerprint, Key, KeyParts};
