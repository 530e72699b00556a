//! The `fanout_set` values of one job, and the programs that it runs with them.

use std::cell::OnceCell;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;

use super::call::{Argument, Call, Setters};
use super::location::SetVariable;
use super::session::Session;
use super::worker::Runtime;
use crate::engine::{Cause, Clock, Failure};
use crate::json::{self, Picked};
use crate::log::Level;
use crate::memory::{self, Buffer};
use crate::program::{Document, Error, Input, ProgramOutput, Text};
use crate::request::list::Item;
use crate::request::{Scope, Set, Slot};
use crate::throttle;

pub struct Values<'a, R: Runtime> {
    session: &'a Session<'a, R>,
    declared: &'a [SetVariable],
    sets: Vec<Set<'a>>,
    /// Of those that a program has read.
    documents: Vec<OnceCell<Document>>,
}

/// What a program is run on.
#[derive(Clone, Default)]
pub struct Subject<'a> {
    pub input: Input,
    /// `$result` or `$results`.
    pub result: Input,
    pub item: Option<&'a Item>,
    /// The name of the task or its group, for the log.
    pub label: Option<&'a str>,
}

impl<'a, R: Runtime> Values<'a, R> {
    pub fn new(session: &'a Session<'a, R>, declared: &'a [SetVariable]) -> Self {
        let sets = declared.iter().map(|it| Set { name: &it.name, ..Set::default() }).collect();
        Self { session, declared, sets, documents: vec![OnceCell::new(); declared.len()] }
    }

    pub fn scope<'b>(&'b self, item: Option<&'b Item>) -> Scope<'b> {
        Scope {
            variables: &self.session.snapshot.variables,
            sets: &self.sets,
            item: item.map(Item::value).unwrap_or_default(),
            item_number: item.and_then(|item| item.number),
            fields: item.and_then(|item| item.fields.as_deref()).map_or(&[], Vec::as_slice),
        }
    }

    /// Whether it has its value only once some task has ended.
    pub fn is_late(&self, slot: Slot) -> bool {
        matches!(slot, Slot::Set(set) | Slot::Field(set) if self.declared[set].is_late)
    }

    pub async fn run<T: ProgramOutput>(
        &self,
        call: &Call,
        subject: Subject<'_>,
    ) -> Result<T, Error> {
        let Subject { input, mut result, item, label } = subject;
        let variables = call.arguments.iter().map(|argument| match *argument {
            Argument::Slot(slot) => self.input(slot, item),
            Argument::Result => std::mem::take(&mut result),
        });
        run(self.session, call, input, variables.collect(), label).await
    }

    /// As `run`, with none for such an error.
    pub async fn try_run<T: ProgramOutput>(
        &self,
        call: &Call,
        subject: Subject<'_>,
    ) -> Result<Option<T>, Error> {
        match self.run(call, subject).await {
            Err(Error::Failed(_)) => Ok(None),
            output => output.map(Some),
        }
    }

    /// Takes the values of a source, whose `text` the pointers look into. Those of an item are its
    /// fields.
    pub async fn take(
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
                None | Some(Text::Null) => continue,
                Some(Text::String(text)) => (text, true),
                Some(Text::Json(text)) => (text, false),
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

        let mut text = Vec::from(item.json().unwrap_or_default());
        if text.is_empty() {
            json::write(&mut text, &String::from_utf8_lossy(item.value().bytes));
        }
        let text = Buffer::try_from(text)?.freeze();
        let input = Input::Document(Document::new(text.clone()));
        let subject = Subject { input, item: Some(item), label: Some(label), ..Subject::default() };
        self.take(setters, &text, &subject).await
    }

    async fn set(&self, set: usize, value: Picked, item: Option<&Item>) -> Result<(), Error> {
        if let Some(fields) = item.and_then(|item| item.fields.as_ref()) {
            fields[set].get_or_init(|| value);
            return Ok(());
        }

        if self.declared[set].is_list && value.is_array() {
            // `1` and `"1"` are one item, and `null` and `""` are none.
            let most = self.session.location.settings.max_tasks;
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
            (Slot::Item, _) => match item.and_then(Item::json) {
                Some(json) => Input::Document(Document::new(copy(json))),
                None => Input::String(copy(scope.item.bytes)),
            },
            (_, None) => Input::Null,
            (_, Some(Picked { text, is_string: true })) => Input::String(text.clone()),
            (Slot::Set(set), Some(Picked { text, .. })) => Input::Document(
                self.documents[set].get_or_init(|| Document::new(text.clone())).clone(),
            ),
            (_, Some(Picked { text, .. })) => Input::Document(Document::new(text.clone())),
        }
    }
}

/// An error of the program's own is logged, for the task or the group that has the `label`.
pub async fn run<R: Runtime, T: ProgramOutput>(
    session: &Session<'_, R>,
    call: &Call,
    input: Input,
    variables: Vec<Input>,
    label: Option<&str>,
) -> Result<T, Error> {
    let Session { worker, location, .. } = session;
    let (limit, threads) = (location.settings.max_buffered, worker.client.network());
    // For one that runs before the tasks, or after them.
    let (timeout, directive) = location.settings.client_limit();
    let run = pin!(call.program.run(input, variables, limit, threads));
    let output =
        R::Clock::within(timeout, run).await.unwrap_or(Err(Error::Late(timeout, directive)));

    if let Err(Error::Failed(cause)) = &output {
        if throttle::admits(session.log(), Level::Error) {
            let task =
                label.map(|it| format!(" for \"{}\"", it.escape_debug())).unwrap_or_default();
            let message = format!("the program of {} failed{task}: {cause}", call.name);
            session.log().write(Level::Error, format_args!("fanout: {message}"));
        }
    }
    output
}

/// For the errors that `Values::try_run` leaves.
pub fn failure(error: Error) -> Failure {
    let cause = if let Error::Late(..) = error { Cause::Timeout } else { Cause::Overloaded };
    Failure::new(cause, error)
}
