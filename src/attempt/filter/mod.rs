//! The features that act on an attempt. Each is a `Filter` in a file of its own.

mod agree;
mod caller;
mod format_check;
mod hooks;
mod idempotency_key;
mod json_check;
mod rate;
mod release_body;
mod set;
mod success_if;
mod trace;
mod unauthorized;

use hooks::Filter;
pub use hooks::Step;

use super::state::Attempt;
use crate::location::{Handling, Location};
use crate::response::{Failure, Response};

/// The filters that see a request, and those that see a response, each in their order.
const PHASES: [&[&dyn Filter]; 2] = [
    &[&rate::RateLimit, &idempotency_key::IdempotencyKey, &trace::TraceHeaders, &caller::Caller],
    &[
        &idempotency_key::IdempotencyKey,
        &unauthorized::Unauthorized,
        &json_check::JsonIndex,
        &json_check::JsonCheck,
        &success_if::SuccessIf,
        // `JUDGES` counts the filters above.
        &format_check::FormatCheck,
        &set::SetValues,
        &agree::Agree,
        &release_body::ReleaseBody,
    ],
];

pub const REQUEST: usize = 0;
pub const RESPONSE: usize = 1;

const JUDGES: usize = 5;

/// A task that has no request of its own passes the response filters in two stages.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// These decide whether a response is a success. They see each page, and each entry that may be used.
    Judge,
    /// These see only the response that becomes the task's own.
    Take,
}

/// Returns the filters of a `phase` that apply to an attempt. The others cost it nothing.
#[inline]
pub fn of(attempt: &Attempt, phase: usize) -> impl Iterator<Item = &'static dyn Filter> + use<> {
    indexes(attempt, phase).iter().map(move |&index| PHASES[phase][index])
}

pub fn must_see_hits(location: &Location, handling: &Handling) -> bool {
    PHASES[RESPONSE].iter().any(|it| it.must_see_hits() && it.applies(location, handling))
}

pub async fn apply(
    attempt: &Attempt,
    stage: Stage,
    response: &mut Response,
) -> Result<(), Failure> {
    for &index in indexes(attempt, RESPONSE) {
        if (index < JUDGES) == (stage == Stage::Judge) {
            if let Step::Wait(future) = PHASES[RESPONSE][index].response(attempt, response) {
                future.await?;
            }
        }
    }
    Ok(())
}

#[inline]
fn indexes(attempt: &Attempt, phase: usize) -> &'static [usize] {
    match attempt.handling.filters[phase].get() {
        Some(indexes) => indexes,
        None => find_indexes(attempt, phase),
    }
}

#[cold]
fn find_indexes(Attempt { job, handling, .. }: &Attempt, phase: usize) -> &'static [usize] {
    let all = PHASES[phase];
    let applies = |&index: &usize| {
        all[index].applies(job.location, handling) && !(handling.is_sender && phase == RESPONSE)
    };
    handling.filters[phase].get_or_init(|| (0..all.len()).filter(applies).collect())
}
