//! What operators learn of fan-outs: the log, the metrics and the `$fanout_*` variables.

mod metrics;
mod recorder;
mod summary;

pub use metrics::{Counters, Gauge, Metrics};
pub use recorder::{Attempt, Recorder};
pub use summary::Summary;
