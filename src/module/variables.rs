//! The `$fanout_*` variables.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nginx_sys::{ngx_http_request_t, ngx_http_variable_value_t, ngx_int_t};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::engine::{Record, TaskId};
use crate::nginx::conf::Conf;
use crate::nginx::request::Request;
use crate::nginx::{NoMemory, guard};

/// `$fanout_failed_tasks` is cut here, to fit in the header buffer of a proxy in front.
const MAX_NAMES: usize = 2048;

/// Keys may be a client's text, and the variable may go into a header.
const UNSAFE: &AsciiSet = &CONTROLS.add(b',').add(b'%');

type Getter = fn(&Summary) -> String;

const VARIABLES: [(&str, Getter); 4] = [
    ("fanout_succeeded", |summary| summary.succeeded.get().to_string()),
    ("fanout_failed", |summary| summary.failed.borrow().len().to_string()),
    ("fanout_failed_tasks", Summary::failed_tasks),
    ("fanout_time", Summary::seconds),
];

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

    pub fn count(&self, task: TaskId, record: &Record) {
        if record.outcome.succeeded() {
            self.succeeded.set(self.succeeded.get() + 1);
        } else if record.outcome.failed() {
            self.failed.borrow_mut().insert((record.group, task), record.key.clone());
        }
    }

    pub fn stop_clock(&self) {
        self.time.set(Some(self.started.elapsed()));
    }

    fn seconds(&self) -> String {
        let time = self.time.get().unwrap_or_else(|| self.started.elapsed());
        format!("{}.{:03}", time.as_secs(), time.subsec_millis())
    }

    fn failed_tasks(&self) -> String {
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

pub fn add(conf: &Conf) -> Result<(), NoMemory> {
    let mut variables = VARIABLES.iter().enumerate();
    variables.try_for_each(|(index, (name, _))| conf.add_variable(name, Some(get), index))
}

unsafe extern "C" fn get(
    r: *mut ngx_http_request_t,
    value: *mut ngx_http_variable_value_t,
    index: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request, and the place for the result.
    let (request, value) = unsafe { (Request::new(r), &mut *value) };
    super::status(guard(|| {
        let text = request.attached().map(|summary| VARIABLES[index].1(&summary));
        request.set_variable(value, text.as_deref()).is_ok()
    }))
}
