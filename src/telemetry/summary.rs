//! What the `$fanout_*` variables say.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::engine::{Record, TaskId};

/// `$fanout_failed_tasks` is cut here, to fit in the header buffer of a proxy in front.
const MAX_NAMES: usize = 2048;

/// Keys may be a client's text, and the variable may go into a header.
const UNSAFE: &AsciiSet = &CONTROLS.add(b',').add(b'%');

/// How a request's fan-out stands, up to its answer.
pub struct Summary {
    succeeded: Cell<usize>,
    /// Keys, in declared order.
    failed: RefCell<BTreeMap<(usize, TaskId), Rc<str>>>,
    started: Instant,
    time: Cell<Option<Duration>>,
}

impl Summary {
    pub fn new() -> Self {
        let (succeeded, failed, time) = Default::default();
        Self { succeeded, failed, started: Instant::now(), time }
    }

    pub(super) fn count(&self, task: TaskId, record: &Record) {
        if self.time.get().is_some() {
            return;
        }
        if record.outcome.succeeded() {
            self.succeeded.set(self.succeeded.get() + 1);
        } else if record.outcome.failed() {
            self.failed.borrow_mut().insert((record.group, task), record.key.clone());
        }
    }

    pub fn succeeded(&self) -> usize {
        self.succeeded.get()
    }

    pub fn failed(&self) -> usize {
        self.failed.borrow().len()
    }

    pub(super) fn stop_clock(&self) {
        self.time.set(Some(self.started.elapsed()));
    }

    pub fn seconds(&self) -> String {
        let time = self.time.get().unwrap_or_else(|| self.started.elapsed());
        format!("{}.{:03}", time.as_secs(), time.subsec_millis())
    }

    pub fn failed_tasks(&self) -> String {
        let (mut names, mut size) = (Vec::new(), 0);
        for key in self.failed.borrow().values() {
            let name = utf8_percent_encode(key, UNSAFE).to_string();
            size += name.len() + 1;
            if size > MAX_NAMES {
                names.push("...".into());
                break;
            }
            names.push(name);
        }
        names.join(",")
    }
}
