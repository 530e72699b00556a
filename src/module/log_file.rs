//! Writes the lines of `fanout_log` to one of nginx's files, or to syslog.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::{Duration, Instant};

use crate::log::{Level, Writer};
use crate::nginx::log::ErrorLog;
use crate::nginx::log_file::{OpenFile, Syslog};
use crate::telemetry::LogFile;
use crate::throttle::RateLimited;

/// An append of any size is atomic, so this only limits how long a client can make one line.
const MAX_FILE_WRITE: usize = 64 * 1024;

/// Nothing is written for this long after a failure, since nginx would log every failed write.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

pub struct LogTarget {
    /// The path or the syslog address, as the directive gives it.
    name: String,
    kind: LogKind,
    failed: Cell<Option<Instant>>,
    /// The number of lines lost since the last report, and the reason for the latest loss.
    lost: Cell<usize>,
    reason: RefCell<String>,
    message: RateLimited<60>,
}

pub enum LogKind {
    File(OpenFile),
    Syslog(Syslog),
}

impl LogTarget {
    pub fn new(name: String, kind: LogKind) -> Self {
        let (failed, lost, reason, message) = Default::default();
        Self { name, kind, failed, lost, reason, message }
    }

    fn send(&self, lines: &[u8], send: impl FnOnce() -> io::Result<()>) {
        let is_paused = self.failed.get().is_some_and(|since| since.elapsed() < FAILURE_PAUSE);
        let sent = (!is_paused).then(send);
        if !matches!(sent, Some(Ok(()))) {
            self.lost.set(self.lost.get() + memchr::memchr_iter(b'\n', lines).count());
        }
        if let Some(Err(error)) = sent {
            self.failed.set((error.kind() != io::ErrorKind::WouldBlock).then(Instant::now));
            self.reason.replace(error.to_string());
        }
        if self.lost.get() > 0 && self.message.is_due() {
            self.report();
        }
    }

    /// A file that cannot be written is an alert, as for `access_log`. A reader that is behind is not.
    fn report(&self) {
        let is_broken = matches!(self.kind, LogKind::File(_)) && self.failed.get().is_some();
        let level = if is_broken { Level::Alert } else { Level::Warn };
        let (name, lost, reason) = (&self.name, self.lost.take(), self.reason.borrow());
        ErrorLog::main()
            .write(level, format_args!("fanout_log \"{name}\" lost {lost} lines: {reason}"));
    }
}

impl Drop for LogTarget {
    fn drop(&mut self) {
        if self.lost.get() > 0 {
            self.report();
        }
    }
}

impl LogFile for LogTarget {
    /// Past `PIPE_BUF`, the writes of several workers to a pipe can mix. Syslog servers accept that size.
    fn limit(&self) -> usize {
        match &self.kind {
            LogKind::File(file) if file.is_regular() => MAX_FILE_WRITE,
            _ => libc::PIPE_BUF,
        }
    }

    fn write(&self, lines: &[u8]) {
        match &self.kind {
            LogKind::File(file) => self.send(lines, || file.append(lines)),
            LogKind::Syslog(server) => {
                for line in lines.split_inclusive(|&byte| byte == b'\n') {
                    self.send(line, || server.send(line.trim_ascii_end()));
                }
            }
        }
    }
}
