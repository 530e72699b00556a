//! The start and the end of a worker process.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join;

use super::config::MainConf;
use super::runtime::Nginx;
use super::site::Site;
use super::{spans, spool};
use crate::job::{self, Worker};
use crate::log::{Level, Writer};
use crate::memory;
use crate::nginx::process::{self, Stage};
use crate::nginx::timer::Sleep;
use crate::nginx::{allocator, capacity, driver, log};
use crate::upstream::{Client, Keepalive};
use crate::{program, throttle};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DETACHED: usize = 1024;
const MAX_MEMORY: usize = 512 << 20;

thread_local! {
    static WORKER: Cell<Option<&'static Worker<Nginx>>> = const { Cell::new(None) };
}

pub fn current() -> &'static Worker<'static, Nginx> {
    WORKER.get().expect("a process that serves requests has started the module")
}

pub fn start(conf: &'static MainConf) -> bool {
    log::log_panics();
    allocator::reset_cache();
    memory::set_limit(
        conf.max_memory.unwrap_or(conf.max_buffered.saturating_mul(4).max(MAX_MEMORY)),
    );

    capacity::measure(|| current().client.make_way());
    let half = capacity::connections().1 / 2;
    let (connections, timeout) = conf.keepalive.unwrap_or((half, None));
    let keepalive = Keepalive { connections, timeout: timeout.unwrap_or(IDLE_TIMEOUT) };
    let nginx = Nginx { conf, on_idle: |key| current().client.check_idle(key) };
    let (slot, pid) = process::identity();
    let gauges = conf.metrics().map(|metrics| metrics.gauges(slot, pid));
    gauges.inspect(|gauges| memory::set_gauge(&gauges.buffered.0));

    let options = conf.spool.as_ref().filter(|_| process::worker_number().is_some());
    let (spool, bell) = match options.map(spool::open).transpose() {
        Ok(opened) => opened.unzip(),
        Err(error) => {
            log::ErrorLog::main()
                .write(Level::Emerg, format_args!("cannot start fanout_spool: {error}"));
            return false;
        }
    };

    let worker = &*Box::leak(Box::new(Worker::new(
        Client::new(nginx, keepalive),
        &conf.hosts,
        gauges,
        conf.max_runners.unwrap_or(half),
        conf.max_detached.unwrap_or(MAX_DETACHED),
        spool,
    )));
    WORKER.set(Some(worker));
    spans::start(worker);
    if let Some((own, bell)) = worker.spool.as_ref().zip(bell) {
        spool::start(worker, own, bell);
    }
    for (fanout, period) in conf.periodic.iter().filter(|_| process::worker_number() == Some(0)) {
        driver::spawn(async move { job::repeat(worker, &Site { fanout, conf }, *period).await });
    }

    driver::spawn(async {
        let mut chores = pin!(join(worker.client.reap(), return_memory(conf)));
        let serving = || process::stage() == Stage::Serving;
        poll_fn(|cx| if serving() { chores.as_mut().poll(cx).map(drop) } else { Poll::Ready(()) })
            .await;
        worker.client.stop_pooling();
    });
    driver::spawn(memory::release());
    driver::spawn(program::collect_garbage(worker.client.network()));
    driver::spawn(async {
        loop {
            throttle::overflowed().await;
            Sleep::after(Duration::from_secs(1)).await;
            throttle::sum_up();
        }
    });
    process::watch()
}

/// Gives memory back to the system within a second or two of a burst's end. Never ends.
async fn return_memory(conf: &MainConf) {
    loop {
        memory::grown().await;
        Sleep::after(Duration::from_secs(1)).await;
        memory::drop_free_list();
        allocator::reset_cache();
        match (memory::has_shrunk(), &conf.threads) {
            (false, _) => {}
            // Programs leave many small blocks, which take long to go through.
            (true, Some(pool)) => _ = pool.run(allocator::trim).await,
            (true, None) => allocator::trim(),
        }
    }
}

pub fn stop() {
    process::finish();
    throttle::sum_up();
    spans::stop();
    let Some(worker) = WORKER.get() else { return };
    worker.client.stop_pooling();
    worker.spool.iter().for_each(spool::stop);

    if let lost @ 1.. = worker.lost.get() {
        let log = log::ErrorLog::main();
        log.write(Level::Error, format_args!("worker stopped, {lost} detached fanout tasks lost"));
    }
}
