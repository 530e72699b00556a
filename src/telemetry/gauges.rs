//! What one worker has at this moment.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};

/// Kept apart for each worker, so that a killed worker's share can be left out. Each has a cache line.
#[repr(C, align(64))]
pub struct Gauges {
    pub(super) pid: AtomicI32,
    pub in_flight: Gauge,
    pub queued: Gauge,
    pub detached: Gauge,
    pub buffered: Gauge,
    pub spool_pending: Gauge,
}

#[repr(C)]
pub struct Gauge(pub AtomicUsize);

/// Counts as one until it is dropped.
pub struct Entered<'a>(&'a Gauge);

impl Gauges {
    /// With the name and the help of each.
    pub(super) fn all(&self) -> [(&'static str, &'static str, &Gauge); 5] {
        [
            ("fanout_tasks_in_flight", "Attempts running.", &self.in_flight),
            ("fanout_tasks_queued", "Tasks waiting to make an attempt.", &self.queued),
            ("fanout_detached", "Fan-outs that count against fanout_max_detached.", &self.detached),
            (
                "fanout_buffered_bytes",
                "Bytes that count against fanout_max_memory.",
                &self.buffered,
            ),
            ("fanout_spool_pending", "Stored tasks not yet delivered.", &self.spool_pending),
        ]
    }
}

impl Gauge {
    pub fn enter(&self) -> Entered<'_> {
        self.replace(0, 1);
        Entered(self)
    }

    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }

    /// Changes one holder's part of it. Only its own worker writes to a gauge.
    pub fn replace(&self, old: usize, new: usize) {
        self.0.store(self.0.load(Relaxed) + new - old, Relaxed);
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.replace(1, 0);
    }
}
