//! Sends a request to one of a host's servers, and to the next if that one cannot take it.

use super::connections::Connections;
use super::multiplex::Multiplexer;
use super::pool::Keepalive;
use super::selection::Outgoing;
use super::{h1, reader, stalled};
use crate::attempt::context::JobContext;
use crate::engine::SharedRunners;
use crate::limit::WaitQueue;
use crate::proto::{Protocol, grpc};
use crate::response::{AttemptResult, Cause, ErrorSource};
use crate::telemetry::{Gauges, Metrics};
use crate::upstream::{Health, Hosts};
use crate::weak_map::WeakMap;
use crate::zone::RateTable;
use crate::{runtime, slices};

/// A connection that fails at once, and choosing the next server, count as this many bytes of work.
const FAILOVER_COST: usize = 32 * 1024;

/// The HTTP client of one worker.
pub struct Client {
    pub hosts: &'static Hosts,
    pub gauges: Option<&'static Gauges>,
    pub connections: Connections,
    pub runners: SharedRunners,
    pub(in crate::attempt) rates: Option<&'static RateTable>,
    /// The worker's tasks wait here for their turns, by their keys in `rates`.
    pub(in crate::attempt) rate_queues: WeakMap<u64, WaitQueue>,
    multiplexer: Multiplexer,
}

pub struct ClientLimits {
    pub keepalive: Keepalive,
    pub max_runners: usize,
    /// There must be a table if any task has a rate.
    pub rates: Option<&'static RateTable>,
}

impl Client {
    pub fn new(
        hosts: &'static Hosts,
        ClientLimits { keepalive, max_runners, rates }: ClientLimits,
        metrics: Option<(&'static Metrics, &'static Gauges)>,
    ) -> Self {
        let (metrics, gauges) = metrics.unzip();
        let (connections, runners) =
            (Connections::new(keepalive, metrics), SharedRunners::new(max_runners));
        let (rate_queues, multiplexer) = Default::default();
        Self { hosts, gauges, connections, runners, rates, rate_queues, multiplexer }
    }

    /// Returns the response of the first server that takes the request, with its body decoded.
    ///
    /// An `async fn` would hold its arguments twice.
    #[expect(clippy::manual_async_fn)]
    pub fn send(&'static self, outgoing: &Outgoing) -> impl Future<Output = AttemptResult> {
        #[inline(always)]
        async move {
            loop {
                if !outgoing.try_choose()? {
                    Box::pin(outgoing.wait_for_peer(self.hosts)).await?;
                }
                if stalled::is_in_doubt(outgoing.attempt) {
                    Box::pin(stalled::admit(outgoing, &self.connections, &self.runners)).await?;
                }
                let result = match outgoing.request.protocol {
                    Protocol::Http1 => h1::send(&self.connections, outgoing).await,
                    _ => Box::pin(self.multiplexer.send(&self.connections, outgoing)).await,
                };

                let Outgoing { attempt, request, .. } = outgoing;
                attempt
                    .report(health(&result).filter(|_| !is_clients_timeout(&attempt.job, &result)));
                match result {
                    Ok(mut response) => {
                        if response.retry_after.is_some() {
                            outgoing.obey_retry_after(&mut response);
                        }
                        attempt.deadline.stop();
                        return match response.coding {
                            None => Ok(response),
                            Some(_) => Box::pin(reader::decode(attempt, request, response)).await,
                        };
                    }
                    Err(failure) => outgoing.fail_over(failure)?,
                }
                slices::spend(FAILOVER_COST).await;
            }
        }
    }
}

/// Whether a server has given up because of the client's `grpc-timeout`, as it was told to. It may do
/// so well before that time, to leave room for its answer's way back.
#[inline]
fn is_clients_timeout(job: &JobContext, result: &AttemptResult) -> bool {
    let Some((end, timeout)) = job.client_deadline.zip(job.snapshot.timeout) else { return false };
    let code = match result {
        Ok(response) => response.grpc.as_ref().map(|status| status.code),
        Err(failure) => failure.reset.map(grpc::code_of_reset),
    };
    let has_given_up = matches!(code, Some(grpc::DEADLINE_EXCEEDED | grpc::CANCELLED));
    let left = end.saturating_duration_since(runtime::now());
    left.is_zero() || has_given_up && left <= timeout / 2
}

/// Returns what a result says about the health of its server.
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
