//! A 401 drops the entries of `cache_for=` from which the task has taken a value.

use http::StatusCode;

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::location::{Handling, Location};
use crate::response::Response;

pub struct Unauthorized;

impl Filter for Unauthorized {
    fn applies(&self, _: &Location, handling: &Handling) -> bool {
        !handling.token_groups.is_empty()
    }

    fn must_see_hits(&self) -> bool {
        false
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        if response.meaning() == StatusCode::UNAUTHORIZED {
            attempt.job.tokens.drop_entries(&attempt.handling.token_groups);
        }
        Step::Done
    }
}
