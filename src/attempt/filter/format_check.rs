//! Fails a success whose body the format cannot use, and keeps the body in the form that it uses.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::location::{Handling, Location};
use crate::response::Response;

pub struct FormatCheck;

impl Filter for FormatCheck {
    fn applies(&self, location: &Location, handling: &Handling) -> bool {
        location.needs.check && !handling.hidden
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(response.ok, async {
            let checked = attempt.job.location.format.check(response.body.to_bytes()).await?;
            if attempt.handling.reads_body {
                // The programs of later filters read the whole body.
                response.document();
            }
            response.body.replace(checked);
            Ok(())
        })
    }
}
