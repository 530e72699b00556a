//! Gives a stored task an `Idempotency-Key`, the same in every attempt, unless it has one.

use std::rc::Rc;

use http::StatusCode;

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::location::{Handling, Location};
use crate::request::Request;
use crate::request::idempotency;
use crate::response::Response;

pub struct IdempotencyKey;

impl Filter for IdempotencyKey {
    fn applies(&self, location: &Location, _: &Handling) -> bool {
        location.persist.is_some()
    }

    fn request<'a>(
        &self,
        attempt: &'a Attempt,
        request: &'a mut Rc<Request>,
    ) -> Step<'a, Option<Box<Response>>> {
        if let Some(keyed) = idempotency::add_key(request, key(attempt)) {
            *request = keyed.into();
        }
        Step::Done(None)
    }

    fn response<'a>(
        &self,
        attempt: &'a Attempt,
        request: &'a Request,
        response: &'a mut Response,
    ) -> Step<'a> {
        response.is_key_in_use = response.head.status == StatusCode::CONFLICT
            && idempotency::has_key(request, key(attempt));
        Step::Done(())
    }
}

fn key(attempt: &Attempt) -> u128 {
    attempt.job.first_key.get().expect("the job has been stored") + attempt.task as u128
}
