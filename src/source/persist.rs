//! Puts a job into the spool, before any of its tasks is sent.

use std::hash::BuildHasher;
use std::pin::pin;
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use futures_util::future::join_all;

use super::claim::Claim;
use super::directives::DirectiveSource;
use super::preflight;
use super::refusal::Refusal;
use super::seam::Source;
use crate::attempt::{JobContext, TaskInput};
use crate::engine::{Expansion, NewTask, Plan, Record, Rest};
use crate::location::{Argument, Call, Group, Persist};
use crate::log::Level;
use crate::memory::{self, Buffer};
use crate::request::{Payload, Request, Snapshot, idempotency};
use crate::response::{Cause, Failure, Outcome};
use crate::spool::{self, NewJob, NewRequest, NewStoredTask, Spool, StoredContext, StoredHead};
use crate::{format, json, program, runtime, slices};

/// Preparing a task for the spool costs about as much time as handling this many bytes.
const TASK_COST: usize = 512;

struct JobWriter<'a> {
    source: &'a DirectiveSource<'a>,
    job: NewJob,
    /// This is the last request and its number. The tasks of a `fanout_each` share one request.
    last: Option<(Rc<Request>, usize)>,
    /// These arguments are the same for all tasks.
    common: HashMap<String, program::Input>,
}

/// Works out all of the `plan`'s tasks, and stores them.
pub async fn store(
    source: &DirectiveSource<'_>,
    spool: &'static Spool,
    persist: &Persist,
    plan: &mut Plan<'_, TaskInput>,
) -> Result<Box<Claim>, Refusal> {
    let (context, settings, created) = (source.job, source.job.settings(), spool::now());

    let lookups = plan.iter_mut().map(async |(_, expansion)| {
        while let Rest::Lookup(_, lookup) = &mut expansion.rest {
            *expansion = lookup.await;
        }
    });
    let (limit, directive) = settings.client_limit();
    let late = || not_stored(format!("its tasks are not known within {directive} ({limit:?})"));
    runtime::within(limit, pin!(join_all(lookups))).await.ok_or_else(late)?;

    let key = idempotency::first_key().map_err(not_stored)?;
    let job = NewJob {
        location: persist.stored_id.clone(),
        context: context_json(context, persist, key),
        created,
        deadline: created.saturating_add(settings.timeout.as_millis() as i64),
        ..NewJob::default()
    };
    let mut writer = JobWriter { source, job, last: None, common: HashMap::default() };
    for (index, (_, expansion)) in plan.iter().enumerate() {
        writer.add_group(index, expansion).await?;
    }

    let lane = |row: &NewStoredTask| {
        if let NewStoredTask::Open { lane, .. } = *row { Some(lane) } else { None }
    };
    let lanes = writer.job.tasks.iter().map(lane).collect();
    let id = spool.add(writer.job).await.map_err(not_stored)?;
    context.first_key.set(Some(key));
    let mut claim = Box::new(Claim::new(spool, &settings.report_headers, id.row, lanes));
    claim.id = Some(id.to_string().into());
    Ok(claim)
}

fn context_json(job: &JobContext, persist: &Persist, key: u128) -> String {
    let Snapshot { variables, depth, .. } = &job.snapshot;
    let text = |index: usize| String::from_utf8_lossy(&variables[index].bytes).into();
    let variables =
        persist.kept.iter().map(|&it| (persist.variables[it].clone(), text(it))).collect();
    let [request_id, traceparent, tracestate] = job.recorder.correlation_ids();
    let context = StoredContext {
        key,
        depth: *depth,
        variables,
        request_id,
        traceparent,
        tracestate,
        agreed: None,
    };
    serde_json::to_string(&context).expect("only text and numbers")
}

impl JobWriter<'_> {
    async fn add_group(
        &mut self,
        index: usize,
        expansion: &Expansion<'_, TaskInput>,
    ) -> Result<(), Refusal> {
        let group = &self.source.list.groups[index];
        self.last = None;

        for NewTask { key, input, .. } in &expansion.tasks {
            let input = input.as_ref().expect("each task of a directive has its own request");
            let size = match self.source.request(index, input) {
                Ok(request) => self.add_task(group, key, input, request)?,
                Err(failure) => self.add_failure(group, key, failure).map(|()| 0)?,
            };
            slices::spend(TASK_COST + size).await;
        }
        match &expansion.rest {
            Rest::Failed(key, failure) => self.add_failure(group, key, failure.clone()),
            _ => Ok(()),
        }
    }

    /// Returns the size of the request that it has added, or 0 if the task shares the last one.
    fn add_task(
        &mut self,
        group: &Group,
        key: &str,
        input: &TaskInput,
        request: Rc<Request>,
    ) -> Result<usize, Refusal> {
        let server = input.peer().map(|peer| peer.server.name().to_string());
        let host = server.is_none().then(|| (&request.origin.host, request.origin.port()));
        // The hash only groups tasks, so another release is free to hash in another way.
        let lane = FixedState::default().hash_one((&self.job.location, &server, host)) as i64;

        let is_last = |(last, _): &&(_, _)| server.is_some() && Rc::ptr_eq(last, &request);
        let (number, size) = match self.last.as_ref().filter(is_last) {
            Some(&(_, number)) => (number, 0),
            None => (self.job.requests.len(), self.add_request(group, input, &request)?),
        };
        self.last = Some((request, number));
        self.job.tasks.push(NewStoredTask::Open { key: key.into(), request: number, server, lane });
        Ok(size)
    }

    fn add_request(
        &mut self,
        group: &Group,
        input: &TaskInput,
        request: &Request,
    ) -> Result<usize, Refusal> {
        let limit = self.source.job.settings().max_buffered;
        if request.body.len() > limit as u64 {
            let (what, directive) = ("body of a stored task", "fanout_max_buffered");
            return Err(Refusal::Large { what, directive, limit });
        }
        if request.body.len() > memory::most() as u64 {
            return Err(not_stored("its body would not fit in fanout_max_memory"));
        }

        let (mut texts, mut arguments) = (vec![request.body.clone()], Vec::new());
        for (name, argument) in group.handling.calls().flat_map(Call::named_arguments) {
            let Argument::Slot(slot) = argument else { continue };
            if arguments.iter().any(|(known, _)| known == name) {
                continue;
            }
            let compute = || self.source.job.input(slot, input.item());
            let value = match slot.is_of_item() {
                true => compute(),
                false => self.common.entry(name.into()).or_insert_with(compute).clone(),
            };
            if let Some((text, is_json)) = value.into_text() {
                texts.push(Payload::from(text));
                arguments.push((name.into(), is_json));
            }
        }

        let stored = StoredHead::new(group.label(), group.rules.hidden, request, arguments);
        let mut head = Vec::with_capacity(TASK_COST);
        json::write(&mut head, &stored);
        let head = Buffer::try_from(head)?.freeze();
        let size = head.len() + request.body.len() as usize;
        self.job.requests.push(NewRequest { head, texts });
        Ok(size)
    }

    /// A failure that may be temporary refuses the whole job. Its answer would otherwise promise a
    /// task that is never sent.
    fn add_failure(&mut self, group: &Group, key: &str, failure: Failure) -> Result<(), Refusal> {
        preflight::refuse_if_unmade(self.source.job, group, &failure)?;
        let is_temporary =
            matches!(failure.cause, Cause::Resolve | Cause::Overloaded | Cause::Timeout);
        if is_temporary && !group.rules.optional {
            let (name, message) = (group.label(), failure.message());
            let recorder = &self.source.job.recorder;
            recorder.failure(Level::Error, format_args!("fanout task {name:?} failed: {failure}"));
            return Err(not_stored(message));
        }
        let record = Record { outcome: Outcome::Failed(failure), ..Record::default() };
        let result = format::result(&record, None);
        self.job.tasks.push(NewStoredTask::Failed { key: key.into(), result });
        Ok(())
    }
}

fn not_stored(why: impl std::fmt::Display) -> Refusal {
    Refusal::Overloaded(format!("the job cannot be stored: {why}").into())
}
