//! The work of `fanout_batch` for one request.

use http::{HeaderValue, StatusCode};

use super::answer::Refusal;
use super::job::{Plan, Script};
use super::network::Nginx;
use super::session::{self, Route, Session};
use crate::client::{Call, Envelope, headers, is_idempotent, is_safe};
use crate::engine::{Allowance, Expansion, Failure, Headers, Reply, Rules, Work};
use crate::nginx::request::Request;
use crate::wire::batch::{self, Bounds, Item, Placed};
use crate::wire::template::Scope;

/// Each item is a group of one task.
pub struct Batch {
    session: Session,
    bounds: &'static Bounds,
    envelope: &'static Envelope,
    items: Vec<(Item, Rules)>,
    credentials: Headers,
    caller: HeaderValue,
}

impl Batch {
    pub fn new(
        session: Session,
        bounds: &'static Bounds,
        envelope: &'static Envelope,
        request: &Request,
    ) -> Result<Self, Refusal> {
        let settings = &session.location.settings;
        if request.method() != b"POST" {
            let status = StatusCode::METHOD_NOT_ALLOWED;
            return Err(Refusal::new(status, "method_not_allowed", "a batch must be a POST"));
        }

        let body = session::body(request)?;
        if body.len() > settings.max_buffered as u64 {
            let message =
                format!("the batch exceeds fanout_max_buffered ({})", settings.max_buffered);
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
        }
        let body = body.into_vec().map_err(Refusal::internal)?;

        let with_rules = |mut item: Item| {
            let (after, timeout) = (std::mem::take(&mut item.after), settings.task_timeout);
            (item, Rules { after, optional: false, timeout, retries: settings.retries })
        };
        let items = batch::parse(&body, settings.max_tasks).map_err(Refusal::invalid)?;
        let items = items.into_iter().map(with_rules).collect();

        let mut credentials = session::headers(request)?;
        credentials.retain(|(name, _)| headers::is_credential(name));
        let caller =
            HeaderValue::from_bytes(request.remote_address()).map_err(Refusal::internal)?;

        Ok(Self { session, bounds, envelope, items, credentials, caller })
    }

    fn call(&self, item: &Item) -> Result<Call, Failure> {
        let Placed { origin, path, at_base } = self.bounds.place(&item.url)?;
        let scope = Scope { variables: &self.session.variables, ..Scope::default() };

        let credentials = if at_base { &self.credentials[..] } else { &[] };
        let is_configured = |name: &str| self.envelope.names(name);
        let mut headers = headers::batched(&item.headers, credentials, &self.caller, is_configured);
        self.envelope.apply(&mut headers, &scope)?;

        let (method, body) = (item.method.clone(), item.body.clone().into());
        self.envelope.seal(Call::new(method, origin, path, headers, body), &scope)
    }
}

impl Work for Batch {
    type Clock = Nginx;
    /// The item's turn among its host's servers.
    type Input = usize;

    fn expand(&self, item: usize) -> Expansion<'_, usize> {
        let turn =
            self.session.worker.conf.hosts.turn(self.bounds.origins().next().expect("a base"));
        vec![(self.items[item].0.id.clone(), turn)].into()
    }

    async fn attempt(
        &self,
        item: usize,
        turn: &usize,
        retried: usize,
        allowance: &Allowance,
    ) -> Result<Reply, Failure> {
        let call = self.call(&self.items[item].0)?;
        self.session.send(&call, Route::Turn(turn.wrapping_add(retried)), false, allowance).await
    }

    fn idempotent(&self, item: usize, _: &usize) -> bool {
        is_idempotent(&self.items[item].0.method)
    }
}

impl Script for Batch {
    fn session(&self) -> &Session {
        &self.session
    }

    fn plan(&self) -> Result<Plan<'_, usize>, Refusal> {
        Ok(self
            .items
            .iter()
            .enumerate()
            .map(|(item, (_, rules))| (rules, self.expand(item)))
            .collect())
    }

    fn writes(&self) -> bool {
        self.items.iter().any(|(item, _)| !is_safe(&item.method))
    }

    fn describe(&self, item: usize, _: Option<&usize>) -> String {
        let item = &self.items[item].0;
        self.call(item)
            .map_or_else(|_| format!("{} {}", item.method, item.url), |call| call.to_string())
    }
}
