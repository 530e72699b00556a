//! The features that act on an attempt. Each is a `Filter` in a file of its own.

mod agree;
mod caller;
mod format_check;
mod hooks;
mod idempotency_key;
mod json_check;
mod release_body;
mod set;
mod success_if;
mod trace;

use hooks::Filter;
pub use hooks::Step;

use super::state::Attempt;

/// Every filter, in the order in which they see a request, and then its response.
const ALL: &[&dyn Filter] = &[
    &idempotency_key::IdempotencyKey,
    &trace::TraceHeaders,
    &caller::Caller,
    &json_check::JsonCheck,
    &success_if::SuccessIf,
    &format_check::FormatCheck,
    &set::SetValues,
    &agree::Agree,
    &release_body::ReleaseBody,
];

/// The filters that apply to an attempt. The others cost it nothing.
#[inline]
pub fn of(attempt: &Attempt) -> impl Iterator<Item = &'static dyn Filter> + use<> {
    let applies = |&index: &usize| ALL[index].applies(attempt.job.location, attempt.handling);
    let indexes = attempt.handling.filters.get_or_init(|| (0..ALL.len()).filter(applies).collect());
    indexes.iter().map(|&index| ALL[index])
}
