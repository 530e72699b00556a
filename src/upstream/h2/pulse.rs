//! Finds out when a connection has died without a word.
//!
//! A timeout closes an HTTP/1 connection, but only resets a stream. So a dead connection would take
//! every later task with it. hyper's own pings go on at a fixed rate, for which gRPC servers hang up.

use std::time::{Duration, Instant};

/// The silence after a request that leads to a ping, and after the ping, to another connection.
const PATIENCE: Duration = Duration::from_millis(200);

/// The silence after a ping that ends the connection.
pub const SILENCE: Duration = Duration::from_secs(10);

/// What gRPC servers allow between two responses.
const PINGS: u8 = 2;

#[derive(Default)]
pub struct Pulse {
    state: State,
    pings: u8,
}

/// Each with the time at which the silence began to count.
#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Alive,
    Asked(Instant),
    Pinged(Instant),
    Unanswered(Instant),
    /// Long silent, with no ping left to find out why.
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Ping,
    Close,
}

impl Pulse {
    /// Hears of a request.
    pub fn ask(&mut self, now: Instant) {
        if let State::Alive = self.state {
            self.state = State::Asked(now);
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
        matches!(self.state, State::Unanswered(_) | State::Unknown)
    }

    /// When `advance` has something to do.
    pub fn due(&self) -> Option<Instant> {
        match self.state {
            State::Alive | State::Unknown => None,
            State::Asked(since) if self.pings == PINGS => Some(since + SILENCE),
            State::Asked(since) | State::Pinged(since) => Some(since + PATIENCE),
            State::Unanswered(since) => Some(since + SILENCE),
        }
    }

    pub fn advance(&mut self, now: Instant) -> Option<Step> {
        self.due().filter(|&due| due <= now)?;
        match self.state {
            State::Asked(_) if self.pings == PINGS => self.state = State::Unknown,
            State::Asked(_) => {
                (self.state, self.pings) = (State::Pinged(now), self.pings + 1);
                return Some(Step::Ping);
            }
            State::Pinged(since) => self.state = State::Unanswered(since),
            _ => return Some(Step::Close),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends a request, and lets all the time pass. Returns what happened at which millisecond.
    fn silence(pulse: &mut Pulse) -> Vec<(u128, Option<Step>, bool)> {
        let (start, mut steps) = (Instant::now(), Vec::new());
        pulse.ask(start);
        while let Some(due) = pulse.due().filter(|_| steps.len() < 3) {
            assert_eq!(pulse.advance(due - Duration::from_millis(1)), None);
            steps.push(((due - start).as_millis(), pulse.advance(due), pulse.is_in_doubt()));
        }
        steps
    }

    #[test]
    fn silence_leads_to_a_ping_then_to_doubt_then_to_the_end() {
        assert_eq!(
            silence(&mut Pulse::default()),
            [(200, Some(Step::Ping), false), (400, None, true), (10_200, Some(Step::Close), true)]
        );
    }

    #[test]
    fn a_slow_server_gets_two_pings_for_each_response_and_keeps_its_connection() {
        let mut pulse = Pulse::default();
        for _ in 0..2 {
            assert_eq!(silence(&mut pulse)[0].1, Some(Step::Ping));
            pulse.hear();
            assert!(!pulse.is_in_doubt());
        }
        assert_eq!(silence(&mut pulse), [(10_000, None, true)]);

        pulse.hear();
        pulse.answer();
        assert_eq!(silence(&mut pulse)[0].1, Some(Step::Ping));
    }
}
