//! The tasks of `fanout_batch`.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use http::Method;

use super::refusal::Refusal;
use super::seam::Source;
use super::upload;
use crate::attempt::{JobContext, TaskInput};
use crate::engine::{NewTask, Plan, Record, Rules};
use crate::location::Handling;
use crate::memory::{self, Charge};
use crate::request::batch::{self, BatchItem, Entities, Entity, Gateway};
use crate::request::{Label, Origin, Payload, Request, without_query};
use crate::response::Failure;

/// Each item is a group of one task.
pub struct BatchSource<'a> {
    job: &'a JobContext,
    gateway: &'a Gateway,
    items: Vec<BatchItem>,
    rules: Vec<Rules>,
    entities: RefCell<Entities>,
    _charge: Charge,
}

impl<'a> BatchSource<'a> {
    pub async fn new(
        job: &'a JobContext,
        gateway: &'a Gateway,
        body: Payload,
    ) -> Result<Self, Refusal> {
        let settings = job.settings();
        if job.snapshot.method != Method::POST {
            return Err(Refusal::NoPost);
        }
        let text = upload::read(body, &job.snapshot, settings.max_buffered, "batch").await?;
        let mut items = batch::parse(text, settings.max_tasks, gateway.bounds.dialect).await?;

        let _charge = memory::hold(items.iter().map(BatchItem::size).sum())?;
        let referred = items.iter().flat_map(|item| [item.location_of, item.etag_of]).flatten();
        let entities = RefCell::new(referred.map(|item| (item, Entity::default())).collect());
        let rules = |item: &mut BatchItem| Rules {
            after: std::mem::take(&mut item.after),
            alias: item.group.clone(),
            ..settings.rules()
        };
        let rules = items.iter_mut().map(rules).collect();
        Ok(Self { job, gateway, items, rules, entities, _charge })
    }
}

impl Source for BatchSource<'_> {
    fn plan(&self) -> Result<Plan<'_, TaskInput>, Refusal> {
        let task = |item: &BatchItem| vec![NewTask::new(item.id.clone(), TaskInput::Alone)].into();
        Ok(self.rules.iter().zip(self.items.iter().map(task)).collect())
    }

    fn request(&self, item: usize, _: &TaskInput) -> Result<Rc<Request>, Failure> {
        let entities = self.entities.borrow();
        self.gateway.prepare(&self.items[item], &self.job.snapshot, &entities).map(Rc::new)
    }

    fn handling(&self, _: usize) -> &'static Handling {
        &self.job.location.other_tasks
    }

    fn origin(&self, item: usize, _: &TaskInput) -> Option<Cow<'_, Rc<Origin>>> {
        Some(Cow::Owned(self.gateway.bounds.origin_of(&self.items[item].url)))
    }

    fn method(&self, item: usize, _: &TaskInput) -> Option<Method> {
        Some(self.items[item].method.clone())
    }

    fn describe(&self, item: usize, _: Option<&TaskInput>) -> Result<Label, String> {
        let BatchItem { method, url, .. } = &self.items[item];
        let label = self.request(item, &TaskInput::Alone).map(|request| request.label());
        label.map_err(|_| format!("{method} {}", without_query(url)))
    }

    /// Keeps the `Location` and the `ETag` of an item that others refer to.
    fn on_end(&self, record: &mut Record) {
        let is_referred = self.entities.borrow().contains_key(&record.group);
        let Some(response) = record.outcome.success().filter(|_| is_referred) else { return };
        if let Ok(request) = self.request(record.group, &TaskInput::Alone) {
            let entity = Entity::new(&request, &response.head.headers);
            self.entities.borrow_mut().insert(record.group, entity);
        }
    }
}
