//! A set of statuses, as a directive lists them.

use std::ops::RangeInclusive;

use http::StatusCode;

#[derive(Clone, Debug, Default)]
pub struct Statuses(pub Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
