//! An attempt that belongs to the worker. It goes on for as long as any task waits for it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::select;
use tokio::sync::watch;

use super::split::{Items, Splitter};
use crate::attempt::state::Attempt;
use crate::attempt::transport::Client;
use crate::request::Request;
use crate::response::{AttemptResult, Cause, Failure, Response};
use crate::runtime;

pub(super) struct SharedAttempt {
    pub sender: Rc<Attempt>,
    /// The request from which its keys were made.
    pub keyed_request: Rc<Request>,
    pub started: Instant,
    /// The attempt is dropped with the last of these receivers.
    progress: watch::Receiver<Progress>,
}

enum Progress {
    Running,
    /// The attempt waits for the worker, or for its turn under `fanout_rate`.
    HeldBack,
    Ended(Result<Fetched, Failure>),
}

enum Fetched {
    Whole(Box<Response>),
    Split(Items),
}

/// What the tasks of one key wait for: the response of a shared attempt, or one item of it.
pub(super) struct SharedResult {
    pub attempt: Rc<SharedAttempt>,
    /// The item's place in the request.
    position: usize,
    /// Whether one of the tasks has begun to put it into the cache.
    pub is_stored: Cell<bool>,
    /// Whether it is known to be in the cache, or not to go there. From then on, no new task may have it.
    pub is_closed: Cell<bool>,
}

/// Gives back the permits of an attempt that has ended or is dropped, since tasks still refer to it.
struct Permits<'a>(&'a Attempt);

impl Drop for Permits<'_> {
    fn drop(&mut self) {
        self.0.release();
        self.0.runner.set(None);
    }
}

impl SharedAttempt {
    /// Sends `request` for the task of `leader`, and with its runner.
    pub fn start(
        client: &'static Client,
        leader: &Attempt,
        request: Rc<Request>,
        keyed_request: Rc<Request>,
        splitter: Option<Splitter>,
    ) -> Rc<Self> {
        let (sender, (publisher, progress)) = (leader.sender(), watch::channel(Progress::Running));
        let shared =
            Self { sender: sender.clone(), keyed_request, started: runtime::now(), progress };

        runtime::spawn(async move {
            let _permits = Permits(&sender);
            let mut work = pin!(fetch(client, &sender, request, splitter));
            let published = poll_fn(|cx| {
                let polled = work.poll_unpin(cx);
                let is_held_back = sender.job.held_back.get() > 0;
                if is_held_back != matches!(*publisher.borrow(), Progress::HeldBack) {
                    publisher.send_replace(if is_held_back {
                        Progress::HeldBack
                    } else {
                        Progress::Running
                    });
                }
                polled.map(|result| publisher.send_replace(Progress::Ended(result)))
            });
            select(pin!(publisher.closed()), published).await;
        });
        shared.into()
    }

    pub fn has_ended(&self) -> bool {
        // There is no publisher after a panic.
        matches!(*self.progress.borrow(), Progress::Ended(_))
            || self.progress.has_changed().is_err()
    }

    pub fn is_held_back(&self) -> bool {
        matches!(*self.progress.borrow(), Progress::HeldBack)
    }

    pub async fn ended(&self) {
        let _ = self.progress.clone().wait_for(|it| matches!(it, Progress::Ended(_))).await;
    }

    /// Waits for the end. Meanwhile `waiter` counts as held back whenever this attempt is.
    pub async fn follow(&self, waiter: &Attempt) {
        let mut progress = self.progress.clone();
        while !self.has_ended() {
            let changed = progress.changed();
            let _ =
                if self.is_held_back() { waiter.hold_back(changed).await } else { changed.await };
        }
    }
}

impl SharedResult {
    pub fn new(attempt: &Rc<SharedAttempt>, position: usize) -> Rc<Self> {
        Rc::new(Self {
            attempt: attempt.clone(),
            position,
            is_stored: false.into(),
            is_closed: false.into(),
        })
    }

    /// Returns a copy of the result, once the attempt has ended. It has not been judged.
    pub fn get(&self) -> Option<AttemptResult> {
        self.attempt.has_ended().then(|| match &*self.attempt.progress.borrow() {
            Progress::Ended(Ok(Fetched::Whole(response))) => Ok(response.clone()),
            Progress::Ended(Ok(Fetched::Split(items))) => Ok(items.response(self.position)),
            Progress::Ended(Err(failure)) => Err(failure.clone()),
            _ => Err(Failure::new(Cause::Internal, "the task panicked")),
        })
    }
}

async fn fetch(
    client: &'static Client,
    sender: &Rc<Attempt>,
    request: Rc<Request>,
    splitter: Option<Splitter>,
) -> Result<Fetched, Failure> {
    let response = crate::attempt::run::run(client, sender.clone(), |_| Ok(request)).await?;
    sender.runner.set(None);
    match splitter.filter(|_| response.head.status.is_success()) {
        Some(splitter) => Ok(Fetched::Split(splitter.split(&sender.job, &response).await?)),
        None => Ok(Fetched::Whole(response)),
    }
}
