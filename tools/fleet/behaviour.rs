//! How well the servers answer, and the count of what they have done.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static STALLED: AtomicU64 = AtomicU64::new(0);
static BROKEN: AtomicU64 = AtomicU64::new(0);
pub static HTTP2_CONNECTIONS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Behaviour {
    pub delay: Duration,
    pub body_bytes: usize,
    pub slow_one_in: Option<NonZeroU32>,
    pub slow_delay: Duration,
    pub fault_one_in: Option<NonZeroU32>,
}

/// What follows none or part of a response.
pub enum Fault {
    Stall,
    Break,
}

impl Behaviour {
    /// Counts a request, and waits until its answer is due.
    pub async fn take_time(&self) {
        REQUESTS.fetch_add(1, Relaxed);
        let delay = if happens(self.slow_one_in) { self.slow_delay } else { self.delay };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        happens(self.fault_one_in).then(|| {
            let stalls = fastrand::u8(..3) == 0;
            if stalls { &STALLED } else { &BROKEN }.fetch_add(1, Relaxed);
            if stalls { Fault::Stall } else { Fault::Break }
        })
    }
}

pub fn happens(one_in: Option<NonZeroU32>) -> bool {
    one_in.is_some_and(|n| fastrand::u32(..n.get()) == 0)
}

pub fn stats() -> String {
    let [requests, stalled, broken, http2] =
        [&REQUESTS, &STALLED, &BROKEN, &HTTP2_CONNECTIONS].map(|n| n.load(Relaxed));
    format!(r#"{{"requests":{requests},"stalled":{stalled},"broken":{broken},"http2":{http2}}}"#)
}
