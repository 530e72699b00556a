//! The spool's errors. A client may read their messages, so none names a path.

use std::io;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the spool has version {0}, from a newer release")]
    Newer(i64),
    #[error("the spool is damaged: {0}")]
    Damaged(String),
    #[error("the spool has reached its max_size ({0} bytes)")]
    Full(u64),
    #[error("the spool's disk is full")]
    DiskFull,
    #[error("the spool's disk is not keeping up")]
    Behind,
    #[error("the spool has failed: {0}")]
    Failed(String),
}

impl Error {
    /// After a fatal error, nothing more may be written to the spool.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Newer(_) | Self::Damaged(_))
    }

    pub(super) fn failed(error: impl ToString) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{CannotOpen, DatabaseCorrupt, DiskFull, NotADatabase};

        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => Self::Damaged(error.to_string()),
            Some(DiskFull) => Self::DiskFull,
            Some(CannotOpen) => Self::failed("cannot open the database"),
            _ => Self::failed(error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        Self::failed(error)
    }
}
