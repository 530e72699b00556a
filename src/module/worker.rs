//! The start and the end of a worker process.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join;

use super::config::MainConf;
use super::handle::FanoutHandle;
use super::{spans, spool};
use crate::attempt::{Client, Keepalive};
use crate::job::{self, Worker};
use crate::log::{Level, Writer};
use crate::nginx::timer::Sleep;
use crate::nginx::{allocator, capacity, driver, log, process};
use crate::runtime::{self, ProgramThreads, RuntimeConf};
use crate::{memory, program, throttle};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DETACHED: usize = 1024;
const MAX_MEMORY: usize = 512 << 20;

thread_local! {
    static WORKER: Cell<Option<(&'static Worker, &'static MainConf)>> = const { Cell::new(None) };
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
    memory::set_limit(
        conf.max_memory.unwrap_or(conf.max_buffered.saturating_mul(4).max(MAX_MEMORY)),
    );

    capacity::measure(|| current().client.connections.make_way());
    let half = capacity::connections().1 / 2;
    let (connections, timeout) = conf.keepalive.unwrap_or((half, None));
    let keepalive = Keepalive { connections, timeout: timeout.unwrap_or(IDLE_TIMEOUT) };
    runtime::configure(RuntimeConf {
        tls_contexts: conf.tls.all().collect(),
        threads: conf.threads.as_ref(),
        on_idle_event: |key| current().client.connections.pool.check(key),
    });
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

    let client = Client::new(&conf.hosts, keepalive, conf.metrics().zip(gauges));
    let max_detached = conf.max_detached.unwrap_or(MAX_DETACHED);
    let worker = Worker::new(client, conf.max_runners.unwrap_or(half), max_detached, spool);
    let worker = &*Box::leak(Box::new(worker));
    WORKER.set(Some((worker, conf)));
    spans::start(worker, conf);
    if let Some((own, bell)) = worker.spool.as_ref().zip(bell) {
        spool::start(worker, conf, own, bell);
    }
    for (fanout, period) in conf.periodic.iter().filter(|_| process::worker_number() == Some(0)) {
        driver::spawn(
            async move { job::repeat(worker, &FanoutHandle { fanout, conf }, *period).await },
        );
    }

    driver::spawn(async {
        let pool = &worker.client.connections.pool;
        job::while_serving(join(pool.reap(), return_memory(conf))).await;
        pool.shut();
    });
    driver::spawn(memory::release());
    driver::spawn(program::collect_garbage(&ProgramThreads));
    driver::spawn(async {
        loop {
            throttle::overflowed().await;
            Sleep::after(Duration::from_secs(1)).await;
            throttle::log_suppressed();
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
    throttle::log_suppressed();
    spans::stop();
    let Some((worker, _)) = WORKER.get() else { return };
    worker.client.connections.pool.shut();
    worker.spool.iter().for_each(spool::stop);

    if let lost @ 1.. = worker.lost.get() {
        let log = log::ErrorLog::main();
        log.write(Level::Error, format_args!("worker stopped, {lost} detached fanout tasks lost"));
    }
}
