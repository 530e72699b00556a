//! What all attempts of one job share.

use std::cell::{Cell, OnceCell};
use std::rc::{Rc, Weak};
use std::time::Instant;

use foldhash::HashMap;

use super::bodies::Bodies;
use super::tokens::Tokens;
use crate::limit::{Limit, Pressure};
use crate::location::{Location, Settings};
use crate::log::Log;
use crate::program::{Document, Input};
use crate::proto::Bind;
use crate::request::{Scope, Set, Snapshot};
use crate::runtime;
use crate::telemetry::{Recorder, Stopwatch};

pub struct JobContext {
    pub location: &'static Location,
    pub snapshot: Snapshot,
    pub recorder: Recorder<'static>,
    /// The job has one only if something will show the timings of its attempts.
    pub stopwatch: Option<Box<Stopwatch>>,
    /// When the fan-out started. All of its times count from here.
    pub epoch: Cell<Instant>,
    /// When the client will stop waiting, if it has said.
    pub client_deadline: Option<Instant>,
    /// Whether the answer has been made, so that no more bodies will be shown.
    pub is_answered: Cell<bool>,
    /// What the job keeps from others while its tasks go on: a client's slot, and a permit to
    /// outlive its client.
    pub slot: Cell<Option<&'static Pressure>>,
    pub permit: Cell<Option<&'static Pressure>>,
    /// Counts the attempts that the worker holds back.
    pub held_back: Cell<usize>,
    /// The `Idempotency-Key` of the first task, if the job is stored.
    pub first_key: Cell<Option<u128>>,
    /// This is set if the job's one task comes from the spool.
    pub stored: Option<Box<StoredValues>>,
    pub bodies: Bodies,
    pub(super) tokens: Tokens,
    /// A shared attempt has a context of its own. This is that of the job which began it.
    leader: Weak<Self>,
    /// The `fanout_set` variables, and the documents of those that a program has read.
    pub(super) sets: Vec<Set<'static>>,
    pub(super) documents: Vec<OnceCell<Document>>,
    pub(super) bind: Option<Rc<Bind>>,
    /// `fanout_max_buffered` applies twice: to the kept bodies, and to those not yet decoded.
    pub(super) budget: Rc<Limit>,
    pub(super) coded_budget: OnceCell<Rc<Limit>>,
}

/// The values that the programs of a task from the spool read, since it has no client request.
pub struct StoredValues {
    /// What the log calls the task's directive.
    pub label: Rc<str>,
    /// The variables that had a value when the job was stored, by name.
    pub arguments: HashMap<String, Input>,
}

impl JobContext {
    #[inline(always)]
    pub fn new(
        location: &'static Location,
        snapshot: Snapshot,
        recorder: Recorder<'static>,
    ) -> Self {
        let scope = Scope { variables: &snapshot.variables, ..Scope::default() };
        let bind = location.bind.as_ref().and_then(|bind| bind.evaluate(&scope, &recorder.log));
        Self::with_bind(location, snapshot, recorder, bind)
    }

    /// Makes the context of an attempt that may outlive this job. It has none of the client's values.
    pub(super) fn for_shared_attempt(self: &Rc<Self>) -> Rc<Self> {
        let recorder =
            Recorder { counters: self.recorder.counters, ..Recorder::new(self.log().clone()) };
        let snapshot = Snapshot { depth: self.snapshot.depth, ..Snapshot::default() };
        let own = Self::with_bind(self.location, snapshot, recorder, self.bind.clone());
        Rc::new(Self {
            slot: self.slot.clone(),
            permit: self.permit.clone(),
            leader: Rc::downgrade(self),
            ..own
        })
    }

    /// Returns the job whose logs and trace an attempt belongs to.
    pub(super) fn watcher(self: &Rc<Self>) -> Rc<Self> {
        self.leader.upgrade().unwrap_or_else(|| self.clone())
    }

    #[inline(always)]
    fn with_bind(
        location: &'static Location,
        snapshot: Snapshot,
        recorder: Recorder<'static>,
        bind: Option<Rc<Bind>>,
    ) -> Self {
        let shows_timings = location.needs.timings || location.settings.report_timing;
        let is_timed = shows_timings || recorder.wants_attempts();
        let sets = location.sets();

        Self {
            stopwatch: is_timed.then(|| Stopwatch::new(shows_timings).into()),
            client_deadline: snapshot.timeout.map(|timeout| runtime::now() + timeout),
            epoch: recorder.summary.started.into(),
            is_answered: Cell::new(false),
            slot: Cell::new(None),
            permit: Cell::new(None),
            held_back: Cell::new(0),
            first_key: Cell::new(None),
            stored: None,
            bodies: Bodies::default(),
            sets: sets.iter().map(|set| Set { name: &set.name, ..Set::default() }).collect(),
            documents: sets.iter().map(|_| OnceCell::new()).collect(),
            tokens: Tokens::default(),
            leader: Weak::new(),
            bind,
            budget: Limit::new(location.settings.max_buffered),
            coded_budget: OnceCell::new(),
            location,
            snapshot,
            recorder,
        }
    }

    pub fn settings(&self) -> &'static Settings {
        &self.location.settings
    }

    pub fn log(&self) -> &Log {
        &self.recorder.log
    }

    /// Whether the client has given a timeout, and that has passed.
    pub fn is_overdue(&self) -> bool {
        self.client_deadline.is_some_and(|end| end <= runtime::now())
    }
}
