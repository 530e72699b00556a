//! The thread that uses the database for one worker.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender};

use tokio::sync::oneshot;

use super::add::NewJob;
use super::error::Error;
use super::id::JobId;
use super::store::{SpoolOptions, Store};
use crate::throttle::RateLimited;

/// A completion runs on the worker's thread, so the worker's values are dropped there.
pub type Completion = Box<dyn FnOnce() + Send>;

pub enum SpoolCall {
    Add(NewJob, oneshot::Sender<Result<JobId, Error>>),
    Other(Box<dyn FnOnce(&mut Thread) -> Completion + Send>),
}

pub struct Thread {
    options: SpoolOptions,
    store: Result<Store, Error>,
}

impl Thread {
    /// Serves calls until the worker closes the spool. `ring` tells the worker that there are replies.
    pub fn serve(
        options: SpoolOptions,
        calls: &Receiver<SpoolCall>,
        replies: &Sender<Completion>,
        ring: impl Fn(),
    ) {
        let mut thread = Self { store: Store::open(&options), options };
        let reply = |reply: Completion| _ = replies.send(reply);
        let reopening = RateLimited::<1>::default();

        while let Ok(first) = calls.recv() {
            if thread.store.as_ref().is_ok_and(|store| store.owner.is_lost()) {
                thread.store = Err(Error::failed("its files have been removed"));
            }
            if thread.store.as_ref().is_err_and(|error| !error.is_fatal()) && reopening.is_due() {
                thread.store = Store::open(&thread.options);
            }

            let (mut new, mut others) = (Vec::new(), Vec::new());
            for call in [first].into_iter().chain(calls.try_iter()) {
                match call {
                    SpoolCall::Add(job, done) => new.push((job, done)),
                    SpoolCall::Other(work) => others.push(work),
                }
            }

            if !new.is_empty() {
                let jobs = Vec::from_iter(new.iter().map(|(job, _)| job));
                let added = thread.run(|store| store.add(&jobs));
                let ids = added.unwrap_or_else(|error| vec![Err(error); new.len()]);
                for ((job, done), id) in new.into_iter().zip(ids) {
                    reply(Box::new(move || drop((job, done.send(id)))));
                }
                ring();
            }
            for work in others {
                reply(work(&mut thread));
                ring();
            }
        }
    }

    pub fn run<T>(&mut self, work: impl FnOnce(&Store) -> Result<T, Error>) -> Result<T, Error> {
        let store = self.store.as_ref().map_err(Error::clone)?;
        let checked_work = AssertUnwindSafe(|| store.check_others().and_then(|()| work(store)));
        let panicked = |_| Err(Error::failed("the work panicked"));
        let output = catch_unwind(checked_work).unwrap_or_else(panicked);

        if let Some(error) = output.as_ref().err().filter(|error| error.is_fatal()) {
            if let Ok(store) = std::mem::replace(&mut self.store, Err(error.clone())) {
                store.abandon();
            }
        }
        output
    }
}
