//! One task that has been claimed from the spool.

use std::borrow::Cow;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Method;
use tokio::sync::OnceCell;

use super::refusal::Refusal;
use super::seam::Source;
use crate::attempt::{JobContext, StoredValues, TaskInput};
use crate::engine::{NewTask, Plan, Record, Rest, Rules};
use crate::location::{Handling, Location};
use crate::memory;
use crate::program::{Document, Input};
use crate::proto::Address;
use crate::request::{Label, Origin, Payload, Request};
use crate::response::{Cause, Failure, Outcome, Vote};
use crate::spool::{Agreed, Claimed, Spool, StoredHead, StoredText};
use crate::upstream::Hosts;
use crate::weak_map::WeakMap;

/// Holds the texts that are in memory, by job. Tasks that have the same text share it.
pub type TextCache = WeakMap<(i64, StoredText), OnceCell<Bytes>>;

pub struct StoredRequest {
    pub head: StoredHead,
    /// The first text is the body. The others are the values of the programs' variables.
    texts: Vec<StoredText>,
    server: Option<Address>,
    /// The request without its body.
    outline: Request,
    /// Keeps the texts in the cache, once they are loaded.
    loaded: Vec<Rc<OnceCell<Bytes>>>,
}

pub struct StoredSource<'a> {
    pub job: &'a JobContext,
    pub key: Rc<str>,
    /// This is the index of the task's directive, or one past the last if the directive has left.
    pub group: usize,
    pub rules: Rules,
    pub stored: Option<&'a StoredRequest>,
    pub hosts: &'a Hosts,
    /// The outer error ends the task with no attempt. The inner one fails only this attempt.
    pub loaded: Result<Result<Rc<Request>, Failure>, Failure>,
    pub agreed: Option<Agreed>,
}

impl StoredRequest {
    /// Returns `None` if the task's rows are damaged.
    pub fn read(task: &Claimed) -> Option<Self> {
        let head: StoredHead = serde_json::from_str(&task.head).ok()?;
        let texts: Vec<StoredText> = serde_json::from_str(&task.texts).ok()?;
        if texts.len() != head.arguments.len() + 1 {
            return None;
        }
        let server = match &task.server {
            Some(server) => Some(Address::parse(server)?),
            None => None,
        };
        let outline = head.request(Payload::default(), 0, 0)?;
        Some(Self { head, texts, server, outline, loaded: Vec::new() })
    }

    pub fn size(&self) -> usize {
        self.texts.iter().map(|text| text.0).sum()
    }

    /// Reads the texts of the job `id`. Returns the whole request, and gives `job` the values for its
    /// programs.
    pub async fn load(
        &mut self,
        id: i64,
        job: &mut JobContext,
        spool: &Spool,
        cache: &TextCache,
    ) -> Result<Rc<Request>, Failure> {
        let tls = tls_context(job.location).or((!self.head.needs_tls()).then_some(0));
        let no_tls = || Failure::new(Cause::Unavailable, "its location has no TLS target any more");
        let tls = tls.ok_or_else(no_tls)?;

        let cell = |text: &StoredText| cache.get((id, text.clone()), Rc::default);
        self.loaded = self.texts.iter().map(cell).collect();
        let cells = self.loaded.iter().zip(&self.texts);
        let reads = cells.map(|(cell, text)| cell.get_or_try_init(|| read(spool, id, text)));
        let texts = try_join_all(reads).await?;

        let value = |((name, is_json), &text): (&(String, bool), &&Bytes)| match is_json {
            true => (name.clone(), Input::Document(Document::new(text.clone()))),
            false => (name.clone(), Input::String(text.clone())),
        };
        let arguments = self.head.arguments.iter().zip(&texts[1..]).map(value).collect();
        job.stored =
            Some(StoredValues { label: self.head.directive.as_str().into(), arguments }.into());

        let request = self.head.request(texts[0].clone().into(), job.snapshot.depth, tls);
        Ok(request.expect("its outline was made in the same way").into())
    }
}

impl Source for StoredSource<'_> {
    /// The groups before the task's own are left out, so that the metrics count it under the right
    /// name.
    fn plan(&self) -> Result<Plan<'_, TaskInput>, Refusal> {
        let peer =
            |it: &StoredRequest| Some(self.hosts.server(&it.outline.origin, it.server.clone()?));
        let input = self.stored.and_then(peer).map_or(TaskInput::Alone, TaskInput::Peer);
        let own = match &self.loaded {
            Ok(_) => vec![NewTask::new(self.key.clone(), input)].into(),
            Err(failure) => Rest::Failed(self.key.clone(), failure.clone()).into(),
        };
        let groups = (0..self.group).map(|_| Rest::LeftOut.into()).chain([own]);
        Ok(groups.map(|expansion| (&self.rules, expansion)).collect())
    }

    fn request(&self, _: usize, _: &TaskInput) -> Result<Rc<Request>, Failure> {
        self.loaded.clone()?
    }

    fn handling(&self, group: usize) -> &'static Handling {
        let location = self.job.location;
        location.tasks.groups().get(group).map_or(&location.other_tasks, |group| &group.handling)
    }

    fn origin(&self, _: usize, _: &TaskInput) -> Option<Cow<'_, Rc<Origin>>> {
        Some(Cow::Borrowed(&self.stored?.outline.origin))
    }

    fn method(&self, _: usize, _: &TaskInput) -> Option<Method> {
        Some(self.stored?.outline.method.clone())
    }

    fn describe(&self, _: usize, _: Option<&TaskInput>) -> Result<Label, String> {
        self.stored.map(|stored| stored.outline.label()).ok_or_else(|| "unknown".into())
    }

    /// Compares the task's vote with the value that the job's tasks agreed on in memory.
    fn on_end(&self, record: &mut Record) {
        let Some(agreed) = &self.agreed else { return };
        let Outcome::Responded(response) = &mut record.outcome else { return };
        response.agrees = response.vote.map(|vote| vote == Vote::For(agreed.digest));
        if response.agrees == Some(false) {
            self.job.recorder.disagreed(&record.key, &agreed.key, &self.job.location.name);
        }
    }
}

fn tls_context(location: &Location) -> Option<usize> {
    Some(location.tasks.groups().iter().find_map(|it| it.pattern.envelope.tls.as_ref())?.context)
}

async fn read(spool: &Spool, job: i64, text: &StoredText) -> Result<Bytes, Failure> {
    if text.0 == 0 {
        return Ok(Bytes::new());
    }
    let (_room, text) = (memory::hold(text.0)?, text.clone());
    let bytes = spool.call(move |store, _| store.read(job, &text)).await;
    bytes.map(memory::adopt).map_err(|error| Failure::new(Cause::Overloaded, error))
}
