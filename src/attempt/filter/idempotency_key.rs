//! Gives a stored task an `Idempotency-Key`, the same in every attempt, unless it has one.

use std::rc::Rc;

use http::StatusCode;

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::attempt::transport::Client;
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
        _: &Client,
        attempt: &'a Attempt,
        request: &'a mut Rc<Request>,
    ) -> Step<'a> {
        let key = attempt.job.first_key.get().expect("the job is stored") + attempt.task as u128;
        if let Some(keyed) = idempotency::add_key(request, key) {
            *request = keyed.into();
        }
        attempt.has_own_key.set(idempotency::has_key(request, key));
        Step::Done
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        response.is_key_in_use =
            response.head.status == StatusCode::CONFLICT && attempt.has_own_key.get();
        Step::Done
    }
}
