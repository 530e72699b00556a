//! Notices when a connection may have died without a word.
//!
//! A timeout closes an HTTP/1 connection, but only resets a stream. So a dead connection would take
//! every later task with it. hyper's own pings go on at a fixed rate, for which gRPC servers hang up.
//! The streams that are open keep to their timeouts, since their server may only be busy.

use std::time::{Duration, Instant};

/// A request that meets this much silence leads to a ping, and a ping that does leads to doubt.
const PATIENCE: Duration = Duration::from_millis(200);

/// gRPC servers allow so many pings between two responses.
const PINGS: u8 = 2;

/// The silence that leads to doubt when no ping is left.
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
    /// Notes that a request has been sent.
    pub fn ask(&mut self, now: impl FnOnce() -> Instant) {
        self.state = match self.state {
            LivenessState::Alive if self.pings < PINGS => LivenessState::PingAt(now() + PATIENCE),
            LivenessState::Alive => LivenessState::DoubtAt(now() + SILENCE),
            state => state,
        };
    }

    /// Notes any sign of life.
    pub fn hear(&mut self) {
        self.state = LivenessState::Alive;
    }

    /// Notes that the head of a response has come.
    pub fn answer(&mut self) {
        self.pings = 0;
    }

    /// Whether a new stream had better go elsewhere.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.state, LivenessState::InDoubt)
    }

    /// When `advance` has something to do.
    pub fn due(&self) -> Option<Instant> {
        if let LivenessState::PingAt(due) | LivenessState::DoubtAt(due) = self.state {
            Some(due)
        } else {
            None
        }
    }

    /// Returns whether to send a ping.
    pub fn advance(&mut self, now: Instant) -> bool {
        match self.state {
            LivenessState::PingAt(due) if due <= now => {
                (self.state, self.pings) = (LivenessState::DoubtAt(now + PATIENCE), self.pings + 1);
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
        liveness.ask(|| start);
        while let Some(due) = liveness.due() {
            assert!(!liveness.advance(due - Duration::from_millis(1)) && !liveness.is_in_doubt());
            steps.push(((due - start).as_millis(), liveness.advance(due)));
        }
        assert!(liveness.is_in_doubt());
        liveness.hear();
        steps
    }

    #[test]
    fn a_server_gets_two_pings_for_each_response() {
        let (mut liveness, pinged) = (Liveness::default(), [(200, true), (400, false)]);
        assert_eq!([silence(&mut liveness), silence(&mut liveness)], [pinged, pinged]);
        assert_eq!(silence(&mut liveness), [(10_000, false)]);

        liveness.answer();
        assert_eq!(silence(&mut liveness), pinged);
    }
}
