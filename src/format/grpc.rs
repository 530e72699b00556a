//! What a gRPC client gets from `raw` in place of a report.

use futures_util::FutureExt;

use super::answer::{Format, Needs, Results, Sliced};
use super::output::Output;
use super::raw::Raw;
use crate::engine::{Ledger, Role, TaskId};
use crate::proto::Head;
use crate::proto::grpc::{self, Status};

pub struct Grpc(Status);

impl Grpc {
    /// With an empty message, which is a valid one of any type.
    pub fn accepted() -> Self {
        Self(Status::new(grpc::OK, ""))
    }

    pub fn overdue() -> Self {
        Self(Status::new(grpc::DEADLINE_EXCEEDED, "no answer within the call's timeout"))
    }

    pub fn unavailable() -> Self {
        Self(Status::new(grpc::UNAVAILABLE, "too few servers succeeded"))
    }

    /// The response of a `task` that has a status, or that alone if the rest is not for the client.
    pub fn failure(ledger: &Ledger, task: TaskId) -> Box<dyn Format> {
        let status = ledger[task].outcome.reply().and_then(|reply| reply.grpc.as_deref());
        let status = status.expect("the task has a status");

        if ledger[task].hidden {
            Box::new(Self(Status::new(status.code, "")))
        } else if status.is_stated && ledger.with_role(Role::Step).all(|step| step != task) {
            Box::new(Raw { failure: Some(task), is_for_grpc: true })
        } else {
            Box::new(Self(status.clone()))
        }
    }
}

impl Format for Grpc {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn head(&self, _: Results) -> Head {
        self.0.head()
    }

    fn render<'a>(&'a self, _: Results<'a>, out: &'a mut Output) -> Sliced<'a> {
        if self.0.code == grpc::OK {
            out.text.extend(grpc::prefix(0));
        }
        async {}.boxed_local()
    }
}
