//! Fails a success whose body the format cannot use, and keeps only the part that it can.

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
            let part = attempt.job.location.format.check(&response.body).await?;
            if attempt.handling.reads_body {
                // The programs of later filters read the whole body.
                response.document();
            }
            response.body.narrow(part);
            Ok(())
        })
    }
}
