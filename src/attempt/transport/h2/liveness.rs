//! Notices when a connection may have died without a word.
//!
//! A timeout closes an HTTP/1 connection, but only resets a stream. So a dead connection would take
//! every later task with it. hyper's own pings go on at a fixed rate, for which gRPC servers hang up.
//! The streams that are open keep to their timeouts, since their server may only be busy.

use std::time::{Duration, Instant};

/// After this much silence a request leads to a ping, and a ping puts the connection in doubt.
const PING_TIMEOUT: Duration = Duration::from_millis(200);

/// gRPC servers allow this many pings between two responses.
const PINGS: u8 = 2;

/// When no ping is left, this much silence puts the connection in doubt.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Liveness {
    state: LivenessState,
    pings: u8,
}

#[derive(Clone, Copy, Default)]
enum LivenessState {
    #[default]
    Alive,
    PingAt(Instant),
    DoubtAt(Instant),
    InDoubt,
}

impl Liveness {
    pub fn on_request(&mut self, now: impl FnOnce() -> Instant) {
        self.state = match self.state {
            LivenessState::Alive if self.pings < PINGS => {
                LivenessState::PingAt(now() + PING_TIMEOUT)
            }
            LivenessState::Alive => LivenessState::DoubtAt(now() + SILENCE),
            state => state,
        };
    }

    pub fn on_activity(&mut self) {
        self.state = LivenessState::Alive;
    }

    pub fn on_response(&mut self) {
        self.pings = 0;
    }

    /// Whether the connection may be dead, so that new streams should use another.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.state, LivenessState::InDoubt)
    }

    /// When `advance` has something to do.
    pub fn due(&self) -> Option<Instant> {
        match self.state {
            LivenessState::PingAt(due) | LivenessState::DoubtAt(due) => Some(due),
            _ => None,
        }
    }

    /// Returns whether to send a ping.
    pub fn advance(&mut self, now: Instant) -> bool {
        match self.state {
            LivenessState::PingAt(due) if due <= now => {
                (self.state, self.pings) =
                    (LivenessState::DoubtAt(now + PING_TIMEOUT), self.pings + 1);
                return true;
            }
            LivenessState::DoubtAt(due) if due <= now => self.state = LivenessState::InDoubt,
            _ => {}
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a request, and waits for doubt. Returns the milliseconds to each step, and if it pinged.
    fn silence(liveness: &mut Liveness) -> Vec<(u128, bool)> {
        let (start, mut steps) = (Instant::now(), Vec::new());
        liveness.on_request(|| start);
        while let Some(due) = liveness.due() {
            assert!(!liveness.advance(due - Duration::from_millis(1)) && !liveness.is_in_doubt());
            steps.push(((due - start).as_millis(), liveness.advance(due)));
        }
        assert!(liveness.is_in_doubt());
        liveness.on_activity();
        steps
    }

    #[test]
    fn a_server_gets_two_pings_for_each_response() {
        let (mut liveness, pinged) = (Liveness::default(), [(200, true), (400, false)]);
        assert_eq!([silence(&mut liveness), silence(&mut liveness)], [pinged, pinged]);
        assert_eq!(silence(&mut liveness), [(10_000, false)]);

        liveness.on_response();
        assert_eq!(silence(&mut liveness), pinged);
    }
}
