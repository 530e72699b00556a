//! What every job has, wherever its tasks come from: its values, and a way to send.

use std::rc::Rc;

use super::location::Location;
use super::refusal::Refusal;
use super::worker::{Runtime, Worker};
use crate::engine::{Budget, Deadline, Failure, Plan, Reply, Work};
use crate::format::Needs;
use crate::log::Log;
use crate::request::{Prepared, Snapshot};
use crate::telemetry::Gauge;
use crate::upstream::{Candidates, Keep, Options, Reading, Search, Server};

/// The tasks of one job.
pub trait Workload: Work {
    fn plan(&self) -> Result<Plan<'_, Self::Input>, Refusal>;

    /// Whether any task may change something.
    fn writes(&self) -> bool;

    /// A task's target, for the log.
    fn describe(&self, group: usize, input: Option<&Self::Input>) -> String;
}

pub struct Session<'a, R: Runtime> {
    pub worker: &'a Worker<'a, R>,
    pub location: &'a Location,
    pub snapshot: Snapshot,
    log: &'a Log,
    needs: Needs,
    budget: Rc<Budget>,
}

/// Where a request goes.
pub enum Route<'a> {
    To(&'a Rc<Server>),
    /// To one of its host's servers, in this turn.
    Turn(usize),
}

impl<'a, R: Runtime> Session<'a, R> {
    pub fn new(
        worker: &'a Worker<'a, R>,
        location: &'a Location,
        snapshot: Snapshot,
        log: &'a Log,
    ) -> Self {
        let (needs, budget) =
            (location.format.needs(), Budget::new(location.settings.max_buffered));
        Self { worker, location, snapshot, log, needs, budget }
    }

    /// One attempt. `reads_body` keeps the body even if the answer will not show it.
    pub async fn send(
        &self,
        request: &Prepared,
        route: Route<'_>,
        reads_body: bool,
        deadline: &Deadline,
    ) -> Result<Reply, Failure> {
        let Self { worker, location, .. } = self;
        let _in_flight = worker.gauge.map(Gauge::enter);

        let list;
        let servers = &mut match route {
            Route::To(server) => Candidates::only(server),
            Route::Turn(turn) => {
                list =
                    match worker.hosts.search(&request.origin, location.resolver.as_deref(), false)
                    {
                        Search::Done(found) => found?,
                        Search::Lookup(lookup) => lookup.await?,
                    };
                list.in_turn(turn)
            }
        };

        let mut reply =
            worker.client.send(servers, &self.options(request, reads_body, deadline)).await?;
        let status = reply.head.status.as_u16();
        reply.ok = location.settings.success.iter().any(|range| range.contains(&status));

        // Now, while the body is in the processor's cache, rather than all at once for the answer.
        if self.needs.json {
            reply.json();
        }
        Ok(reply)
    }

    fn options<'b>(
        &'b self,
        request: &'b Prepared,
        reads_body: bool,
        deadline: &'b Deadline,
    ) -> Options<'b> {
        let (settings, needs) = (&self.location.settings, self.needs);
        let reading = Reading {
            max_body: settings.max_body,
            budget: (needs.body || reads_body).then_some(&self.budget),
            head: if needs.whole_head {
                Keep::Whole
            } else {
                Keep::Named(&settings.report_headers)
            },
            gunzip: reads_body || !(needs.verbatim && request.accepts_encoding),
        };
        Options {
            request,
            deadline,
            connect_timeout: settings.connect_timeout,
            reading,
            log: self.log,
        }
    }
}
