//! What a job asks of a format.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::StatusCode;

use super::error::Error;
use super::output::Output;
use crate::engine::{Record, Results, TaskId, Verdict};
use crate::proto::{Head, Header, Headers};

pub const JSON: &str = "application/json";
pub const NDJSON: &str = "application/x-ndjson";
pub const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Work that pauses after each slice, so that the worker can serve others.
pub type Sliced<'a, T = ()> = LocalBoxFuture<'a, T>;

/// A future that returns a body in the form in which the format will use it.
pub type Check = Sliced<'static, Result<Bytes, Error>>;

pub trait Format {
    fn needs(&self) -> Needs;

    /// With `Needs::check`, judges the body of a success.
    fn check(&self, body: Bytes) -> Check {
        std::future::ready(Ok(body)).boxed_local()
    }

    /// With `Needs::alike`, returns the successes whose bodies conflict with the others.
    fn conflicts(&self, _results: &Results) -> Vec<(TaskId, Error)> {
        Vec::new()
    }

    fn status(&self, verdict: Verdict) -> StatusCode {
        match verdict {
            Verdict::Met => StatusCode::OK,
            Verdict::Accepted => StatusCode::ACCEPTED,
            Verdict::Unmet => StatusCode::BAD_GATEWAY,
            Verdict::Expired => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    /// Whether the format can show this decision. If not, the answer is a report without bodies.
    fn can_show(&self, _results: Decision) -> bool {
        true
    }

    /// The task whose response is the answer, if one is.
    fn relays(&self, _results: Decision) -> Option<TaskId> {
        None
    }

    fn head(&self, decision: Decision) -> Head {
        decision.head(JSON)
    }

    /// The body, if it is at hand in one piece. A format has either this or `render`.
    fn body(&self, _decision: Decision) -> Option<Bytes> {
        None
    }

    /// Writes the body, or for a format that streams, its end.
    fn render<'a>(&'a self, decision: Decision<'a>, out: &'a mut Output) -> Sliced<'a> {
        async move { out.share(self.body(decision).unwrap_or_default()) }.boxed_local()
    }

    /// For a format that streams, the head that goes out before any task has ended.
    fn early_head(&self) -> Option<Head> {
        None
    }

    /// For a format that streams, what goes out when a task has ended.
    fn render_task<'a>(&'a self, _task: &'a Record, _out: &'a mut Output) -> Sliced<'a> {
        async {}.boxed_local()
    }
}

/// What a format takes from each response. The rest is never copied.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub body: bool,
    /// The format must know whether the body is JSON.
    pub json: bool,
    /// The reason phrase and every end-to-end header, instead of `fanout_report_headers`.
    pub whole_head: bool,
    /// The body stays compressed if it can be passed on in that form.
    pub verbatim: bool,
    /// The format checks each body, because it cannot use every kind.
    pub check: bool,
    /// The bodies must be compatible with each other.
    pub alike: bool,
    /// The phases of each attempt.
    pub timings: bool,
}

/// A fan-out whose answer is due.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    pub results: &'a Results,
    pub status: StatusCode,
}

impl Decision<'_> {
    /// Whether a cache may keep the answer.
    fn is_complete(self) -> bool {
        self.status.is_success() && !self.results.iter().any(|task| task.outcome.failed())
    }

    pub(super) fn head(self, content_type: &'static str) -> Head {
        head(self.status, content_type, !self.is_complete())
    }
}

pub fn head(status: StatusCode, content_type: &'static str, no_store: bool) -> Head {
    let mut headers = Headers::from_iter([Header::trusted("Content-Type", content_type)]);
    headers.extend(no_store.then(forbid_storing));
    Head { status, headers, ..Head::default() }
}

pub(super) fn forbid_storing() -> Header<'static> {
    Header::trusted("Cache-Control", "no-store")
}
