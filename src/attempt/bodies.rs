//! The tasks' responses, in the shapes that programs read. Nothing here parses them.

use std::cell::RefCell;

use foldhash::HashMap;

use crate::engine::{Record, Results, TaskId};
use crate::location::Group;
use crate::program::{Document, Input};
use crate::proto::Media;
use crate::response::Response;
use crate::{format, memory, slices};

/// Making one result counts as this many bytes of work.
const RESULT: usize = 1024;

/// The bodies that a later program may read, kept so that it need not parse them again.
#[derive(Default)]
pub struct Bodies(RefCell<HashMap<TaskId, Document>>);

impl Bodies {
    pub fn set(&self, task: TaskId, body: Option<Document>) {
        match body {
            Some(body) => self.0.borrow_mut().insert(task, body),
            None => self.0.borrow_mut().remove(&task),
        };
    }

    pub fn clear(&self) {
        if !self.0.borrow().is_empty() {
            self.0.take();
        }
    }

    /// The bodies of a named group under their own keys, if all of its tasks have succeeded.
    pub fn of_group(&self, results: &Results, index: usize, group: &Group) -> Option<Input> {
        let is_whole = results.group(index).all(|task| results[task].outcome.succeeded());
        let member = |task| {
            let body = self.0.borrow().get(&task).cloned().map(Input::Document);
            (own_key(&results[task], group).unwrap_or_default().into(), body.unwrap_or_default())
        };
        (is_whole && !results.left_out.contains(&index))
            .then(|| Input::Object(results.group(index).map(member).collect()))
    }

    /// Makes the input of `fanout_format jq`.
    pub async fn all(&self, results: &Results, groups: &[Group]) -> Input {
        let body =
            |task| results[task].outcome.success().and_then(|response| self.shown(task, response));
        by_group(results, groups, |task| body(task).map(Input::Document).unwrap_or_default()).await
    }

    /// Makes `$results`, which shows only the headers in `names`.
    pub async fn results(&self, results: &Results, groups: &[Group], names: &[String]) -> Input {
        let body =
            |task| results[task].outcome.response().and_then(|response| self.shown(task, response));
        by_group(results, groups, |task| result(&results[task], Some(names), body(task))).await
    }

    /// As in a report, a body is JSON only if its `Content-Type` says so.
    fn shown(&self, task: TaskId, Response { body, media, .. }: &Response) -> Option<Document> {
        (!body.is_empty()).then(|| match media {
            Media::Json => {
                let mut parsed = self.0.borrow_mut();
                parsed.entry(task).or_insert_with(|| Document::new(body.to_bytes())).clone()
            }
            _ => Document::text(body.to_bytes()),
        })
    }
}

/// Makes a `$result`. It shows the headers in `names`, or all headers if that is `None`.
pub(super) fn result(task: &Record, names: Option<&[String]>, body: Option<Document>) -> Input {
    let rest = Document::new(memory::adopt(format::result(task, names)));
    let body = Vec::from_iter(body.map(|body| ("body".into(), Input::Document(body))));
    Input::Joined([Input::Document(rest), Input::Object(body)].into())
}

/// Makes an object with each task's value under its key. A named group gets a nested object.
async fn by_group(results: &Results, groups: &[Group], value: impl Fn(TaskId) -> Input) -> Input {
    let mut all = Vec::new();
    for (index, group) in groups.iter().enumerate().filter(|it| !results.left_out.contains(&it.0)) {
        let (mut own, before) = (Vec::new(), all.len());
        for task in results.group(index) {
            match own_key(&results[task], group) {
                Some(key) => own.push((key.into(), value(task))),
                None => all.push((results[task].key.to_string(), value(task))),
            }
            slices::spend(RESULT).await;
        }

        // Otherwise one result has the group's name: a single task's, or one that stands for all.
        let name = group.name.as_ref().filter(|_| all.len() == before);
        all.extend(name.map(|name| (name.to_string(), Input::Object(own))));
    }
    Input::Object(all)
}

/// A task's key within its named group.
fn own_key<'a>(task: &'a Record, group: &Group) -> Option<&'a str> {
    task.key.strip_prefix(group.name.as_deref()?)?.strip_prefix('/')
}
