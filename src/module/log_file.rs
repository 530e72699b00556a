//! Writes the lines of `fanout_log` to one of nginx's files, or to syslog.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::log::{Level, Writer};
use crate::nginx::driver;
use crate::nginx::log::ErrorLog;
use crate::nginx::log_file::{OpenFile, Syslog};
use crate::nginx::timer::Sleep;
use crate::runtime;
use crate::telemetry::LogFile;
use crate::throttle::RateLimited;

/// An append of any size is atomic, so this only limits how long a client can make one line.
const MAX_FILE_WRITE: usize = 64 * 1024;

/// Nothing is written for this long after a failure, since nginx would log every failed write.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

/// A burst can fill a pipe before even a fast reader has had a turn. So this many bytes may wait
/// for a pipe, which is tried again at this interval.
const MAX_BACKLOG: usize = 4 << 20;
const RETRY: Duration = Duration::from_millis(2);

/// A worker that is exiting goes on writing its backlog for this long.
const LAST_CALL: Duration = Duration::from_secs(1);

pub struct LogTarget {
    /// The path or the syslog address, as the directive gives it.
    name: String,
    kind: LogKind,
    failed: Cell<Option<Instant>>,
    /// The writes that a pipe has not taken yet, and the sum of their sizes.
    backlog: RefCell<VecDeque<Box<[u8]>>>,
    backlog_size: Cell<usize>,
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
    pub fn new(name: String, kind: LogKind) -> Rc<Self> {
        let (failed, backlog, backlog_size, lost, reason, message) = Default::default();
        Rc::new(Self { name, kind, failed, backlog, backlog_size, lost, reason, message })
    }

    /// Returns false if the reader is behind. Lines that fail for any other reason are lost.
    fn send(&self, lines: &[u8], send: impl FnOnce() -> io::Result<()>) -> bool {
        let is_paused = self.failed.get().is_some_and(|since| since.elapsed() < FAILURE_PAUSE);
        match (!is_paused).then(send) {
            Some(Ok(())) => self.lose(&[]),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Some(Err(error)) => {
                self.failed.set(Some(Instant::now()));
                self.reason.replace(error.to_string());
                self.lose(lines);
            }
            None => self.lose(lines),
        }
        true
    }

    fn append(self: &Rc<Self>, file: &OpenFile, lines: &[u8]) {
        let has_backlog = self.backlog_size.get() > 0;
        if !has_backlog && self.send(lines, || file.append(lines)) {
            return;
        }
        if self.backlog_size.get() + lines.len() > MAX_BACKLOG {
            return self.lose_to_reader(lines);
        }
        self.backlog.borrow_mut().push_back(lines.into());
        self.backlog_size.set(self.backlog_size.get() + lines.len());
        if !has_backlog {
            driver::spawn(self.clone().write_backlog());
        }
    }

    async fn write_backlog(self: Rc<Self>) {
        let LogKind::File(file) = &self.kind else { unreachable!("only a file has a backlog") };
        let mut last_call = None;
        while self.backlog_size.get() > 0 {
            Sleep::after(RETRY).await;
            last_call = last_call.or(runtime::shutdown().map(|_| Instant::now() + LAST_CALL));
            let is_late = last_call.is_some_and(|end| end <= Instant::now());

            let mut backlog = self.backlog.borrow_mut();
            while let Some(lines) = backlog.front() {
                match self.send(lines, || file.append(lines)) {
                    true => {}
                    false if is_late => self.lose_to_reader(lines),
                    false => break,
                }
                self.backlog_size.set(self.backlog_size.get() - lines.len());
                backlog.pop_front();
            }
        }
        self.backlog.take();
    }

    fn lose_to_reader(&self, lines: &[u8]) {
        self.failed.set(None);
        self.reason.replace("the reader is behind".into());
        self.lose(lines);
    }

    /// Counts `lines` as lost, and reports all that are lost if that is due.
    fn lose(&self, lines: &[u8]) {
        self.lost.set(self.lost.get() + memchr::memchr_iter(b'\n', lines).count());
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
        self.backlog.take().iter().for_each(|lines| self.lose_to_reader(lines));
        if self.lost.get() > 0 {
            self.report();
        }
    }
}

impl LogFile for Rc<LogTarget> {
    /// Past `PIPE_BUF`, the writes of several workers to a pipe can mix. Syslog servers accept that size.
    fn limit(&self) -> usize {
        match &self.kind {
            LogKind::File(file) if file.is_regular() => MAX_FILE_WRITE,
            _ => libc::PIPE_BUF,
        }
    }

    fn write(&self, lines: &[u8]) {
        match &self.kind {
            LogKind::File(file) => self.append(file, lines),
            LogKind::Syslog(server) => {
                for line in lines.split_inclusive(|&byte| byte == b'\n') {
                    if !self.send(line, || server.send(line.trim_ascii_end())) {
                        self.lose_to_reader(line);
                    }
                }
            }
        }
    }
}
