//! The start and the end of a worker process.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use super::config::MainConf;
use super::runtime::Nginx;
use crate::job::Worker;
use crate::log::{Level, Writer};
use crate::nginx::process::{self, Stage};
use crate::nginx::{driver, log};
use crate::upstream::{Client, Keepalive};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DETACHED: usize = 1024;

thread_local! {
    static WORKER: Cell<Option<&'static Worker<Nginx>>> = const { Cell::new(None) };
}

pub fn current() -> &'static Worker<'static, Nginx> {
    WORKER.get().expect("a process that serves requests has started the module")
}

pub fn start(conf: &'static MainConf) -> bool {
    log::log_panics();

    let half = process::connections().1 / 2;
    let (connections, timeout) = conf.keepalive.unwrap_or((half, None));
    let keepalive = Keepalive { connections, timeout: timeout.unwrap_or(IDLE_TIMEOUT) };
    let nginx = Nginx { conf, on_idle: |key| current().client.check_idle(key) };
    let (slot, pid) = process::identity();

    let worker = &*Box::leak(Box::new(Worker::new(
        Client::new(nginx, keepalive),
        &conf.hosts,
        conf.metrics().map(|metrics| metrics.gauge(slot, pid)),
        conf.max_runners.unwrap_or(half),
        conf.max_detached.unwrap_or(MAX_DETACHED),
    )));
    WORKER.set(Some(worker));

    driver::spawn(async {
        let mut reaper = pin!(worker.client.reap());
        let serving = || process::stage() == Stage::Serving;
        poll_fn(|cx| if serving() { reaper.as_mut().poll(cx) } else { Poll::Ready(()) }).await;
        worker.client.stop_pooling();
    });
    process::watch()
}

pub fn stop() {
    process::finish();
    let Some(worker) = WORKER.get() else { return };
    worker.client.stop_pooling();

    if let lost @ 1.. = worker.lost.get() {
        let log = log::ErrorLog::main();
        log.write(Level::Error, format_args!("worker stopped, {lost} detached fanout tasks lost"));
    }
}
