//! The status that a gRPC client gets from the `raw` format, where others would get a report.

use futures_util::FutureExt;
use http::StatusCode;

use super::answer::{Decision, Format, Needs, Sliced};
use super::output::Output;
use super::raw::Raw;
use crate::engine::{Record, Results, Role, TaskId};
use crate::proto::Head;
use crate::proto::grpc::{self, Status};
use crate::response::{Cause, Failure, Outcome, RetrySafety};

pub struct Grpc(Status);

impl Grpc {
    /// The answer has an empty message, which is valid for every message type.
    pub fn accepted() -> Self {
        Self(Status::new(grpc::OK, ""))
    }

    pub fn overdue() -> Self {
        Self(Status::new(grpc::DEADLINE_EXCEEDED, "no answer within the call's timeout"))
    }

    pub fn unavailable() -> Self {
        Self(Status::new(grpc::UNAVAILABLE, "too few servers succeeded"))
    }

    /// Explains an unmet requirement from those `tasks` that got no status from a server. Returns
    /// `None` if they were not sent or lost their connections. Only that case is UNAVAILABLE, after
    /// which clients make the call again.
    pub fn unmet<'a>(
        status: StatusCode,
        mut tasks: impl Iterator<Item = &'a Record> + Clone,
    ) -> Option<Self> {
        if status == StatusCode::GATEWAY_TIMEOUT {
            let message = "too few servers succeeded in time";
            return Some(Self(Status::new(grpc::DEADLINE_EXCEEDED, message)));
        }
        // A task that another's failure has blocked says nothing new.
        let is_blocked = |task: &Record| matches!(&task.outcome, Outcome::Failed(it) if it.cause == Cause::Dependency);
        let has_cause = tasks.clone().any(|task| task.outcome.failed() && !is_blocked(task));
        let explains = |task: &Record| task.outcome.failed() && !(has_cause && is_blocked(task));

        let status = |task: &Record| match &task.outcome {
            Outcome::Failed(failure) if explains(task) => {
                Some(Status::new(code(failure, task.sent), failure.message()))
            }
            Outcome::Responded(response) if response.rejected => {
                Some(Status::new(grpc::INTERNAL, "the response was rejected"))
            }
            Outcome::Responded(response) if response.agrees == Some(false) => {
                Some(Status::new(grpc::INTERNAL, "the servers disagree"))
            }
            _ => None,
        };
        tasks.find_map(|task| status(task).filter(|it| it.code != grpc::UNAVAILABLE)).map(Self)
    }

    /// Relays the response of a failed `task`, or only its status if the rest is not for the client.
    pub fn failure(results: &Results, task: TaskId) -> Box<dyn Format> {
        let status = results[task].outcome.response().and_then(|response| response.grpc.as_deref());
        let status = status.expect("the task has a status");

        if results[task].hidden {
            Box::new(Self(Status::new(status.code, "")))
        } else if status.is_stated && results.with_role(Role::Step).all(|step| step != task) {
            Box::new(Raw { failure: Some(task), is_for_grpc: true })
        } else {
            Box::new(Self(status.clone()))
        }
    }
}

/// Maps a failure to a gRPC code. `sent` tells whether a server may have received the call.
fn code(failure: &Failure, sent: bool) -> u32 {
    match (failure.cause, failure.reset) {
        (_, Some(error_code)) => grpc::code_of_reset(error_code),
        (Cause::Invalid | Cause::Forbidden, _) => grpc::INVALID_ARGUMENT,
        (Cause::Dependency, _) => grpc::FAILED_PRECONDITION,
        (Cause::TooLarge, _) => grpc::RESOURCE_EXHAUSTED,
        (Cause::Overloaded, _) if sent => grpc::RESOURCE_EXHAUSTED,
        (Cause::Timeout, _) if sent => grpc::DEADLINE_EXCEEDED,
        (Cause::Internal, _) => grpc::INTERNAL,
        // The response was malformed. The other errors of this kind are lost connections.
        (Cause::Protocol, _) if failure.retry_safety == RetrySafety::Never => grpc::INTERNAL,
        _ => grpc::UNAVAILABLE,
    }
}

impl Format for Grpc {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn head(&self, _: Decision) -> Head {
        self.0.head()
    }

    fn render<'a>(&'a self, _: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        if self.0.code == grpc::OK {
            out.text.extend(grpc::prefix(0));
        }
        async {}.boxed_local()
    }
}
