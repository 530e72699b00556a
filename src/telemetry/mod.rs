//! What operators learn of fan-outs: the logs, the metrics, the spans and the `$fanout_*` variables.

mod counters;
mod exporter;
mod gauges;
mod line;
mod metrics;
mod recorder;
mod span;
mod summary;
mod task_log;
#[cfg(test)]
mod tests;
mod text;
mod timeline;
mod trace_context;
mod watch;

pub use counters::LocationCounters;
pub use exporter::{Collector, Exporter};
pub use gauges::{Entered, Gauges};
pub use metrics::Metrics;
pub use recorder::{Failed, Recorder};
pub use span::Trace;
pub use summary::Summary;
pub use task_log::{LogFile, TaskLog};
pub use timeline::{AttemptLog, Stopwatch, Timeline};
pub use trace_context::TraceContext;
pub use watch::Watch;
