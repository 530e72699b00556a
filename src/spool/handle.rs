//! The spool as the worker's own thread sees it: calls that are futures.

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

/// Past so many calls that wait for the disk, no new job is taken.
const MAX_CALLS: usize = 16 * 1024;

/// The most news of tasks in one transaction, and the pause after one that failed.
const SAVED: usize = 4096;
const RETRY: Duration = Duration::from_millis(200);

pub struct Spool {
    directory: PathBuf,
    log: Log,
    /// None once it is closed.
    calls: RefCell<Option<Sender<SpoolCall>>>,
    replies: Receiver<Completion>,
    unanswered: Cell<usize>,
    called: Notify,
    unsaved: RefCell<VecDeque<Progress>>,
    has_news: Notify,
    /// Of the error log: when it may have the next line, and whether it has had its last.
    message: RateLimited,
    is_dead: Cell<bool>,
}

impl Spool {
    /// Also gives what its thread must run. That calls `ring` when it is time for `take_replies`.
    pub fn new(
        options: SpoolOptions,
        log: Log,
        ring: impl Fn() + Send,
    ) -> (Self, impl FnOnce() + Send) {
        let ((calls, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
        let (unanswered, called, unsaved, has_news, message, is_dead) = Default::default();
        let (directory, calls) = (options.directory.clone(), Some(calls).into());
        (
            Self {
                directory,
                log,
                calls,
                replies,
                unanswered,
                called,
                unsaved,
                has_news,
                message,
                is_dead,
            },
            move || Thread::serve(options, &inbox, &outbox, ring),
        )
    }

    /// Once this succeeds, the job is on the disk and its tasks are this process's.
    pub async fn add(&self, job: NewJob) -> Result<JobId, Error> {
        let (done, id) = oneshot::channel();
        self.ask(SpoolCall::Add(job, Box::new(|id| _ = done.send(id))), id, MAX_CALLS).await
    }

    /// Has the thread do `work`, which is told the time. It must hold nothing that counts as the
    /// worker's memory.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, i64) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, output) = oneshot::channel();
        let work = |thread: &mut Thread| -> Completion {
            let output = thread.run(|store| work(store, store::now()));
            Box::new(|| _ = done.send(output))
        };
        self.ask(SpoolCall::Other(Box::new(work)), output, usize::MAX).await
    }

    /// Nobody waits for it: news that is lost in a crash only makes a task go again.
    pub fn save(&self, progress: Progress) {
        self.unsaved.borrow_mut().push_back(progress);
        self.has_news.notify_one();
    }

    /// Writes the news as it comes. A `pause` must not keep the worker from exiting.
    pub async fn keep_saving(&self, pause: impl AsyncFn(Duration)) {
        let mut most = SAVED;
        loop {
            while self.unsaved.borrow().is_empty() {
                self.has_news.notified().await;
            }
            let count = most.min(self.unsaved.borrow().len());
            let news = Arc::<[_]>::from_iter(self.unsaved.borrow_mut().drain(..count));
            let lent = news.clone();

            if self.call(move |store, now| store.save(&lent, now)).await.is_ok() {
                most = SAVED.min(most * 2);
                continue;
            }
            news.iter().rev().for_each(|it| self.unsaved.borrow_mut().push_front(it.clone()));
            // On a disk that is nearly full, less may fit.
            most = count.div_ceil(2);
            pause(RETRY).await;
        }
    }

    /// Ready once the thread has something to do.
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

    /// Has the thread write the last news, and end.
    pub fn close(&self) {
        let news = Vec::from(self.unsaved.take());
        let save = move |thread: &mut Thread| -> Completion {
            let _ = thread.run(|store| store.save(&news, store::now()));
            Box::new(|| {})
        };
        self.calls.take().inspect(|calls| _ = calls.send(SpoolCall::Other(Box::new(save))));
    }

    async fn ask<T>(
        &self,
        call: SpoolCall,
        output: oneshot::Receiver<Result<T, Error>>,
        limit: usize,
    ) -> Result<T, Error> {
        let ended = || Error::failed("its thread has ended");
        let output = async {
            if self.unanswered.get() >= limit {
                return Err(Error::Behind);
            }
            self.calls
                .borrow()
                .as_ref()
                .and_then(|calls| calls.send(call).ok())
                .ok_or_else(ended)?;
            self.unanswered.set(self.unanswered.get() + 1);
            self.called.notify_one();
            output.await.unwrap_or_else(|_| Err(ended()))
        };
        output.await.inspect_err(|error| self.log_error(error))
    }

    fn log_error(&self, error: &Error) {
        if !self.is_dead.replace(error.is_fatal()) && (error.is_fatal() || self.message.is_due()) {
            let effect = if error.is_fatal() { "; it is left as it is" } else { "" };
            let directory = self.directory.display();
            self.log
                .write(Level::Error, format_args!("fanout_spool \"{directory}\": {error}{effect}"));
        }
    }
}
