//! What a job asks of the source of its tasks.

use std::borrow::Cow;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::Method;

use super::refusal::Refusal;
use crate::attempt::TaskInput;
use crate::engine::{Expansion, Plan, Record, Results};
use crate::location::Handling;
use crate::program;
use crate::request::{Label, Origin, Page, Request};
use crate::response::Failure;

/// Supplies a job's tasks. They are in groups, which are numbered in the order of the plan.
pub trait Source {
    /// Returns the groups, each with the tasks that are known at the start.
    fn plan(&self) -> Result<Plan<'_, TaskInput>, Refusal>;

    /// Returns the tasks of a group that had to wait for its dependencies.
    fn expand(&self, _group: usize, _results: &Results) -> Expansion<'_, TaskInput> {
        unreachable!("the plan has left nothing for later")
    }

    /// Builds the request anew for each attempt, so that a waiting task holds none.
    fn request(&self, group: usize, input: &TaskInput) -> Result<Rc<Request>, Failure>;

    /// Builds the request for a later page of a task that has `next=`.
    fn page_request(
        &self,
        _group: usize,
        _input: &TaskInput,
        _page: &Page,
    ) -> Result<Rc<Request>, Failure> {
        unreachable!("no task has pages")
    }

    fn handling(&self, group: usize) -> &'static Handling;

    // The next three answer without the cost of making the request.

    /// Returns `None` if the task has no valid target.
    fn origin(&self, group: usize, input: &TaskInput) -> Option<Cow<'_, Rc<Origin>>>;

    /// Returns `None` if the method is invalid, or not known yet.
    fn method(&self, group: usize, input: &TaskInput) -> Option<Method>;

    /// Returns the request as a log shows it. For a task that can have none, the error is its target
    /// as it was written.
    fn describe(&self, group: usize, input: Option<&TaskInput>) -> Result<Label, String>;

    /// Sees each task that has ended, before any task that depends on it starts.
    fn on_end(&self, _record: &mut Record) {}

    /// Runs the program of `fanout_format jq`, if there is one.
    fn shape<'a>(
        &'a self,
        _results: &'a Results,
    ) -> Option<LocalBoxFuture<'a, Result<Bytes, program::Error>>> {
        None
    }

    /// Lets the source drop what only the answer needed.
    fn on_answer(&self) {}
}
