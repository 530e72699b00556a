//! What the fan-outs of one worker process share.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::config::MainConf;
use super::network::Nginx;
use crate::client::{Client, Keepalive};
use crate::engine::Spares;
use crate::nginx::process::{self, Stage};
use crate::nginx::{driver, log};
use crate::wire::metrics::Gauge;

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DETACHED: usize = 1024;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Worker {
    pub conf: &'static MainConf,
    pub client: Client<Nginx>,
    pub spares: Spares,
    pub gauge: Option<&'static Gauge>,
    detached: Semaphore,
    last_warning: Cell<Option<Instant>>,
}

thread_local! {
    static WORKER: Cell<Option<&'static Worker>> = const { Cell::new(None) };
}

pub fn start(conf: &'static MainConf) -> bool {
    log::log_panics();

    let half = process::connections().1 / 2;
    let (connections, timeout) = conf.keepalive.unwrap_or((half, None));
    let keepalive = Keepalive { connections, timeout: timeout.unwrap_or(IDLE_TIMEOUT) };
    let (slot, pid) = process::identity();

    let worker: &Worker = Box::leak(Box::new(Worker {
        conf,
        client: Client::new(Nginx(conf), keepalive),
        spares: Spares::new(conf.max_runners.unwrap_or(half)),
        gauge: conf.board().map(|board| board.enrol(slot, pid)),
        detached: Semaphore::new(
            conf.max_detached.unwrap_or(MAX_DETACHED).min(Semaphore::MAX_PERMITS),
        ),
        last_warning: Cell::new(None),
    }));
    WORKER.set(Some(worker));

    driver::spawn(async {
        let mut tend = pin!(worker.client.tend());
        let serving = || process::stage() == Stage::Serving;
        poll_fn(|cx| if serving() { tend.as_mut().poll(cx) } else { Poll::Ready(()) }).await;
        worker.client.stop_pooling();
    });
    process::watch()
}

pub fn stop() {
    process::finish();
    WORKER.get().inspect(|worker| worker.client.stop_pooling());
}

impl Worker {
    pub fn current() -> &'static Self {
        WORKER.get().expect("a process that serves requests has started the module")
    }

    /// The right of one fan-out to outlive its request.
    pub fn detach(&self) -> Option<SemaphorePermit<'_>> {
        self.detached.try_acquire().ok()
    }

    /// Keeps a warning that every request would repeat from flooding the log.
    pub fn may_warn(&self) -> bool {
        let due = self.last_warning.get().is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if due {
            self.last_warning.set(Some(Instant::now()));
        }
        due
    }
}
