//! Lets go of a body and of its parsed form, unless the answer or a later program will need them.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::location::{Handling, Location};
use crate::response::{Body, Response};

pub struct ReleaseBody;

impl Filter for ReleaseBody {
    fn applies(&self, location: &Location, handling: &Handling) -> bool {
        handling.reads_body || handling.calls().next().is_some() || !is_needed(location, handling)
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        let Attempt { job, handling, .. } = attempt;
        let will_shape = job.location.shape().is_some() && !job.is_answered.get();
        let is_read_again = handling.reads_body && (will_shape || handling.feeds_group);
        if is_read_again && response.ok && !response.body.is_empty() {
            response.document();
        }
        let document =
            response.document.take().filter(|it| is_read_again && !it.bytes().is_empty());
        job.bodies.set(attempt.task, document);

        let is_passed = !response.ok && job.settings().pass_status.contains(response.meaning());
        let is_kept = is_needed(job.location, handling) || is_passed && !handling.hidden;
        if !is_kept && matches!(response.body, Body::Full(_)) {
            response.body = Body::default();
        }
        Step::Done
    }
}

fn is_needed(location: &Location, handling: &Handling) -> bool {
    location.needs.body && !handling.hidden || location.shape().is_some() || handling.feeds_group
}
