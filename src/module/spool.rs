//! The start and the end of a worker's use of the spool.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select;

use super::config::MainConf;
use super::handle::FanoutHandle;
use crate::delivery;
use crate::job::Worker;
use crate::log::Log;
use crate::nginx::log::ErrorLog;
use crate::nginx::notifier::Notifier;
use crate::nginx::timer::Sleep;
use crate::nginx::{driver, process};
use crate::spool::{Spool, SpoolOptions};

thread_local! {
    static THREAD: Cell<Option<JoinHandle<()>>> = const { Cell::new(None) };
}

pub fn open(options: &SpoolOptions) -> io::Result<(Spool, Notifier)> {
    let (notifier, notify) = Notifier::new()?;
    let (spool, work) = Spool::new(options.clone(), main_log(), notify);
    THREAD.set(Some(process::spawn_thread("fanout_spool", work)?));
    Ok((spool, notifier))
}

pub fn start(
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

    // The master starts it again under the same number if it dies.
    if process::worker_number() == Some(0) {
        let locations =
            conf.persisting.iter().map(|fanout| FanoutHandle { fanout, conf }).collect();
        driver::spawn(delivery::deliver(worker, locations, main_log()));
        driver::spawn(async { delivery::keep_up(worker, &main_log()).await });
    }
}

/// Must be called once every job has been dropped, and has given its tasks back.
pub fn stop(spool: &Spool) {
    spool.close();
    THREAD.take().map(JoinHandle::join);
}

fn main_log() -> Log {
    Log::new(Rc::new(ErrorLog::main()))
}
