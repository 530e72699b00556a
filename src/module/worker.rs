//! The start and the end of a worker process.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, select};

use super::config::MainConf;
use super::handle::FanoutHandle;
use super::spans;
use crate::attempt::{Client, ClientLimits, Keepalive};
use crate::job::{self, Worker};
use crate::log::{Level, Log, Writer};
use crate::memory::allocator;
use crate::nginx::log::ErrorLog;
use crate::nginx::notifier::Notifier;
use crate::nginx::timer::Sleep;
use crate::nginx::{capacity, driver, log, process};
use crate::runtime::{self, RuntimeConf};
use crate::spool::{Spool, SpoolOptions};
use crate::{delivery, memory, throttle};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DETACHED: usize = 1024;
const MAX_MEMORY: usize = 512 << 20;

/// A server's state can change just because time passes. The other workers see that within this time.
const PUBLISH_PERIOD: Duration = Duration::from_millis(250);

thread_local! {
    static WORKER: Cell<Option<(&'static Worker, &'static MainConf)>> = const { Cell::new(None) };
    static SPOOL_THREAD: Cell<Option<JoinHandle<()>>> = const { Cell::new(None) };
}

pub fn current() -> &'static Worker {
    WORKER.get().expect("a process that serves requests has started the module").0
}

pub fn conf() -> &'static MainConf {
    WORKER.get().expect("a process that serves requests has started the module").1
}

pub fn start(conf: &'static MainConf) -> bool {
    log::log_panics();
    allocator::reset_cache();
    let max_buffered = conf.fanouts.iter().map(|it| it.location.settings.max_buffered).max();
    let default_memory = max_buffered.unwrap_or(0).saturating_mul(4).max(MAX_MEMORY);
    memory::set_limit(conf.max_memory.unwrap_or(default_memory));

    capacity::measure(on_client);
    let half = capacity::connections().1 / 2;
    let (connections, timeout) = conf.keepalive.unwrap_or((half, None));
    let keepalive = Keepalive { connections, timeout: timeout.unwrap_or(IDLE_TIMEOUT) };
    runtime::configure(RuntimeConf {
        tls_contexts: conf.tls.all().collect(),
        on_idle_event: |key| current().client.connections.pool.check(key),
    });
    let (slot, pid) = process::identity();
    let gauges = conf.metrics().map(|metrics| metrics.gauges(slot, pid));
    gauges.inspect(|gauges| memory::set_gauge(&gauges.buffered.0));

    let options = conf.spool.as_ref().filter(|_| process::worker_number().is_some());
    let (spool, notifier) = match options.map(open_spool).transpose() {
        Ok(opened) => opened.unzip(),
        Err(error) => {
            ErrorLog::main()
                .write(Level::Emerg, format_args!("cannot start fanout_spool: {error}"));
            return false;
        }
    };

    let (max_runners, rates) =
        (conf.max_runners.unwrap_or(half), conf.tables().map(|it| &it.rates));
    let limits = ClientLimits { keepalive, max_runners, rates };
    let client = Client::new(&conf.hosts, limits, conf.metrics().zip(gauges));
    let worker =
        Worker::new(client, conf.max_detached.unwrap_or(MAX_DETACHED), spool, conf.cache());
    let worker = &*Box::leak(Box::new(worker));
    WORKER.set(Some((worker, conf)));
    share_servers(conf);
    spans::start(worker, conf, main_log());
    if let Some((spool, notifier)) = worker.spool.as_ref().zip(notifier) {
        start_spool(worker, conf, spool, notifier);
    }
    for fanout in conf.fanouts.iter().filter(|_| process::worker_number() == Some(0)) {
        if let Some(period) = fanout.period {
            let handle = FanoutHandle { fanout, conf };
            driver::spawn(async move { job::repeat(worker, &handle, period).await });
        }
    }

    driver::spawn(async {
        let pool = &worker.client.connections.pool;
        job::while_serving(join(pool.reap(), return_memory())).await;
        pool.shut();
    });
    driver::spawn(memory::release());
    driver::spawn(async {
        loop {
            throttle::overflowed().await;
            Sleep::after(Duration::from_secs(1)).await;
            throttle::log_suppressed();
        }
    });
    process::watch()
}

fn on_client() {
    let connections = &current().client.connections;
    if capacity::lacks_descriptors() {
        connections.make_way();
    }
    connections.pressure.check();
}

fn share_servers(conf: &'static MainConf) {
    let Some(tables) = conf.tables().filter(|_| process::worker_number().is_some()) else { return };
    let ((slot, pid), upstreams) = (process::identity(), &conf.hosts.upstreams);
    upstreams.share(tables.servers.join(slot, pid), conf.shows_servers(), main_log());
    if conf.shows_servers() {
        driver::spawn(async move {
            loop {
                Sleep::after(PUBLISH_PERIOD).cancelable().await;
                upstreams.publish();
            }
        });
    }
}

fn open_spool(options: &SpoolOptions) -> io::Result<(Spool, Notifier)> {
    let (notifier, notify) = Notifier::new()?;
    let (spool, work) = Spool::new(options.clone(), main_log(), notify);
    SPOOL_THREAD.set(Some(process::spawn_thread("fanout_spool", work)?));
    Ok((spool, notifier))
}

fn start_spool(
    worker: &'static Worker,
    conf: &'static MainConf,
    spool: &'static Spool,
    notifier: Notifier,
) {
    driver::spawn(spool.keep_saving(|pause| Sleep::after(pause).cancelable()));
    driver::spawn(async move {
        loop {
            // An exiting worker waits for timers, but not for threads.
            let hold = pin!(spool.called().then(|()| Sleep::after(Duration::from_secs(3600))));
            select(notifier.notified(), hold).await;
            spool.take_replies();
        }
    });

    // Worker 0 delivers. If it dies, the master starts another worker with the same number.
    if process::worker_number() == Some(0) {
        let persisting = conf.fanouts.iter().filter(|fanout| fanout.location.persist.is_some());
        let locations = persisting.map(|fanout| FanoutHandle { fanout, conf }).collect();
        driver::spawn(delivery::deliver(worker, locations, main_log()));
        driver::spawn(async { delivery::keep_up(worker, &main_log()).await });
    }
}

fn main_log() -> Log {
    Log::new(Rc::new(ErrorLog::main()))
}

/// Runs forever, and gives memory back to the system within a second or two of a burst's end.
async fn return_memory() {
    loop {
        memory::grown().await;
        Sleep::after(Duration::from_millis(500)).await;
        memory::spare::mark();
        Sleep::after(Duration::from_millis(500)).await;
        memory::spare::drop_unused();
        allocator::reset_cache();
        allocator::release_slabs().await;
        if memory::has_shrunk() {
            allocator::trim();
        }
    }
}

pub fn stop() {
    process::finish();
    throttle::log_suppressed();
    spans::stop();
    let Some((worker, _)) = WORKER.get() else { return };
    worker.client.connections.pool.shut();
    // The spool may close only now that every job has been dropped, and has given its tasks back.
    if let Some(spool) = &worker.spool {
        spool.close();
        SPOOL_THREAD.take().map(JoinHandle::join);
    }

    if let lost @ 1.. = worker.lost.get() {
        let log = ErrorLog::main();
        log.write(Level::Error, format_args!("worker stopped, {lost} detached fanout tasks lost"));
    }
}
