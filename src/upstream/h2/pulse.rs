//! Notices when a connection may have died without a word.
//!
//! A timeout closes an HTTP/1 connection, but only resets a stream. So a dead connection would take
//! every later task with it. hyper's own pings go on at a fixed rate, for which gRPC servers hang up.
//! The streams that are open keep to their timeouts, since their server may only be busy.

use std::time::{Duration, Instant};

/// The silence after a request that leads to a ping, and after the ping, to doubt.
const PATIENCE: Duration = Duration::from_millis(200);

/// What gRPC servers allow between two responses.
const PINGS: u8 = 2;

/// The silence that leads to doubt when no ping is left.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pulse {
    state: State,
    pings: u8,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Alive,
    PingAt(Instant),
    DoubtAt(Instant),
    InDoubt,
}

impl Pulse {
    /// Hears of a request.
    pub fn ask(&mut self, now: Instant) {
        match self.state {
            State::Alive if self.pings < PINGS => self.state = State::PingAt(now + PATIENCE),
            State::Alive => self.state = State::DoubtAt(now + SILENCE),
            _ => {}
        }
    }

    /// Hears of any sign of life.
    pub fn hear(&mut self) {
        self.state = State::Alive;
    }

    /// Hears of the head of a response.
    pub fn answer(&mut self) {
        self.pings = 0;
    }

    /// Whether a new stream had better go elsewhere.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.state, State::InDoubt)
    }

    /// When `advance` has something to do.
    pub fn due(&self) -> Option<Instant> {
        if let State::PingAt(due) | State::DoubtAt(due) = self.state { Some(due) } else { None }
    }

    /// Returns whether to send a ping.
    pub fn advance(&mut self, now: Instant) -> bool {
        match self.state {
            State::PingAt(due) if due <= now => {
                (self.state, self.pings) = (State::DoubtAt(now + PATIENCE), self.pings + 1);
                return true;
            }
            State::DoubtAt(due) if due <= now => self.state = State::InDoubt,
            _ => {}
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a request, and waits for doubt. Returns the milliseconds to each step, and if it pinged.
    fn silence(pulse: &mut Pulse) -> Vec<(u128, bool)> {
        let (start, mut steps) = (Instant::now(), Vec::new());
        pulse.ask(start);
        while let Some(due) = pulse.due() {
            assert!(!pulse.advance(due - Duration::from_millis(1)) && !pulse.is_in_doubt());
            steps.push(((due - start).as_millis(), pulse.advance(due)));
        }
        assert!(pulse.is_in_doubt());
        pulse.hear();
        steps
    }

    #[test]
    fn a_server_gets_two_pings_for_each_response() {
        let (mut pulse, pinged) = (Pulse::default(), [(200, true), (400, false)]);
        assert_eq!([silence(&mut pulse), silence(&mut pulse)], [pinged, pinged]);
        assert_eq!(silence(&mut pulse), [(10_000, false)]);

        pulse.answer();
        assert_eq!(silence(&mut pulse), pinged);
    }
}
