//! The steps of an attempt, from its request to its judged response.

use std::pin::pin;
use std::rc::Rc;

use futures_util::FutureExt;

use super::context::JobContext;
use super::filter::{self, REQUEST, RESPONSE, Step};
use super::state::{Attempt, TaskInput};
use super::transport::{Client, Outgoing};
use crate::engine::Phase;
use crate::request::{Affinity, Request};
use crate::response::{AttemptResult, Body, Failure};
use crate::runtime;
use crate::slices::{self, SLICE};
use crate::upstream::{Candidates, Peers, Search};

/// Every task in flight holds this future, so whatever is rare or large in it is boxed. An `async fn`
/// would hold its arguments twice.
#[expect(clippy::manual_async_fn)]
pub fn run(
    client: &'static Client,
    attempt: Rc<Attempt>,
    make_request: impl FnOnce(&Attempt) -> Result<Rc<Request>, Failure>,
) -> impl Future<Output = AttemptResult> {
    async move {
        let mut request = match make_request(&attempt) {
            Ok(request) => request,
            // It may have been large before it failed.
            Err(failure) => return slices::spend_if_large(SLICE).map(|()| Err(failure)).await,
        };
        // The tasks of `fanout_each` share one request.
        if attempt.input.peer().is_none() {
            slices::spend_if_large(request.size() as usize).await;
        }

        let mut response = {
            for filter in filter::of(&attempt, REQUEST) {
                if let Step::Wait(future) = filter.request(client, &attempt, &mut request) {
                    future.await?;
                }
            }
            attempt.note(|log| log.request = Some(request.label().into()));
            attempt.in_flight.set(client.gauges.map(|gauges| gauges.in_flight.enter()));

            let outgoing = {
                let candidates = match attempt.input.peer() {
                    Some(peer) => Candidates::Only(peer),
                    None => Candidates::Any(match search(client, &attempt, &request) {
                        Search::Done(peers) if !needs_ring(&request) => peers?,
                        search => Box::pin(finish_search(&attempt, &request, search)).await?,
                    }),
                };
                for filter in filter::of(&attempt, REQUEST) {
                    filter.peers(&attempt, &candidates, &mut request);
                }
                Outgoing { attempt: &attempt, request: &request, candidates }
            };
            client.send(&outgoing).await?
        };
        if !matches!(response.body, Body::Stream(_)) {
            attempt.release();
        }
        // The exchange could not pause after its last read, and the check of a small body cannot pause.
        slices::spend_if_large(response.body.len().min(SLICE / 2)).await;

        for filter in filter::of(&attempt, RESPONSE) {
            if let Step::Wait(future) = filter.response(&attempt, &mut response) {
                future.await?;
            }
        }
        Ok(response)
    }
}

/// Sends a request of the module's own, which belongs to no task.
pub async fn fetch(
    client: &'static Client,
    job: JobContext,
    request: Rc<Request>,
) -> AttemptResult {
    let (handling, limit) = (&job.location.other_tasks, job.settings().timeout);
    let attempt = Attempt::new(job.into(), handling, TaskInput::Alone, runtime::now());
    let result = runtime::within(limit, pin!(run(client, attempt.clone(), |_| Ok(request)))).await;
    result.unwrap_or_else(|| Err(attempt.time_out(limit))).map_err(|it| it.at(attempt.server()))
}

#[inline(always)]
fn search(client: &'static Client, attempt: &Attempt, request: &Request) -> Search<'static> {
    client.hosts.search(&request.origin, attempt.job.location.resolver.as_deref(), false)
}

fn needs_ring(request: &Request) -> bool {
    matches!(request.affinity, Some(Affinity::Consistent(_)))
}

/// Waits for the resolver, and for the ring of a consistent hash.
async fn finish_search(
    attempt: &Attempt,
    request: &Request,
    search: Search<'_>,
) -> Result<Rc<Peers>, Failure> {
    let peers = match search {
        Search::Done(peers) => peers?,
        Search::Lookup(lookup) => {
            attempt.enter(Phase::Resolve);
            let peers = lookup.await?;
            attempt.enter(Phase::Queue);
            attempt.since.set(runtime::now());
            peers
        }
    };
    if needs_ring(request) {
        peers.build_ring().await;
    }
    Ok(peers)
}
