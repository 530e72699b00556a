//! One running fan-out, from the snapshot of a request to the answer in a sink.

mod admin;
mod answer;
mod caching;
mod parts;
mod pass;
mod periodic;
mod progress;
mod relay;
mod relays;
mod reporter;
mod run;
mod shedding;
mod sink;
mod status;
#[cfg(test)]
mod tests;
mod winner;
mod work;
mod worker;

pub use admin::{AdminRequest, administer};
pub use periodic::{LocationHandle, repeat};
pub use run::{resume, run};
pub use sink::{BodyWriter, FANOUT_JOB, Sink};
pub use status::show;
pub use worker::{Worker, while_serving};
