//! Gives a batch item that may come back to this nginx the proof of who posted the batch.

use std::rc::Rc;

use super::hooks::Filter;
use crate::attempt::state::Attempt;
use crate::location::{Handling, Location, Tasks};
use crate::request::Request;
use crate::request::batch::caller;
use crate::upstream::Candidates;

pub struct Caller;

impl Filter for Caller {
    fn applies(&self, location: &Location, _: &Handling) -> bool {
        matches!(location.tasks, Tasks::Batch(_))
    }

    fn peers(&self, attempt: &Attempt, candidates: &Candidates, request: &mut Rc<Request>) {
        if matches!(candidates, Candidates::Any(peers) if peers.has_own_server()) {
            *request = caller::vouch(request, &attempt.job.snapshot.remote_address).into();
        }
    }
}
