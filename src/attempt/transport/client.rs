//! Sends a request to one of a host's servers, and to the next if that one cannot take it.

use super::connections::Connections;
use super::multiplex::Multiplexer;
use super::pool::Keepalive;
use super::selection::Outgoing;
use super::{h1, reader};
use crate::proto::Protocol;
use crate::response::{AttemptResult, Cause, ErrorSource};
use crate::slices;
use crate::telemetry::{Gauges, Metrics};
use crate::upstream::{Health, Hosts};

/// A connection that fails at once, and choosing the next server, count as this many bytes of work.
const FAILOVER_COST: usize = 32 * 1024;

/// The HTTP client of one worker.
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
    pub fn send(&'static self, outgoing: &Outgoing) -> impl Future<Output = AttemptResult> {
        async move {
            loop {
                if !outgoing.try_choose()? {
                    Box::pin(outgoing.wait_for_peer()).await?;
                }
                let result = match outgoing.request.protocol {
                    Protocol::Http1 => h1::send(&self.connections, outgoing).await,
                    _ => Box::pin(self.multiplexer.send(&self.connections, outgoing)).await,
                };

                // A server that gives up when the client's time is over has done as it was told.
                let Outgoing { attempt, request, .. } = outgoing;
                attempt.report(health(&result).filter(|_| !attempt.job.is_overdue()));
                match result {
                    Ok(response) => {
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
