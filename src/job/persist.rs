//! Puts a job into the spool, before any of its tasks is sent.

use std::hash::BuildHasher;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::join_all;

use super::call::Argument;
use super::claim::Claim;
use super::location::{Group, Persist};
use super::preflight;
use super::refusal::Refusal;
use super::stored::{Context, Head};
use super::tasks::{Input, Tasks};
use super::worker::Runtime;
use crate::engine::{Cause, Clock, Expansion, Failure, Outcome, Plan, Record};
use crate::log::Level;
use crate::memory::{self, Buffer};
use crate::request::{Payload, Request, Slot, idempotency};
use crate::spool::{self, NewJob, NewRequest, NewTask};
use crate::{format, json, program, slices};

/// What a task that is made ready for the spool is worth in bytes.
const TASK: usize = 512;

struct Writer<'a, 'b, R: Runtime> {
    tasks: &'b Tasks<'a, R>,
    job: NewJob,
    /// The last request, which the other tasks of `fanout_each` have too, with its number.
    last: Option<(Rc<Request>, usize)>,
    /// The arguments that are the same for all tasks.
    common: HashMap<String, program::Input>,
}

/// Works out all of the `plan`'s tasks, and returns the job's id.
pub async fn store<'a, R: Runtime>(
    tasks: &Tasks<'a, R>,
    persist: &Persist,
    plan: &mut Plan<'_, Input>,
) -> Result<(String, Claim<'a>), Refusal> {
    let (session, created) = (tasks.session, spool::now());
    let (settings, spool) = (&session.location.settings, session.worker.spool());

    let lookups = plan.iter_mut().map(async |(_, expansion)| {
        while let Expansion::Lookup(_, lookup) = expansion {
            *expansion = lookup.await;
        }
    });
    let (limit, directive) = settings.client_limit();
    let late = || not_stored(format!("its tasks are not known within {directive} ({limit:?})"));
    R::Clock::within(limit, pin!(join_all(lookups))).await.ok_or_else(late)?;

    let key = idempotency::first_key().map_err(not_stored)?;
    let value =
        |index: usize| String::from_utf8_lossy(&session.snapshot.variables[index].bytes).into();
    let variables =
        persist.kept.iter().map(|&index| (persist.variables[index].clone(), value(index)));
    let [request_id, traceparent, tracestate] = session.recorder.lineage();
    let depth = session.snapshot.depth;
    let context =
        Context { key, depth, variables: variables.collect(), request_id, traceparent, tracestate };

    let job = NewJob {
        location: persist.stored_place.clone(),
        context: serde_json::to_string(&context).expect("only text and numbers"),
        created,
        deadline: created.saturating_add(settings.timeout.as_millis() as i64),
        ..NewJob::default()
    };
    let mut writer = Writer { tasks, job, last: None, common: HashMap::default() };
    for (index, (_, expansion)) in plan.iter().enumerate() {
        writer.add_group(index, expansion).await?;
    }

    let lane =
        |task: &NewTask| if let NewTask::Open { lane, .. } = task { Some(*lane) } else { None };
    let lanes = writer.job.tasks.iter().map(lane).collect();
    let id = spool.add(writer.job).await.map_err(not_stored)?;
    session.first_key.set(Some(key));
    Ok((id.to_string(), Claim::new(spool, &settings.report_headers, id.row, lanes)))
}

impl<R: Runtime> Writer<'_, '_, R> {
    async fn add_group(
        &mut self,
        index: usize,
        expansion: &Expansion<'_, Input>,
    ) -> Result<(), Refusal> {
        let group = &self.tasks.groups[index];
        self.last = None;

        match expansion {
            Expansion::Tasks { tasks, .. } => {
                for (key, input) in tasks {
                    let size = match self.tasks.request(index, input) {
                        Ok(request) => self.add_task(group, key, input, request)?,
                        Err(error) => self.add_failure(group, key, error.into()).map(|()| 0)?,
                    };
                    slices::spend(TASK + size).await;
                }
                Ok(())
            }
            Expansion::Failed(key, failure) => self.add_failure(group, key, failure.clone()),
            _ => Ok(()),
        }
    }

    /// Returns the bytes that it has made.
    fn add_task(
        &mut self,
        group: &Group,
        key: &str,
        input: &Input,
        request: Rc<Request>,
    ) -> Result<usize, Refusal> {
        let server = input.server().map(|peer| peer.server.name().to_string());
        let host = server.is_none().then(|| (&request.origin.host, request.origin.port()));
        // It only groups tasks, so another release may well hash in another way.
        let lane =
            foldhash::quality::FixedState::default().hash_one((&self.job.location, &server, host));

        let is_last = |(last, _): &&(_, _)| server.is_some() && Rc::ptr_eq(last, &request);
        let (number, size) = match self.last.as_ref().filter(is_last) {
            Some(&(_, number)) => (number, 0),
            None => (self.job.requests.len(), self.add_request(group, input, &request)?),
        };
        self.last = Some((request, number));
        self.job.tasks.push(NewTask::Open {
            key: key.into(),
            request: number,
            server,
            lane: lane as i64,
        });
        Ok(size)
    }

    fn add_request(
        &mut self,
        group: &Group,
        input: &Input,
        request: &Request,
    ) -> Result<usize, Refusal> {
        let limit = self.tasks.session.location.settings.max_buffered;
        if request.body.len() > limit as u64 {
            let (what, directive) = ("body of a stored task", "fanout_max_buffered");
            return Err(Refusal::Large { what, directive, limit });
        }
        if request.body.len() > memory::most() as u64 {
            return Err(not_stored("its body would not fit in fanout_max_memory"));
        }

        let (mut texts, mut arguments) = (vec![request.body.clone()], Vec::new());
        for (name, argument) in group.success_if.iter().flat_map(|call| call.named_arguments()) {
            let Argument::Slot(slot) = argument else { continue };
            if let Some((text, is_json)) = self.argument(name, slot, input).into_text() {
                texts.push(Payload::from(text));
                arguments.push((name.into(), is_json));
            }
        }

        let mut head = Vec::with_capacity(TASK);
        json::write(&mut head, &Head::new(group.label(), group.rules.hidden, request, arguments));
        let head: Bytes = Buffer::try_from(head)?.freeze();
        let size = head.len() + request.body.len() as usize;
        self.job.requests.push(NewRequest { head, texts });
        Ok(size)
    }

    fn argument(&mut self, name: &str, slot: Slot, input: &Input) -> program::Input {
        let value = || self.tasks.examiner.values.input(slot, input.item());
        match slot.is_of_item() {
            true => value(),
            false => self.common.entry(name.into()).or_insert_with(value).clone(),
        }
    }

    /// A failure that may pass refuses the job, whose answer would promise what nobody will do.
    fn add_failure(&mut self, group: &Group, key: &str, failure: Failure) -> Result<(), Refusal> {
        preflight::refuse_if_unmade(self.tasks.session, group, &failure)?;
        let may_pass = matches!(failure.cause, Cause::Resolve | Cause::Overloaded | Cause::Timeout);
        if may_pass && !group.rules.optional {
            let (name, message) = (group.label(), &failure.message);
            let recorder = self.tasks.session.recorder;
            recorder.failure(Level::Error, format_args!("fanout task {name:?} failed: {failure}"));
            return Err(not_stored(message));
        }
        let record = Record { outcome: Outcome::Failed(failure), ..Record::default() };
        self.job
            .tasks
            .push(NewTask::Failed { key: key.into(), result: format::result(&record, None) });
        Ok(())
    }
}

fn not_stored(why: impl std::fmt::Display) -> Refusal {
    Refusal::Overloaded(format!("the job cannot be stored: {why}").into())
}
