//! The id of a stored job.

use std::fmt;

/// The secret makes the id impossible to guess. The id also holds the row, so the spool needs no index
/// of secrets, in which each new job would change a different page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId {
    pub row: i64,
    pub(super) secret: u128,
}

impl JobId {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(text).ok()?;
        let (secret, row) = text.split_at_checked(32)?;
        let secret = u128::from_str_radix(secret, 16).ok()?;
        let row = u64::from_str_radix(row, 16).ok()? ^ secret as u64;
        Some(Self { row: row as i64, secret }).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}{:016x}", self.secret, self.row as u64 ^ self.secret as u64)
    }
}
