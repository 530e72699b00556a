//! The worker's side of the spool. Each call to the spool's thread is a future.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::add::NewJob;
use super::error::Error;
use super::id::JobId;
use super::save::Progress;
use super::store::{self, SpoolOptions, Store};
use super::thread::{Completion, SpoolCall, Thread};
use crate::log::{Level, Log};
use crate::throttle::RateLimited;

/// No new job is accepted while this many calls wait for the disk.
const MAX_CALLS: usize = 16 * 1024;

/// One transaction saves at most this many updates. If it fails, the next comes after a pause.
const SAVE_BATCH: usize = 4096;
const SAVE_RETRY: Duration = Duration::from_millis(200);

type PendingOutput<T> = oneshot::Receiver<Result<T, Error>>;

pub struct Spool {
    directory: PathBuf,
    log: Log,
    /// This is `None` once the spool is closed.
    calls: RefCell<Option<Sender<SpoolCall>>>,
    replies: Receiver<Completion>,
    unanswered: Cell<usize>,
    called: Notify,
    unsaved: RefCell<VecDeque<Progress>>,
    queued: Notify,
    /// These limit the lines in the error log. After a fatal error, no more are written.
    log_rate: RateLimited,
    has_logged_fatal: Cell<bool>,
}

impl Spool {
    /// Also returns the body of the spool's thread, which calls `ring` when `take_replies` has work.
    pub fn new(
        options: SpoolOptions,
        log: Log,
        ring: impl Fn() + Send,
    ) -> (Self, impl FnOnce() + Send) {
        let ((calls, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
        let spool = Self {
            directory: options.directory.clone(),
            log,
            calls: Some(calls).into(),
            replies,
            unanswered: Cell::new(0),
            called: Notify::new(),
            unsaved: RefCell::default(),
            queued: Notify::new(),
            log_rate: RateLimited::default(),
            has_logged_fatal: Cell::new(false),
        };
        (spool, move || Thread::serve(options, &inbox, &outbox, ring))
    }

    /// Once this succeeds, the job is on the disk and this process holds its tasks.
    pub async fn add(&self, job: NewJob) -> Result<JobId, Error> {
        if self.unanswered.get() >= MAX_CALLS {
            self.log_error(&Error::Behind);
            return Err(Error::Behind);
        }
        let (done, id) = oneshot::channel();
        self.ask(SpoolCall::Add(job, done), id).await
    }

    /// Runs `work` on the spool's thread, and gives it the time. `work` must hold nothing that counts
    /// as the worker's memory.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, i64) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, output) = oneshot::channel();
        let work = |thread: &mut Thread| -> Completion {
            let output = thread.run(|store| work(store, store::now()));
            Box::new(|| _ = done.send(output))
        };
        self.ask(SpoolCall::Other(Box::new(work)), output).await
    }

    /// Queues an update. Nobody waits for it, because losing it in a crash only sends the task again.
    pub fn save(&self, progress: Progress) {
        self.unsaved.borrow_mut().push_back(progress);
        self.queued.notify_one();
    }

    /// Writes the updates as they come. A `pause` must not keep the worker from exiting.
    pub async fn keep_saving(&self, pause: impl AsyncFn(Duration)) {
        let mut most = SAVE_BATCH;
        loop {
            while self.unsaved.borrow().is_empty() {
                self.queued.notified().await;
            }
            let count = most.min(self.unsaved.borrow().len());
            let updates = Arc::<[_]>::from_iter(self.unsaved.borrow_mut().drain(..count));
            let shared = updates.clone();

            if self.call(move |store, now| store.save(&shared, now)).await.is_ok() {
                most = SAVE_BATCH.min(most * 2);
                continue;
            }
            updates.iter().rev().for_each(|it| self.unsaved.borrow_mut().push_front(it.clone()));
            // On a disk that is nearly full, less may fit.
            most = count.div_ceil(2);
            pause(SAVE_RETRY).await;
        }
    }

    /// Waits until the spool's thread has a call to answer.
    pub async fn called(&self) {
        while self.unanswered.get() == 0 {
            self.called.notified().await;
        }
    }

    pub fn take_replies(&self) {
        for reply in self.replies.try_iter() {
            self.unanswered.set(self.unanswered.get() - 1);
            reply();
        }
    }

    /// Makes the spool's thread write the last updates and end.
    pub fn close(&self) {
        let updates = Vec::from(self.unsaved.take());
        let save = move |thread: &mut Thread| -> Completion {
            let _ = thread.run(|store| store.save(&updates, store::now()));
            Box::new(|| {})
        };
        self.send(SpoolCall::Other(Box::new(save)));
        self.calls.take();
    }

    /// Returns false if the thread has ended. The call is then dropped, which closes its channel.
    fn send(&self, call: SpoolCall) -> bool {
        self.calls.borrow().as_ref().is_some_and(|calls| calls.send(call).is_ok())
    }

    async fn ask<T>(&self, call: SpoolCall, reply: PendingOutput<T>) -> Result<T, Error> {
        if self.send(call) {
            self.unanswered.set(self.unanswered.get() + 1);
            self.called.notify_one();
        }
        let output = reply.await.unwrap_or_else(|_| Err(Error::failed("its thread has ended")));
        output.inspect_err(|error| self.log_error(error))
    }

    fn log_error(&self, error: &Error) {
        let is_fatal = error.is_fatal();
        if !self.has_logged_fatal.replace(is_fatal) && (is_fatal || self.log_rate.is_due()) {
            let effect = if is_fatal { "; it is left as it is" } else { "" };
            let path = self.directory.display();
            self.log.write(Level::Error, format_args!("fanout_spool \"{path}\": {error}{effect}"));
        }
    }
}
