//! What a filter can do.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use crate::attempt::state::Attempt;
use crate::attempt::transport::Client;
use crate::location::{Handling, Location};
use crate::request::Request;
use crate::response::{Failure, Response};
use crate::upstream::Candidates;

/// A filter has no state. It finds its configuration in `attempt.handling` and `attempt.job`.
pub trait Filter {
    /// Whether these tasks need the filter. A worker asks this once for each directive.
    fn applies(&self, location: &Location, handling: &Handling) -> bool;

    /// Whether `response` must be called for a success from the cache.
    fn must_see_hits(&self) -> bool {
        true
    }

    /// May replace the request, or wait. It is called only for a request that is sent.
    fn request<'a>(
        &self,
        _client: &'static Client,
        _attempt: &'a Attempt,
        _request: &'a mut Rc<Request>,
    ) -> Step<'a> {
        Step::Done
    }

    /// May replace the request, once the servers that it may go to are known.
    fn peers(&self, _attempt: &Attempt, _candidates: &Candidates, _request: &mut Rc<Request>) {}

    /// May judge or change the response, whatever its status. A streamed one has only its head.
    fn response<'a>(&self, _attempt: &'a Attempt, _response: &'a mut Response) -> Step<'a> {
        Step::Done
    }
}

pub enum Step<'a> {
    Done,
    /// The attempt goes on when this has ended, and fails if this does.
    Wait(LocalBoxFuture<'a, Result<(), Failure>>),
}

impl<'a> Step<'a> {
    /// Waits for `work` if `condition` holds.
    pub fn when(condition: bool, work: impl Future<Output = Result<(), Failure>> + 'a) -> Self {
        if condition { Self::Wait(Box::pin(work)) } else { Self::Done }
    }
}
