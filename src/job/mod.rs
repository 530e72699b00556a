//! One running fan-out: a snapshot in, a sink out. It needs no request.

mod answer;
mod batch;
mod bind;
mod bodies;
mod call;
mod examiner;
mod location;
mod pass;
mod refusal;
mod relay;
mod relays;
mod reporter;
mod run;
mod session;
mod settings;
mod sink;
mod streaming;
mod surroundings;
mod tasks;
#[cfg(test)]
mod tests;
mod transfer;
mod values;
mod winner;
mod worker;
mod workload;

pub use bind::LocalAddress;
pub use call::{Argument, Call, Setters};
pub use location::{Group, Kind, Location, SetVariable, Source, TaskList};
pub use refusal::Refusal;
pub use run::run;
pub use settings::{IgnoreAbort, Overrides, Script, Settings};
pub use sink::{BodyWriter, Sink};
pub use worker::{Runtime, Shutdown, Worker};
