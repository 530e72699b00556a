//! Periodic work on the spool: it frees the tasks of dead processes, and erases old data.

use std::time::Duration;

use crate::job::{Worker, while_serving};
use crate::log::{Level, Log};
use crate::runtime;
use crate::spool::Store;

const PERIOD: Duration = Duration::from_millis(250);

/// Runs until the worker exits. The spool logs its own errors, and the next round tries again.
pub async fn keep_up(worker: &Worker, log: &Log) {
    let spool = worker.spool();
    let rounds = async {
        loop {
            if let Ok(tasks @ 1..) = spool.call(|store, now| store.recover(now)).await {
                let message =
                    "stored fanout tasks of a process that has ended, and sends them again";
                log.write(Level::Warn, format_args!("worker takes over {tasks} {message}"));
            }

            let next = runtime::now() + PERIOD;
            let clean = |store: &Store, now| Ok(store.erase(now)? | store.forget(now)?);
            while spool.call(clean).await == Ok(true) && runtime::now() < next {}
            let _ = spool.call(|store, _| store.empty_log()).await;
            runtime::sleep_until(next).await;
        }
    };
    while_serving(rounds).await;
}
