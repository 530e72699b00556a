//! The compiled configuration of a location that fans out: all that is known before a request comes.

mod call;
mod fanout;
mod fetching;
mod group;
mod persist;
mod settings;

pub use call::{Argument, Call, Setters};
pub use fanout::{BodyVariable, LocalAddress, Location, Tasks};
pub use fetching::{Caching, Fetching, NextPage, Paging, Sharing, Split};
pub use group::{Group, Handling, Kind, RequestPart, SetVariable, TaskList};
pub use persist::{LocationId, Persist};
pub use settings::{IgnoreAbort, Overrides, Script, Settings};
