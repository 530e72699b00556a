//! One running fan-out: a snapshot in, a sink out. It needs no request.

mod answer;
mod batch;
mod bind;
mod location;
mod refusal;
mod run;
mod session;
mod settings;
mod sink;
mod streaming;
mod tasks;
#[cfg(test)]
mod tests;
mod transfer;
mod worker;

pub use bind::LocalAddress;
pub use location::{Group, Kind, Location, Source};
pub use refusal::Refusal;
pub use run::run;
pub use settings::{IgnoreAbort, Overrides, Settings};
pub use sink::{BodyWriter, Sink};
pub use worker::{Runtime, Shutdown, Worker};
