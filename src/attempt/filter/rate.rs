//! `fanout_rate`: makes an attempt wait for its turn at its host.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Duration;

use foldhash::quality::FixedState;

use super::hooks::{Filter, Step};
use crate::attempt::state::{Attempt, AttemptStage};
use crate::attempt::transport::Client;
use crate::location::{Handling, Location};
use crate::request::Request;
use crate::runtime;

/// nginx's timers count milliseconds, so an attempt may be late for its turn. Up to this much lateness
/// does not delay the next one, or no rate could pass a thousand a second.
const SLACK: Duration = Duration::from_millis(5);

/// Each worker wakes up to this much after a turn is due, so that the same one is not always first.
const JITTER: Duration = Duration::from_millis(2);

pub struct RateLimit;

impl Filter for RateLimit {
    fn applies(&self, _: &Location, handling: &Handling) -> bool {
        handling.rate.is_some()
    }

    fn request<'a>(
        &self,
        client: &'static Client,
        attempt: &'a Attempt,
        request: &'a mut Rc<Request>,
    ) -> Step<'a> {
        let (rate, origin) = (attempt.handling.rate.expect("the filter applies"), &request.origin);
        let table = client.rates.expect("a configuration with a rate has the table");
        let key = (&origin.host, origin.unusual_port(), rate.interval);
        let (key, arrived) = (FixedState::default().hash_one(key), runtime::system_uptime());

        let take =
            move |now: Duration| table.find(key, now).take(rate, arrived.max(now - SLACK), now);
        attempt.late_count.set(Some(table.find(!key, arrived)));

        let queue = client.rate_queues.get(key, Rc::default);
        if queue.is_empty() && take(arrived).is_ok() {
            return Step::Done;
        }

        // Nothing is reserved for a task that waits, so one that leaves wastes no turn.
        let peers = client.hosts.last_peers(origin);
        let turn = async move {
            let _counted = peers.as_ref().map(|peers| peers.host.count_waiter());
            let _of_location = attempt.job.location.rate_waiters.force(1);
            let waiter = queue.join();
            waiter.turn(None).await;
            while let Err(time) = take(runtime::system_uptime()) {
                runtime::sleep_until(runtime::now() + time + JITTER.mul_f32(fastrand::f32())).await;
            }
        };
        Step::Wait(Box::pin(async move {
            attempt.wait_without_runner(&client.runners, AttemptStage::WaitingForRate, turn).await;
            Ok(())
        }))
    }
}
