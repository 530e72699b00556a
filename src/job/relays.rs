//! The streamed responses of one job: those that may yet be its answer, and those that are dropped.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::relay::Relay;
use crate::attempt::{Attempt, JobContext};
use crate::engine::{FutureSet, Stragglers, TaskId};
use crate::log::Level;
use crate::response::{Body, Outcome, Response, Vote};
use crate::runtime;

pub struct Relays {
    job: Rc<JobContext>,
    /// The key is whether the task is optional, and its vote. Of the successes with the same key, only
    /// the first can be the answer.
    held: RefCell<HashMap<(bool, Option<Vote>), Relay>>,
    dropped: RefCell<FutureSet<LocalBoxFuture<'static, ()>>>,
}

impl Relays {
    pub fn new(job: Rc<JobContext>) -> Self {
        Self { job, held: RefCell::default(), dropped: RefCell::default() }
    }

    /// Takes the stream out of a response, and leaves in its place what has become of it.
    pub fn add(&self, attempt: &Rc<Attempt>, response: &mut Response) {
        let Body::Stream(stream) = std::mem::replace(&mut response.body, Body::Dropped) else {
            return;
        };
        if !response.ok {
            return attempt.release();
        }

        let relay = Relay::new(attempt.clone(), response.head.status, stream);
        let kind = (attempt.is_optional, response.vote);
        if self.job.is_answered.get() || self.held.borrow().contains_key(&kind) {
            return self.drain(relay);
        }
        self.held.borrow_mut().insert(kind, relay);
        response.body = Body::Held;
    }

    /// Returns the relay of the task whose response is the answer.
    pub fn take(&self, task: TaskId) -> Option<Relay> {
        let mut held = self.held.borrow_mut();
        let kind = *held.iter().find(|(_, relay)| relay.attempt.task == task)?.0;
        held.remove(&kind).inspect(|relay| relay.attempt.note(|log| log.is_answer = true))
    }

    /// Discards the responses that are still held, since none of them will be the answer.
    pub fn on_answer(&self) {
        self.held.take().into_values().for_each(|relay| self.drain(relay));
        if self.job.settings().stragglers == Stragglers::Cancel {
            self.dropped.take();
        }
    }

    /// Reads every stream. Returns `Ready` if no body is being discarded.
    pub fn poll(&self, cx: &mut Context) -> Poll<()> {
        self.held.borrow_mut().values_mut().for_each(|relay| relay.read_ahead(cx));

        let mut dropped = self.dropped.borrow_mut();
        while dropped.next(cx).is_some() {}
        if dropped.len() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Reads and discards a body, within `fanout_timeout`.
    fn drain(&self, mut relay: Relay) {
        let job = self.job.clone();
        let drain = async move {
            let left = (job.epoch.get() + job.settings().timeout)
                .saturating_duration_since(runtime::now());
            let end = runtime::within(left, pin!(relay.drain(job.settings().max_body))).await;

            // The task has counted as a success, so this line is all that tells of its failure.
            if let Some(outcome) = end.flatten().map(Outcome::from).filter(Outcome::failed) {
                let (what, target) = ("fanout task failed after its head", relay.stream.target());
                job.recorder
                    .failure(Level::Warn, format_args!("{what}: {outcome}, target: {target}"));
            }
        };
        self.dropped.borrow_mut().push(drain.boxed_local());
    }
}
