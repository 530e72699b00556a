//! The error log, for the layers that know nothing of nginx.

use std::fmt;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Emerg,
    Alert,
    Error,
    Warn,
    Notice,
    Info,
    Debug,
}

pub trait Writer {
    /// Writes one line, whatever is in `message`.
    fn write(&self, level: Level, message: fmt::Arguments);

    fn shows(&self, level: Level) -> bool;
}

#[derive(Clone)]
pub struct Log {
    writer: Rc<dyn Writer>,
    /// The level is checked once, so a debug line that is off costs only the test of this flag.
    pub debugs: bool,
}

impl Log {
    pub fn new(writer: Rc<dyn Writer>) -> Self {
        Self { debugs: writer.shows(Level::Debug), writer }
    }

    pub fn shows(&self, level: Level) -> bool {
        self.writer.shows(level)
    }

    #[cold]
    pub fn write(&self, level: Level, message: fmt::Arguments) {
        self.writer.write(level, message);
    }
}

/// Writes a debug line. The arguments are evaluated only if the line will show.
macro_rules! debug {
    ($log:expr, $($message:tt)+) => {
        if $log.debugs {
            $log.write($crate::log::Level::Debug, format_args!("fanout {}", format_args!($($message)+)));
        }
    };
}
pub(crate) use debug;
