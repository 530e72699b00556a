//! `fanout_agree`: gives each success the vote by which it is compared with the others.

use super::hooks::{Filter, Step};
use crate::attempt::state::Attempt;
use crate::attempt::values::Subject;
use crate::location::{Handling, Location};
use crate::program::Digest;
use crate::response::{Response, Vote};

pub struct Agree;

impl Filter for Agree {
    fn applies(&self, _: &Location, handling: &Handling) -> bool {
        handling.agree.is_some()
    }

    fn response<'a>(&self, attempt: &'a Attempt, response: &'a mut Response) -> Step<'a> {
        Step::when(response.ok, async {
            let call = attempt.handling.agree.as_ref().expect("the filter applies");
            let digest = attempt.job.try_run(call, Subject::of(attempt, response)).await?;
            response.vote = Some(digest.and_then(|Digest(it)| it).map_or(Vote::Void, Vote::For));
            Ok(())
        })
    }
}
