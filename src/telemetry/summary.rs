//! The values of the `$fanout_*` variables.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::text;
use crate::engine::{self, Record, Results, TaskId};
use crate::runtime;

/// `$fanout_failed_tasks` is cut here, to fit in the header buffer of a proxy in front.
const MAX_NAMES: usize = 2048;

/// Keys may be a client's text, and the variable may go into a header.
const UNSAFE: &AsciiSet = &CONTROLS.add(b',').add(b'%');

/// `$fanout_server_timing` shows this many tasks, and cuts each key at `MAX_KEY` bytes.
const SLOWEST: usize = 20;
const MAX_KEY: usize = 40;

/// These cannot stand in a quoted string, or would mislead a careless parser of the list.
const UNQUOTABLE: &AsciiSet = &UNSAFE.add(b'"').add(b'\\').add(b';');

/// A task's time, and its key.
type Ranked = (Reverse<Duration>, Rc<str>);

/// The state of a request's fan-out. It stops changing when the answer is due.
pub struct Summary {
    succeeded: Cell<usize>,
    /// The keys of the failed tasks, in the order of their declaration.
    failed: RefCell<BTreeMap<(usize, TaskId), Rc<str>>>,
    /// This is `None` unless `$fanout_server_timing` is in use.
    slowest: Option<RefCell<Vec<Ranked>>>,
    pub started: Instant,
    time: Cell<Option<Duration>>,
}

impl Summary {
    pub fn new(ranks: bool) -> Self {
        let (succeeded, failed, time) = Default::default();
        let slowest = ranks.then(RefCell::default);
        Self { succeeded, failed, slowest, started: runtime::now(), time }
    }

    pub(super) fn count(&self, task: TaskId, record: &Record) {
        if self.time.get().is_some() {
            return;
        }
        if record.outcome.succeeded() {
            self.succeeded.set(self.succeeded.get() + 1);
        } else if record.outcome.failed() {
            self.failed.borrow_mut().insert((record.group, task), record.variable_key());
        }
    }

    pub fn succeeded(&self) -> usize {
        self.succeeded.get()
    }

    pub fn failed(&self) -> usize {
        self.failed.borrow().len()
    }

    pub(super) fn settle(&self, results: &Results) {
        self.time.set(Some(self.started.elapsed()));
        let Some(slowest) = &self.slowest else { return };

        let started = results.iter().filter(|task| task.started.is_some());
        let mut tasks = Vec::from_iter(started.map(|task| (Reverse(task.time()), task)));
        if tasks.len() > SLOWEST {
            tasks.select_nth_unstable_by_key(SLOWEST, |(time, _)| *time);
        }
        tasks.truncate(SLOWEST);
        let mut slowest = slowest.borrow_mut();
        *slowest = tasks.into_iter().map(|(time, task)| (time, task.variable_key())).collect();
        slowest.sort_unstable();
    }

    /// A metric's name must be a token. A key that is not a token goes into the description.
    pub fn server_timing(&self) -> String {
        let Some(slowest) = &self.slowest else { return String::new() };
        let metric = |(Reverse(time), key): &Ranked| {
            let key = text::prefix(engine::label(key), MAX_KEY);
            let name = key.replace(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c), "_");
            // This cuts the time off as a report does, so that the two never differ by a rounding.
            let time = time.as_micros() as f64 / 1e3;
            if name == key && !name.is_empty() {
                return format!("{name};dur={time:.3}");
            }
            let key = utf8_percent_encode(key, UNQUOTABLE).to_string();
            format!("{name:_<1};dur={time:.3};desc=\"{}\"", text::prefix(&key, MAX_KEY))
        };
        slowest.borrow().iter().map(metric).collect::<Vec<_>>().join(", ")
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
