//! The tasks of `fanout_batch`.

use std::cell::RefCell;

use http::Method;

use super::refusal::Refusal;
use super::session::{self, Session, Use};
use super::worker::Runtime;
use super::workload::Workload;
use crate::engine::{
    Attempts, Deadline, Expansion, Failure, Plan, Response, Results, Rules, ShareKey, TaskId, Work,
};
use crate::memory::{self, Charge};
use crate::request::batch::{self, BatchItem, Entities, Entity, Gateway};
use crate::request::{Label, Request, is_idempotent, is_safe, without_query};
use crate::upstream::Tries;

/// Each item is a group of one task.
pub struct Items<'a, R: Runtime> {
    session: Session<'a, R>,
    gateway: &'a Gateway,
    items: Vec<(BatchItem, Rules)>,
    entities: RefCell<Entities>,
    _charge: Charge,
}

impl<'a, R: Runtime> Items<'a, R> {
    pub async fn new(mut session: Session<'a, R>, gateway: &'a Gateway) -> Result<Self, Refusal> {
        let (settings, body) =
            (&session.location.settings, std::mem::take(&mut session.snapshot.body));
        if session.snapshot.method != Method::POST {
            return Err(Refusal::NoPost);
        }
        let text = session.read(body, "batch").await?;

        let with_rules = |mut item: BatchItem| {
            let (after, timeout) = (std::mem::take(&mut item.after), settings.task_timeout);
            let (alias, retries) = (item.group.clone(), settings.retries.clone());
            (item, Rules { after, alias, timeout, retries, ..Rules::default() })
        };
        let items = batch::parse(text, settings.max_tasks, gateway.bounds.dialect).await?;
        let _charge = memory::hold(items.iter().map(BatchItem::size).sum())?;
        let referred = items.iter().flat_map(|item| [item.location_of, item.etag_of]).flatten();
        let entities = RefCell::new(referred.map(|item| (item, Entity::default())).collect());
        let items = items.into_iter().map(with_rules).collect();
        Ok(Self { session, gateway, items, entities, _charge })
    }

    fn task(&self, item: usize) -> Expansion<'_, ()> {
        vec![(self.items[item].0.id.clone(), ())].into()
    }

    fn request(&self, item: usize) -> Result<Box<Request>, Failure> {
        let (item, entities) = (&self.items[item].0, self.entities.borrow());
        self.gateway.prepare(item, &self.session.snapshot, &entities).map(Box::new)
    }
}

impl<R: Runtime> Work for Items<'_, R> {
    type Clock = R::Clock;
    type Input = ();

    fn expand(&self, item: usize, _: &Results) -> Expansion<'_, ()> {
        self.task(item)
    }

    async fn attempt(
        &self,
        task: TaskId,
        item: usize,
        (): &(),
        deadline: &Deadline,
    ) -> Result<Box<Response>, Failure> {
        let request = session::paced(self.request(item)).await?;
        let response = self.session.send(task, &request, None, Use::Shown, deadline).await?;
        if let Some(entity) = self.entities.borrow_mut().get_mut(&item) {
            *entity = Entity::new(&request, &response.head.headers);
        }
        Ok(response)
    }

    fn attempts(&self) -> &impl Attempts {
        self.session.tries()
    }

    fn share_key(&self, item: usize, (): &()) -> ShareKey {
        self.gateway
            .bounds
            .origin_of(&self.items[item].0.url)
            .share_key(self.session.snapshot.depth)
    }

    fn idempotent(&self, item: usize, (): &()) -> bool {
        is_idempotent(&self.items[item].0.method)
    }
}

impl<R: Runtime> Workload for Items<'_, R> {
    fn plan(&self) -> Result<Plan<'_, ()>, Refusal> {
        let items = self.items.iter().enumerate();
        Ok(items.map(|(item, (_, rules))| (rules, self.task(item))).collect())
    }

    fn writes(&self) -> bool {
        self.items.iter().any(|(item, _)| !is_safe(&item.method))
    }

    fn tries(&self) -> &Tries<'_> {
        self.session.tries()
    }

    fn describe(&self, item: usize, _: Option<&()>) -> Result<Label, String> {
        let BatchItem { method, url, .. } = &self.items[item].0;
        let label = self.request(item).map(|request| request.label());
        label.map_err(|_| format!("{method} {}", without_query(url)))
    }
}
