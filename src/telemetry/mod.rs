//! What fan-outs report to operators: logs, metrics, spans and the `$fanout_*` variables.

mod counters;
mod exporter;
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

pub use counters::{Entered, Gauges, LocationCounters};
pub use exporter::{Collector, Exporter};
pub use metrics::Metrics;
pub use recorder::{Failed, Recorder, Watch};
pub use span::Trace;
pub use summary::Summary;
pub use task_log::{LogFile, TaskLog};
pub use timeline::{AttemptLog, Stopwatch, Timeline};
pub use trace_context::TraceContext;
