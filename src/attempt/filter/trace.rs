//! `fanout_trace`: gives each attempt a `traceparent` of its own.

use std::rc::Rc;

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::attempt::transport::Client;
use crate::location::{Handling, Location};
use crate::request::Request;

pub struct TraceHeaders;

impl Filter for TraceHeaders {
    fn applies(&self, location: &Location, _: &Handling) -> bool {
        location.is_traced
    }

    fn request<'a>(
        &self,
        _: &Client,
        attempt: &'a Attempt,
        request: &'a mut Rc<Request>,
    ) -> Step<'a> {
        if let Some((traced, id)) =
            attempt.job.watcher().recorder.trace().map(|it| it.inject(request))
        {
            attempt.note(|log| log.span_id = Some(id));
            *request = traced.into();
        }
        Step::Done
    }
}
