//! What a job's programs make of its responses: verdicts, votes, values and the answer.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::OptionFuture;

use super::bodies::{self, Bodies};
use super::call::Call;
use super::location::{Group, TaskList};
use super::refusal::Refusal;
use super::session::Session;
use super::values::{Subject, Values, failure};
use super::worker::Runtime;
use crate::engine::{Clock, Failure, Outcome, Record, Response, Results, TaskId, Vote};
use crate::memory::Buffer;
use crate::program::{Digest, Document, Error, Input, Json, Truth};
use crate::request::list::Item;

pub struct Examiner<'a, R: Runtime> {
    session: &'a Session<'a, R>,
    list: &'a TaskList,
    pub values: Values<'a, R>,
    bodies: Bodies,
    /// Whether the answer's program may still want a body.
    will_shape: Cell<bool>,
    /// For each group that is a source, the taking of its values.
    taken: HashMap<usize, tokio::sync::OnceCell<()>>,
    epoch: Instant,
    /// For `$result`, when each task began and how many attempts it has.
    attempts: RefCell<HashMap<TaskId, (Duration, usize)>>,
}

/// The groups that are sources of values, each with its tasks and their bodies.
pub type Sources = Vec<(usize, Range<TaskId>, Input)>;

impl<'a, R: Runtime> Examiner<'a, R> {
    /// Takes the values of the client's body.
    pub async fn new(session: &'a Session<'a, R>, list: &'a TaskList) -> Result<Self, Refusal> {
        let values = Values::new(session, &list.sets);
        if !list.from_request.is_empty() {
            Box::pin(read_request(session, list, &values)).await?;
        }

        let sources = list.groups.iter().enumerate().filter(|(_, it)| !it.from_group.is_empty());
        Ok(Self {
            session,
            list,
            values,
            bodies: Bodies::default(),
            will_shape: Cell::new(list.shape.is_some()),
            taken: sources.map(|(index, _)| (index, <_>::default())).collect(),
            epoch: R::Clock::now(),
            attempts: RefCell::default(),
        })
    }

    /// Hears that a task makes an attempt.
    pub fn begin(&self, task: TaskId, group: &Group) {
        if group.reads_body {
            self.bodies.forget(task);
        }
        if group.calls().any(Call::reads_result) {
            let start = R::Clock::now() - self.epoch;
            self.attempts.borrow_mut().entry(task).or_insert((start, 0)).1 += 1;
        }
    }

    /// Judges a response that has a good status, and takes from it what the location wants.
    pub async fn examine(
        &self,
        task: TaskId,
        group: &Group,
        item: Option<&Item>,
        response: &mut Response,
    ) -> Result<(), Failure> {
        let (values, text) = (&self.values, response.body.share(&response.body));
        let document = Document::new(text.clone());
        if !text.is_empty()
            && group.reads_body
            && (self.will_shape.get() || !group.from_group.is_empty())
        {
            self.bodies.keep(task, document.clone());
        }

        let result = self.result(task, response, (!text.is_empty()).then(|| document.clone()));
        let subject =
            Subject { input: Input::Document(document), result, item, label: Some(group.label()) };

        if let Some(call) = &group.success_if {
            let truth = values.try_run(call, subject.clone()).await.map_err(failure)?;
            response.rejected = !matches!(truth, Some(Truth(true)));
            response.ok = !response.rejected;
        }
        if response.ok {
            check(self.session, group, response).await?;
            values.take(&group.from_task, &text, &subject).await.map_err(failure)?;
        }
        if let Some(call) = group.agree.as_ref().filter(|_| response.ok) {
            let digest = values.try_run(call, subject).await.map_err(failure)?;
            let digest = digest.and_then(|Digest(digest)| digest);
            response.vote = Some(digest.map_or(Vote::Void, Vote::For));
        }
        Ok(())
    }

    /// Those of `groups` whose values can be taken now, and have not been.
    pub fn sources(&self, groups: &[usize], results: &Results) -> Sources {
        let bodies = |index| self.bodies.of_group(results, index, &self.list.groups[index]);
        let due = groups.iter().filter(|index| !self.taken[index].initialized());
        due.filter_map(|&index| Some((index, results.group(index), bodies(index)?))).collect()
    }

    pub async fn take_values(&self, sources: Sources) -> Result<(), Error> {
        for (index, tasks, input) in sources {
            let (group, no_text) = (&self.list.groups[index], Bytes::new());
            let subject = Subject { input, label: group.name.as_deref(), ..Subject::default() };
            let take = || self.values.take(&group.from_group, &no_text, &subject);
            self.taken[&index].get_or_try_init(take).await?;
            if !self.will_shape.get() {
                tasks.for_each(|task| self.bodies.forget(task));
            }
        }
        Ok(())
    }

    pub async fn shape(&self, call: &Call, results: &Results) -> Result<Bytes, Error> {
        let TaskList { groups, shape_awaits, .. } = self.list;
        self.take_values(self.sources(shape_awaits, results)).await?;

        let mut subject =
            Subject { input: self.bodies.all(results, groups).await, ..<_>::default() };
        if call.reads_result() {
            let names = &self.session.location.settings.report_headers;
            subject.result = self.bodies.results(results, groups, names).await;
        }
        let Json(text) = self.values.run(call, subject).await?;
        Ok(Buffer::try_from(text)?.freeze())
    }

    /// Lets go of the bodies, unless a task that goes on may need a value from them.
    pub fn answered(&self) {
        self.will_shape.set(false);
        let is_taken = |index: &usize| self.taken[index].initialized();
        if self.list.groups.iter().flat_map(|group| &group.awaits).all(is_taken) {
            self.bodies.clear();
        }
    }

    /// `$result`, if a program reads it.
    fn result(&self, task: TaskId, response: &Response, body: Option<Document>) -> Input {
        let Some(&(start, attempts)) = self.attempts.borrow().get(&task) else {
            return Input::Null;
        };
        let is_timed = self.session.location.settings.report_timing;
        let stopwatch = self.session.tries().stopwatch.as_ref().filter(|_| is_timed);
        let record = Record {
            timings: stopwatch.map(|it| it.timings(task, it.now())).unwrap_or_default(),
            started: Some(start),
            ended: R::Clock::now() - self.epoch,
            pauses: vec![start..start; attempts - 1],
            outcome: Outcome::Responded(response.clone().into()),
            ..Record::default()
        };
        bodies::result(&record, None, body)
    }
}

/// Lets the format judge a success that it may show, and keeps the part of the body that it wants.
pub async fn check<R: Runtime>(
    session: &Session<'_, R>,
    group: &Group,
    response: &mut Response,
) -> Result<(), Failure> {
    let check =
        (!group.rules.hidden).then(|| session.location.format.check(&response.body)).flatten();
    let kept = OptionFuture::from(check).await.transpose()?;
    kept.into_iter().for_each(|part| response.body.narrow(part));
    Ok(())
}

async fn read_request<R: Runtime>(
    session: &Session<'_, R>,
    list: &TaskList,
    values: &Values<'_, R>,
) -> Result<(), Refusal> {
    let text = session.read(session.snapshot.body.clone(), "request's body").await?;
    if !Document::is_json(&text).await {
        return Err(Refusal::NotJson);
    }
    let subject = Subject { input: Input::Document(Document::new(text.clone())), ..<_>::default() };
    values.take(&list.from_request, &text, &subject).await.map_err(|error| match error {
        Error::Late(..) => Refusal::Late(error),
        _ => Refusal::Overloaded(error.into()),
    })
}
