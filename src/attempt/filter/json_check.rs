//! Finds out whether a body is JSON. That is cheapest now, while it is in the processor's cache.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::location::{Call, Handling, Location};
use crate::proto::Media;
use crate::response::Response;

pub struct JsonCheck;

/// Does the check for a body that a program will read, in the same pass that indexes it.
pub struct JsonIndex;

impl Filter for JsonIndex {
    fn applies(&self, location: &Location, handling: &Handling) -> bool {
        location.needs.json && handling.calls().any(Call::reads_body)
    }

    fn response<'a>(&self, _: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(response.ok && response.media == Media::Json, async {
            if let Some(index) = response.document().index().await? {
                response.json_range.get_or_init(|| Some(index.value()));
            }
            Ok(())
        })
    }
}

impl Filter for JsonCheck {
    fn applies(&self, location: &Location, _: &Handling) -> bool {
        location.needs.json
    }

    /// An entry has the result of the check, or else the format makes it.
    fn must_see_hits(&self) -> bool {
        false
    }

    fn response<'a>(&self, _: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(!response.check_small_json(), async {
            response.json().await;
            Ok(())
        })
    }
}
