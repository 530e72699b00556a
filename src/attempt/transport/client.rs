//! Sends a request to one of a host's servers, and to the next if that one cannot take it.

use std::rc::Rc;

use super::connections::Connections;
use super::multiplex::Multiplexer;
use super::pool::Keepalive;
use super::{h1, reader, selection};
use crate::attempt::state::Attempt;
use crate::proto::Protocol;
use crate::request::Request;
use crate::response::{AttemptResult, Cause, ErrorSource, Failure, RetrySafety};
use crate::slices;
use crate::telemetry::{Gauges, Metrics};
use crate::upstream::{Candidates, Health, Hosts};

/// A connection that fails at once, and the choice of the next server, cost as much as so many bytes.
const FAILOVER_COST: usize = 32 * 1024;

/// The worker has one.
pub struct Client {
    pub hosts: &'static Hosts,
    pub gauges: Option<&'static Gauges>,
    pub connections: Connections,
    multiplexer: Multiplexer,
}

impl Client {
    pub fn new(
        hosts: &'static Hosts,
        keepalive: Keepalive,
        metrics: Option<(&'static Metrics, &'static Gauges)>,
    ) -> Self {
        let (metrics, gauges) = metrics.unzip();
        let connections = Connections::new(keepalive, metrics);
        Self { hosts, gauges, connections, multiplexer: Multiplexer::default() }
    }

    /// Returns the response of the first server that takes the request, with its body decoded.
    ///
    /// An `async fn` would hold its arguments twice.
    #[expect(clippy::manual_async_fn)]
    pub(in crate::attempt) fn send(
        &'static self,
        attempt: &Rc<Attempt>,
        request: &Rc<Request>,
        candidates: &Candidates,
    ) -> impl Future<Output = AttemptResult> {
        async move {
            loop {
                if !selection::try_choose(attempt, request, candidates)? {
                    Box::pin(selection::wait_for_peer(attempt, request, candidates)).await?;
                }

                let result = match request.protocol {
                    Protocol::Http1 => {
                        h1::send(&self.connections, attempt, request, candidates).await
                    }
                    _ => {
                        let send =
                            self.multiplexer.send(&self.connections, attempt, request, candidates);
                        Box::pin(send).await
                    }
                };
                // A server that gives up when the client's time is over has done as it was told.
                attempt.report(health(&result).filter(|_| !attempt.job.is_overdue()));

                match result {
                    Ok(response) => {
                        attempt.deadline.stop();
                        return match response.coding {
                            None => Ok(response),
                            Some(_) => Box::pin(reader::decode(attempt, request, response)).await,
                        };
                    }
                    Err(failure) => fail_over(attempt, request, candidates, failure)?,
                }
                slices::spend(FAILOVER_COST).await;
            }
        }
    }
}

/// What a result shows of its server.
#[inline]
fn health(result: &AttemptResult) -> Option<Health> {
    use Cause::{Connect, Protocol, Timeout, Tls};
    match result {
        Ok(it) if !it.ok && it.meaning().is_server_error() => Some(Health::Erring),
        Ok(_) => Some(Health::Good),
        Err(it) if it.error_source != ErrorSource::Server => None,
        Err(it) => matches!(it.cause, Connect | Tls | Timeout | Protocol).then_some(Health::Failed),
    }
}

/// Gives the failure back, unless nothing was sent and another server can be tried.
fn fail_over(
    attempt: &Attempt,
    request: &Request,
    candidates: &Candidates,
    failure: Failure,
) -> Result<(), Failure> {
    let has_other =
        attempt.selection.borrow().can_fail_over(candidates, attempt.job.settings().breaker);
    if failure.retry_safety != RetrySafety::Any || !has_other {
        return Err(failure);
    }
    attempt.fail_over(request, failure);
    Ok(())
}
