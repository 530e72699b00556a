//! `fanout_success_if`: a program may reject a response whose status is good.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::location::{Handling, Location};
use crate::program::Truth;
use crate::response::Response;

pub struct SuccessIf;

impl Filter for SuccessIf {
    fn applies(&self, _: &Location, handling: &Handling) -> bool {
        handling.success_if.is_some()
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(response.ok, async {
            let call = attempt.handling.success_if.as_ref().expect("the filter applies");
            let truth = attempt.job.try_run(call, Subject::of(attempt, response)).await?;
            response.ok = matches!(truth, Some(Truth(true)));
            response.rejected = !response.ok;
            Ok(())
        })
    }
}
