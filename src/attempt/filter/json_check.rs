//! Finds out whether a body is JSON. That is cheapest now, while it is in the processor's cache.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::location::{Handling, Location};
use crate::response::Response;

pub struct JsonCheck;

impl Filter for JsonCheck {
    fn applies(&self, location: &Location, _: &Handling) -> bool {
        location.needs.json
    }

    fn response<'a>(&self, _: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(!response.check_small_json(), async {
            response.json().await;
            Ok(())
        })
    }
}
