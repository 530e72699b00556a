//! A task from the spool, as the engine's work.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

use super::shared::Shared;
use crate::engine::{
    Attempts, Cause, Clock, Deadline, Expansion, Failure, Outcome, Plan, Record, Response, Results,
    Rules, ShareKey, TaskId, Work,
};
use crate::job::call::{Argument, Call};
use crate::job::refusal::Refusal;
use crate::job::session::{Session, Use};
use crate::job::stored::Head;
use crate::job::worker::Runtime;
use crate::job::workload::Workload;
use crate::job::{bodies, values};
use crate::memory;
use crate::program::{self, Document, Input, Truth};
use crate::proto::Address;
use crate::request::{Label, Payload, Request, is_idempotent};
use crate::spool::{Claimed, StoredText};
use crate::upstream::Tries;

/// The texts in memory, by job. Tasks that have the same one share it.
pub type Bodies = Shared<(i64, StoredText), OnceCell<Bytes>>;

pub struct StoredRequest {
    pub head: Head,
    texts: Vec<StoredText>,
    server: Option<Address>,
    /// With no body, and not for sending.
    outline: Request,
}

pub struct Task<'a, R: Runtime> {
    pub session: &'a Session<'a, R>,
    claimed: &'a Claimed,
    /// Or why there will be no attempt.
    request: Result<StoredRequest, Failure>,
    /// The place of its directive in the location, or one past the last if that has left.
    group: usize,
    rules: Rules,
    success_if: Option<&'a Call>,
    bodies: &'a Bodies,
}

impl StoredRequest {
    /// None if the rows make no sense.
    pub fn read(task: &Claimed) -> Option<Self> {
        let head: Head = serde_json::from_str(&task.head).ok()?;
        let texts: Vec<StoredText> = serde_json::from_str(&task.texts).ok()?;
        let server = match &task.server {
            Some(server) => Some(Address::parse(server)?),
            None => None,
        };
        let outline = head.request(Payload::default(), 0, 0)?;
        (texts.len() == head.arguments.len() + 1).then_some(Self { head, texts, server, outline })
    }

    pub fn size(&self) -> usize {
        self.texts.iter().map(|text| text.0).sum()
    }
}

impl<'a, R: Runtime> Task<'a, R> {
    /// `left` is the time to its deadline.
    pub fn new(
        session: &'a Session<'a, R>,
        claimed: &'a Claimed,
        request: Option<StoredRequest>,
        group: usize,
        bodies: &'a Bodies,
        left: Duration,
    ) -> Self {
        let (groups, persist) =
            (session.location.source.groups(), session.location.persist.as_ref());
        let (rules, success_if) = match (groups.get(group), persist.expect("its location persists"))
        {
            (Some(group), _) => (&group.rules, group.success_if.as_ref()),
            (None, persist) => (&persist.rules, persist.success_if.as_ref()),
        };
        let hidden = rules.hidden || request.as_ref().is_some_and(|it| it.head.hidden);
        let rules = Rules { hidden, ..rules.clone() };

        let request = match request {
            _ if left.is_zero() => {
                Err(Failure::new(Cause::Timeout, "not delivered within fanout_timeout"))
            }
            request => request
                .ok_or_else(|| Failure::new(Cause::Internal, "the stored request is damaged")),
        };
        Self {
            session,
            claimed,
            request,
            group: group.min(groups.len()),
            rules,
            success_if,
            bodies,
        }
    }

    fn request(&self) -> &StoredRequest {
        self.request.as_ref().expect("only a task with a request makes an attempt")
    }

    /// The first keeps it in memory for the others.
    async fn load(&self, text: &StoredText) -> Result<(Rc<OnceCell<Bytes>>, Bytes), Failure> {
        let job = self.claimed.job;
        let read = async || {
            let (_room, text) = (memory::hold(text.0)?, text.clone());
            let bytes =
                self.session.worker.spool().call(move |store, _| store.read(job, &text)).await;
            bytes.map(memory::adopt).map_err(|error| Failure::new(Cause::Overloaded, error))
        };
        if text.0 == 0 {
            return Ok(<_>::default());
        }
        let shared = self.bodies.get((job, text.clone()), OnceCell::new);
        let bytes = shared.get_or_try_init(read).await?.clone();
        Ok((shared, bytes))
    }

    /// `texts` are the values of the stored arguments.
    async fn judge(
        &self,
        call: &Call,
        texts: &[Bytes],
        time: Duration,
        response: &mut Response,
    ) -> Result<(), Failure> {
        let (head, body) = (&self.request().head, response.body.share(&response.body));
        let document = Document::new(body.clone());
        let record = Record {
            started: Some(Duration::ZERO),
            ended: time,
            earlier: self.claimed.attempts,
            outcome: Outcome::Responded(response.clone().into()),
            ..Record::default()
        };

        let argument =
            |(name, argument)| match head.arguments.iter().zip(texts).find(|it| it.0.0 == name) {
                _ if argument == Argument::Result => {
                    bodies::result(&record, None, (!body.is_empty()).then(|| document.clone()))
                }
                Some(((_, true), json)) => Input::Document(Document::new(json.clone())),
                Some((_, text)) => Input::String(text.clone()),
                None => Input::Null,
            };
        let arguments = call.named_arguments().map(argument).collect();

        let truth = values::run(
            self.session,
            call,
            Input::Document(document),
            arguments,
            Some(&head.directive),
        );
        response.ok = match truth.await {
            Ok(Truth(truth)) => truth,
            Err(program::Error::Failed(_)) => false,
            Err(error) => return Err(values::failure(error)),
        };
        response.rejected = !response.ok;
        Ok(())
    }
}

impl<R: Runtime> Work for Task<'_, R> {
    type Clock = R::Clock;
    type Input = ();

    fn expand(&self, _: usize, _: &Results) -> Expansion<'_, ()> {
        unreachable!("it waits for no other task")
    }

    async fn attempt(
        &self,
        task: TaskId,
        _: usize,
        (): &(),
        deadline: &Deadline,
    ) -> Result<Box<Response>, Failure> {
        let (StoredRequest { head, texts, server, .. }, session) = (self.request(), self.session);
        let tls =
            session.location.source.groups().iter().find_map(|it| it.pattern.envelope.tls.as_ref());
        if head.needs_tls() && tls.is_none() {
            return Err(Failure::new(
                Cause::Unavailable,
                "its location has no TLS target any more",
            ));
        }

        let loaded =
            deadline.suspend::<R::Clock, _>(try_join_all(texts.iter().map(|text| self.load(text))));
        let (_shared, texts): (Vec<_>, Vec<_>) = loaded.await?.into_iter().unzip();
        let request = head.request(
            texts[0].clone().into(),
            session.snapshot.depth,
            tls.map_or(0, |it| it.context),
        );
        let request = request.expect("its outline was made in the same way");

        let (start, server) =
            (R::Clock::now(), server.clone().map(|it| session.worker.hosts.server(it)));
        let usage =
            if self.success_if.is_some_and(Call::reads_body) { Use::Read } else { Use::Dropped };
        let mut response = session.send(task, &request, server.as_ref(), usage, deadline).await?;

        if let Some(call) = self.success_if.filter(|_| response.ok) {
            self.judge(call, &texts[1..], R::Clock::now() - start, &mut response).await?;
        }
        Ok(response)
    }

    fn attempts(&self) -> &impl Attempts {
        self.session.tries()
    }

    fn share_key(&self, _: usize, (): &()) -> ShareKey {
        self.request().outline.origin.share_key(self.session.snapshot.depth)
    }

    fn idempotent(&self, _: usize, (): &()) -> bool {
        is_idempotent(&self.request().outline.method)
    }
}

impl<R: Runtime> Workload for Task<'_, R> {
    /// The groups before its own are left out, so that the metrics have the name of that.
    fn plan(&self) -> Result<Plan<'_, ()>, Refusal> {
        let key = self.claimed.key.as_str().into();
        let own = match &self.request {
            Ok(_) => vec![(key, ())].into(),
            Err(failure) => Expansion::Failed(key, failure.clone()),
        };
        let groups = (0..self.group).map(|_| Expansion::LeftOut).chain([own]);
        Ok(groups.map(|expansion| (&self.rules, expansion)).collect())
    }

    fn writes(&self) -> bool {
        true
    }

    fn tries(&self) -> &Tries<'_> {
        self.session.tries()
    }

    fn describe(&self, _: usize, _: Option<&()>) -> Result<Label, String> {
        StoredRequest::read(self.claimed)
            .map(|it| it.outline.label())
            .ok_or_else(|| "unknown".into())
    }
}
