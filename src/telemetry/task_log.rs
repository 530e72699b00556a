//! One `fanout_log`. It gathers whole lines, since a write for each would cost more than the line.

use std::cell::{OnceCell, RefCell};

use super::text::TextWriter;
use crate::response::Outcome;

pub trait LogFile {
    /// The most that one write can hold and still arrive in one piece.
    fn limit(&self) -> usize;

    /// Each line ends with a line feed.
    fn write(&self, lines: &[u8]);
}

pub struct TaskLog {
    file: Box<dyn LogFile>,
    only_failed: bool,
    /// The file's, which is not open while the configuration is read.
    limit: OnceCell<usize>,
    /// Empty whenever nginx has control, so that it may reopen the file.
    lines: RefCell<Vec<u8>>,
}

impl TaskLog {
    pub fn new(file: Box<dyn LogFile>, only_failed: bool) -> Self {
        Self { file, only_failed, limit: OnceCell::new(), lines: RefCell::default() }
    }

    pub(super) fn takes(&self, outcome: &Outcome) -> bool {
        !self.only_failed || outcome.failed()
    }

    /// Adds a line, with its strings cut as far as it takes to fit in one write.
    pub(super) fn add(&self, write: impl Fn(&mut TextWriter)) {
        let (most, out) =
            (*self.limit.get_or_init(|| self.file.limit()), &mut *self.lines.borrow_mut());
        let start = out.len();

        for limit in std::iter::successors(Some(most), |limit| Some(limit / 2).filter(|&it| it > 0))
        {
            out.truncate(start);
            write(&mut TextWriter { out, limit });
            if out.len() - start <= most {
                break;
            }
        }
        if out.len() > most {
            self.file.write(&out[..start]);
            out.drain(..start);
        }
    }

    pub(super) fn flush(&self) {
        let mut lines = self.lines.borrow_mut();
        if !lines.is_empty() {
            self.file.write(&lines);
            lines.clear();
        }
    }
}
