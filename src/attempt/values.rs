//! The `fanout_set` values of one job, and the programs that it runs with them.

use std::cell::OnceCell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::bodies;
use super::context::JobContext;
use super::state::Attempt;
use crate::engine::Record;
use crate::json::Picked;
use crate::location::{Argument, Call, Setters};
use crate::log::Level;
use crate::memory::{self, Buffer};
use crate::program::{Document, Error, Input, Limits, ProgramOutput, VariableText};
use crate::request::list::Item;
use crate::request::{Scope, Slot};
use crate::response::{Cause, Failure, Outcome, Response};
use crate::runtime;

/// What a program is run on.
#[derive(Clone, Default)]
pub struct Subject<'a> {
    pub input: Input,
    /// `$result` or `$results`.
    pub result: Input,
    pub item: Option<&'a Item>,
    /// `$fanout_page`.
    pub cursor: Option<Picked>,
    /// The name of the task or its group, for the log.
    pub label: Option<&'a str>,
}

impl<'a> Subject<'a> {
    /// What the programs of a filter are run on.
    pub(super) fn of(attempt: &'a Attempt, response: &Response) -> Self {
        let (job, document) = (&attempt.job, response.document());
        let label = job.stored.as_ref().map_or(&attempt.handling.label, |stored| &stored.label);
        let (input, item) = (Input::Document(document.clone()), attempt.input.item());
        let cursor =
            attempt.pages.get().and_then(|it| it.borrow().next.as_ref()?.cursor().cloned());
        let mut subject = Self { input, result: Input::Null, item, cursor, label: Some(label) };

        if attempt.handling.calls().any(Call::reads_result) {
            let ended = runtime::now() - job.epoch.get();
            let timeline = attempt.timeline.as_ref().filter(|_| job.settings().report_timing);
            let record = Record {
                timings: timeline.map(|it| it.borrow().timings(ended)).unwrap_or_default(),
                started: Some(Duration::from_nanos(attempt.first_started_ns)),
                ended,
                earlier: attempt.earlier,
                outcome: Outcome::Responded(response.clone().into()),
                ..Record::default()
            };
            let body = Some(document.clone()).filter(|it| !it.bytes().is_empty());
            subject.result = bodies::result(&record, None, body);
        }
        subject
    }
}

impl JobContext {
    #[inline]
    pub fn scope<'b>(&'b self, item: Option<&'b Item>) -> Scope<'b> {
        Scope {
            variables: &self.snapshot.variables,
            sets: &self.sets,
            item: item.map(Item::value).unwrap_or_default(),
            item_number: item.and_then(|item| item.number),
            fields: item.and_then(|item| item.fields.as_deref()).map_or(&[], Vec::as_slice),
            cursor: None,
        }
    }

    /// Whether `slot` gets its value only once some task has ended.
    pub fn is_late(&self, slot: Slot) -> bool {
        matches!(slot, Slot::Set(set) | Slot::Field(set) if self.location.sets()[set].is_late)
    }

    /// Runs a program, and logs an error of the program's own.
    pub async fn run<T: ProgramOutput>(
        &self,
        call: &Call,
        mut subject: Subject<'_>,
    ) -> Result<T, Error> {
        let (input, label) = (std::mem::take(&mut subject.input), subject.label);
        self.run_with(call, input, self.arguments(call, subject), label).await
    }

    /// Returns the values of a program's variables.
    pub(super) fn arguments(&self, call: &Call, subject: Subject) -> Vec<Input> {
        let Subject { mut result, item, cursor, .. } = subject;
        let variables = call.named_arguments().map(|argument| match (argument, &self.stored) {
            ((_, Argument::Result), _) => std::mem::take(&mut result),
            ((_, Argument::Slot(Slot::Page)), _) => {
                cursor.as_ref().map_or(Input::String(Bytes::new()), input_of)
            }
            ((_, Argument::Slot(slot)), None) => self.input(slot, item),
            ((name, _), Some(stored)) => stored.arguments.get(name).cloned().unwrap_or_default(),
        });
        variables.collect()
    }

    pub(super) async fn run_with<T: ProgramOutput>(
        &self,
        call: &Call,
        input: Input,
        variables: Vec<Input>,
        label: Option<&str>,
    ) -> Result<T, Error> {
        // The timeout is for a program that runs before the tasks, or after them.
        let (settings, log) = (self.settings(), &self.recorder.log);
        let (timeout, directive) = settings.client_limit();
        let limits = Limits { output: settings.max_buffered, time: settings.program_timeout };
        let run = pin!(call.program.run(input, variables, limits, log));
        let output =
            runtime::within(timeout, run).await.unwrap_or(Err(Error::Late(timeout, directive)));

        if let Err(Error::Failed(cause)) = &output {
            let task =
                label.map(|it| format!(" for \"{}\"", it.escape_debug())).unwrap_or_default();
            let name = &call.name;
            self.recorder.failure(
                Level::Error,
                format_args!("fanout: the program of {name} failed{task}: {cause}"),
            );
        }
        output
    }

    /// Works like `run`, but returns `None` if the program itself fails.
    pub(super) async fn try_run<T: ProgramOutput>(
        &self,
        call: &Call,
        subject: Subject<'_>,
    ) -> Result<Option<T>, Error> {
        match self.run(call, subject).await {
            Err(Error::Failed(_)) => Ok(None),
            output => output.map(Some),
        }
    }

    /// Sets the variables of one source. The pointers look into `text`, and the programs run on
    /// `subject`. If that has an item, the values become the item's fields.
    pub async fn take_values(
        &self,
        setters: &Setters,
        text: &Bytes,
        subject: &Subject<'_>,
    ) -> Result<(), Error> {
        if !setters.picks.is_empty() {
            for (set, value) in setters.picks.find(text).await? {
                self.set(set, value, subject.item).await?;
            }
        }

        for (set, call) in &setters.calls {
            let (text, is_string) = match self.try_run(call, subject.clone()).await? {
                None | Some(VariableText::Null) => continue,
                Some(VariableText::String(text)) => (text, true),
                Some(VariableText::Json(text)) => (text, false),
            };
            let text = Buffer::try_from(text)?.freeze();
            self.set(*set, Picked { text, is_string }, subject.item).await?;
        }
        Ok(())
    }

    /// Gives an item its fields.
    pub async fn take_fields(
        &self,
        setters: &Setters,
        item: &mut Item,
        label: &str,
    ) -> Result<(), Error> {
        item.fields = Some(Rc::new(self.sets.iter().map(|_| OnceCell::new()).collect()));

        let text = Buffer::try_from(item.to_json())?.freeze();
        let input = Input::Document(Document::new(text.clone()));
        let subject = Subject { input, item: Some(item), label: Some(label), ..Subject::default() };
        self.take_values(setters, &text, &subject).await
    }

    async fn set(&self, set: usize, value: Picked, item: Option<&Item>) -> Result<(), Error> {
        if let Some(fields) = item.and_then(|item| item.fields.as_ref()) {
            fields[set].get_or_init(|| value);
            return Ok(());
        }

        if self.location.sets()[set].is_list && value.is_array() {
            // `1` and `"1"` are one item, and `null` and `""` are none.
            let most = self.settings().max_tasks;
            let elements = value.elements(most.saturating_add(1).saturating_mul(2)).await?;
            self.sets[set].elements.get_or_init(|| elements);
        }
        self.sets[set].value.get_or_init(|| value);
        Ok(())
    }

    pub fn input(&self, slot: Slot, item: Option<&Item>) -> Input {
        let (scope, copy) = (self.scope(item), |bytes: &[u8]| memory::adopt(bytes.into()));
        match (slot, scope.picked(slot)) {
            (Slot::Variable(index), _) if scope.variables[index].is_found => {
                Input::String(copy(&scope.variables[index].value().data()))
            }
            (Slot::Item, _) => match item.filter(|item| !item.is_string()) {
                Some(item) => Input::Document(Document::new(memory::adopt(item.to_json()))),
                None => Input::String(copy(scope.item.bytes)),
            },
            (_, None) => Input::Null,
            (Slot::Set(set), Some(Picked { text, is_string: false })) => Input::Document(
                self.documents[set].get_or_init(|| Document::new(text.clone())).clone(),
            ),
            (_, Some(value)) => input_of(value),
        }
    }
}

fn input_of(Picked { text, is_string }: &Picked) -> Input {
    if *is_string {
        Input::String(text.clone())
    } else {
        Input::Document(Document::new(text.clone()))
    }
}

/// Converts the errors that are not the program's own fault.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let cause = if let Error::Late(..) = error { Cause::Timeout } else { Cause::Overloaded };
        Self::new(cause, error)
    }
}
