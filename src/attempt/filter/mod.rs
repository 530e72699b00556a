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

use hooks::Filter;
pub use hooks::Step;

use super::state::Attempt;

/// The filters that see a request, and those that see a response, each in their order.
const PHASES: [&[&dyn Filter]; 2] = [
    &[&rate::RateLimit, &idempotency_key::IdempotencyKey, &trace::TraceHeaders, &caller::Caller],
    &[
        &idempotency_key::IdempotencyKey,
        &json_check::JsonIndex,
        &json_check::JsonCheck,
        &success_if::SuccessIf,
        &format_check::FormatCheck,
        &set::SetValues,
        &agree::Agree,
        &release_body::ReleaseBody,
    ],
];

pub const REQUEST: usize = 0;
pub const RESPONSE: usize = 1;

/// Returns the filters of a `phase` that apply to an attempt. The others cost it nothing.
#[inline]
pub fn of(attempt: &Attempt, phase: usize) -> impl Iterator<Item = &'static dyn Filter> + use<> {
    let all = PHASES[phase];
    let applies = |&index: &usize| all[index].applies(attempt.job.location, attempt.handling);
    let find = || (0..all.len()).filter(applies).collect();
    attempt.handling.filters[phase].get_or_init(find).iter().map(move |&index| all[index])
}
