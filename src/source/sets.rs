//! Computes the `fanout_set` values that come from the client's request or from a whole group, and runs
//! the answer's program. A filter computes the values of a single task.

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::OnceCell;

use super::refusal::Refusal;
use super::upload;
use crate::attempt::{JobContext, Subject};
use crate::engine::{Results, TaskId};
use crate::location::{Call, RequestPart, TaskList};
use crate::memory::{self, Buffer};
use crate::program::{Document, Error, Input, Json};
use crate::request::arguments_json;

pub struct GroupValues<'a> {
    job: &'a JobContext,
    list: &'a TaskList,
    /// Each group that is a source of values has a cell here, which is set once they are taken.
    taken: HashMap<usize, OnceCell<()>>,
}

/// Groups whose values can be taken, each with its tasks and their bodies.
pub type DueGroups = Vec<(usize, Vec<TaskId>, Input)>;

impl<'a> GroupValues<'a> {
    pub fn new(job: &'a JobContext, list: &'a TaskList) -> Self {
        let sources = list.groups.iter().enumerate().filter(|(_, it)| it.handling.feeds_group);
        Self { job, list, taken: sources.map(|(index, _)| (index, OnceCell::new())).collect() }
    }

    /// Returns those of `groups` whose values are ready and have not been taken yet.
    pub fn due(&self, groups: &[usize], results: &Results) -> DueGroups {
        let bodies = |index| self.job.bodies.of_group(results, index, &self.list.groups[index]);
        let due = groups.iter().filter(|index| !self.taken[index].initialized());
        due.filter_map(|&index| Some((index, results.group(index).collect(), bodies(index)?)))
            .collect()
    }

    pub async fn take(&self, due: DueGroups) -> Result<(), Error> {
        for (index, tasks, input) in due {
            let (group, no_text) = (&self.list.groups[index], Bytes::new());
            let subject = Subject { input, label: group.name.as_deref(), ..Subject::default() };
            let take = || self.job.take_values(&group.from_group, &no_text, &subject);
            self.taken[&index].get_or_try_init(take).await?;
            if self.list.shape.is_none() || self.job.is_answered.get() {
                tasks.into_iter().for_each(|task| self.job.bodies.set(task, None));
            }
        }
        Ok(())
    }

    /// Runs the program of `fanout_format jq`.
    pub async fn shape(&self, call: &Call, results: &Results) -> Result<Bytes, Error> {
        let (TaskList { groups, shape_awaits, .. }, job) = (self.list, self.job);
        self.take(self.due(shape_awaits, results)).await?;

        let input = job.bodies.all(results, groups).await;
        let mut subject = Subject { input, ..Subject::default() };
        if call.reads_result() {
            let headers = &job.settings().report_headers;
            subject.result = job.bodies.results(results, groups, headers).await;
        }
        let Json(text) = job.run(call, subject).await?;
        Ok(Buffer::try_from(text)?.freeze())
    }

    /// Frees the parsed bodies, unless a task that is still running may need a value from them.
    pub fn on_answer(&self) {
        let is_taken = |index: &usize| self.taken[index].initialized();
        if self.list.groups.iter().flat_map(|group| &group.awaits).all(is_taken) {
            self.job.bodies.clear();
        }
    }
}

/// Takes the values of the client's body and of its arguments.
pub async fn read_request(job: &JobContext, list: &TaskList) -> Result<(), Refusal> {
    let (body, arguments) = (OnceCell::new(), OnceCell::new());
    for (part, setters) in &list.from_request {
        let document = match *part {
            RequestPart::Body => body.get_or_try_init(|| read_body(job)).await?,
            RequestPart::Arguments(slot) => {
                let json = || arguments_json(job.scope(None).value(slot).unwrap_or_default().bytes);
                arguments.get_or_init(async || Document::new(memory::adopt(json()))).await
            }
        };
        let subject = Subject { input: Input::Document(document.clone()), ..Subject::default() };
        job.take_values(setters, document.bytes(), &subject).await.map_err(
            |error| match error {
                Error::Late(..) => Refusal::Late(error),
                _ => Refusal::Overloaded(error.into()),
            },
        )?;
    }
    Ok(())
}

async fn read_body(job: &JobContext) -> Result<Document, Refusal> {
    let (body, limit) = (job.snapshot.body.clone(), job.settings().max_buffered);
    let document = Document::new(upload::read(body, &job.snapshot, limit, "request's body").await?);
    document.index().await?.ok_or(Refusal::NotJson)?;
    Ok(document)
}
