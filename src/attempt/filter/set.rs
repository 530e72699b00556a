//! `fanout_set`: takes values from the body of a success.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::location::{Handling, Location};
use crate::response::Response;

pub struct SetValues;

impl Filter for SetValues {
    fn applies(&self, _: &Location, handling: &Handling) -> bool {
        !handling.from_task.is_empty()
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(response.ok, async {
            let (text, subject) = (response.document().bytes(), Subject::of(attempt, response));
            Ok(attempt.job.take_values(&attempt.handling.from_task, text, &subject).await?)
        })
    }
}
