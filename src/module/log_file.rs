//! nginx's files and syslog, as `fanout_log` wants them.

use std::cell::Cell;
use std::io;

use crate::log::{Level, Writer};
use crate::nginx::log::ErrorLog;
use crate::nginx::log_file::{OpenFile, Syslog};
use crate::telemetry::LogFile;
use crate::throttle::Seldom;

/// An append of any size is whole, so this only bounds what a client can make of one line.
const FILE: usize = 64 * 1024;

pub struct Destination {
    /// As it was written.
    name: String,
    kind: Kind,
    /// The lines lost since the last message about it.
    lost: Cell<usize>,
    message: Seldom<60>,
}

pub enum Kind {
    File(OpenFile),
    Syslog(Syslog),
}

impl Destination {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, lost: Cell::new(0), message: Seldom::default() }
    }

    fn lose(&self, lines: usize, level: Level, error: io::Error) {
        self.lost.set(self.lost.get() + lines);
        if self.message.is_due() {
            let (name, lost) = (&self.name, self.lost.take());
            ErrorLog::main()
                .write(level, format_args!("fanout_log \"{name}\" lost {lost} lines: {error}"));
        }
    }
}

impl LogFile for Destination {
    /// Past `PIPE_BUF`, the writes of several workers to a pipe can mix. Syslog servers take as much.
    fn limit(&self) -> usize {
        if matches!(&self.kind, Kind::File(file) if file.is_regular()) {
            FILE
        } else {
            libc::PIPE_BUF
        }
    }

    fn write(&self, lines: &[u8]) {
        let each = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        match &self.kind {
            Kind::File(file) => {
                file.append(lines).unwrap_or_else(|it| self.lose(each.count(), Level::Alert, it));
            }
            Kind::Syslog(server) => {
                each.for_each(|it| {
                    server.send(it).unwrap_or_else(|it| self.lose(1, Level::Warn, it))
                });
            }
        }
    }
}
