//! When a worker sends its spans, and how long it waits for that as it exits.

use std::cell::Cell;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};

use super::config::MainConf;
use crate::attempt::{self, JobContext};
use crate::job::Worker;
use crate::location::{Location, Overrides, Tasks};
use crate::log::Log;
use crate::nginx::driver;
use crate::nginx::process::{self, Stage};
use crate::nginx::timer::Sleep;
use crate::request::Snapshot;
use crate::runtime;
use crate::telemetry::{Collector, Exporter, Recorder};

/// How long a batch may take to fill.
const DELAY: Duration = Duration::from_secs(1);

/// How long an exiting worker goes on sending after its last fan-out, or after
/// `worker_shutdown_timeout`.
const GRACE: Duration = Duration::from_secs(2);
const LAST_GRACE: Duration = Duration::from_millis(100);

thread_local! {
    /// There is one exporter for each collector.
    static EXPORTERS: Cell<&'static [Exporter<'static>]> = const { Cell::new(&[]) };
}

pub fn exporter(collector: usize) -> &'static Exporter<'static> {
    &EXPORTERS.get()[collector]
}

pub fn start(worker: &'static Worker, conf: &'static MainConf, log: Log) {
    // The generator's own seed is only the time, and ids must differ among workers and machines.
    fastrand::seed(RandomState::new().hash_one(process::identity()));

    let exporters =
        conf.collectors.values().map(|it| Exporter::new(it, conf.metrics(), log.clone()));
    EXPORTERS.set(Vec::from_iter(exporters).leak());
    EXPORTERS.get().iter().for_each(|exporter| driver::spawn(send(exporter, worker, log.clone())));
}

pub fn stop() {
    EXPORTERS.get().iter().for_each(|exporter| exporter.abandon("the worker has stopped"));
}

/// Sends spans forever. A timer keeps an exiting worker alive, so one is set only while spans wait.
async fn send(exporter: &Exporter<'_>, worker: &'static Worker, log: Log) {
    let location = &*Box::leak(location(exporter.collector).into());
    let post = async |request| {
        let job = JobContext::new(location, Snapshot::default(), Recorder::new(log.clone()));
        attempt::fetch(&worker.client, job, request).await
    };
    let last_span_added = async || {
        reached(Stage::Exiting).await;
        exporter.wait_for_traces().await;
    };

    loop {
        exporter.wait_for_batches(1).await;

        let send_all = pin!(async {
            while !exporter.is_empty() {
                let (full, last) = (pin!(exporter.wait_for_batches(2)), pin!(last_span_added()));
                runtime::within(DELAY, select(full, last)).await;
                exporter.post_batch(&post).await;
            }
        });
        let late = pin!(last_span_added().then(|()| Sleep::after(GRACE)));
        let overdue = reached(Stage::Overdue).then(|()| Sleep::after(LAST_GRACE));
        if let Either::Right(_) = select(send_all, select(late, overdue)).await {
            exporter.abandon("the worker is exiting");
        }
    }
}

/// The settings under which a batch is posted.
fn location(collector: &Collector) -> Location {
    let overrides = Overrides {
        timeout: Some(Duration::from_secs(10)),
        max_body: Some(64 * 1024),
        ..Overrides::default()
    };
    let tasks = Tasks::Directives(<_>::default());
    let mut location = Location::new(String::new(), overrides.settle(), tasks);
    location.resolver.clone_from(&collector.resolver);
    location
}

fn reached(stage: Stage) -> impl Future<Output = ()> + Unpin {
    poll_fn(move |_| if process::stage() >= stage { Poll::Ready(()) } else { Poll::Pending })
}
