//! Ledgers and random text for the unit tests.

use std::cell::RefCell;
use std::fmt;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use http::StatusCode;

use crate::engine::{Cause, Failure, Ledger, Outcome, Record, Reply};
use crate::log::{Level, Log, Writer};
use crate::proto::{Head, Header, Headers, Media};

/// A log in memory, without debug lines.
#[derive(Default)]
pub struct Lines(pub RefCell<Vec<String>>);

impl Lines {
    pub fn log() -> (Log, Rc<Self>) {
        let lines = Rc::<Self>::default();
        (Log::new(lines.clone()), lines)
    }
}

impl Writer for Lines {
    fn write(&self, level: Level, message: fmt::Arguments) {
        self.0.borrow_mut().push(format!("{level:?}: {message}"));
    }

    fn debugs(&self) -> bool {
        false
    }
}

pub fn headers<'a>(lines: impl IntoIterator<Item = (&'a str, &'a str)>) -> Headers {
    let header = |(name, value): (&'a str, &'a str)| Header::new(name.as_bytes(), value.as_bytes());
    lines.into_iter().map(header).collect::<Result<_, _>>().unwrap()
}

pub fn reply(status: u16, content_type: &str, body: impl AsRef<[u8]>) -> Outcome {
    let status = StatusCode::from_u16(status).unwrap();
    let headers = headers((!content_type.is_empty()).then_some(("Content-Type", content_type)));

    Outcome::Replied(Reply {
        head: Head { status, headers, ..Head::default() },
        ok: status.is_success(),
        media: Media::of(content_type.as_bytes()),
        body: body.as_ref().into(),
        ..Reply::default()
    })
}

pub fn failure(cause: Cause, message: &str) -> Outcome {
    Outcome::Failed(Failure::new(cause, message))
}

pub fn record(key: &str, outcome: Outcome) -> Record {
    Record { key: key.into(), outcome, ..Record::default() }
}

pub fn ledger(records: impl IntoIterator<Item = Record>) -> Ledger {
    let mut ledger = Ledger::new(1);
    ledger.enter(0, records);
    ledger
}

/// A success for each body, under the keys `t0`, `t1`…
pub fn successes(bodies: &[impl AsRef<[u8]>]) -> Ledger {
    let success = |(index, body)| record(&format!("t{index}"), reply(200, "", body));
    ledger(bodies.iter().enumerate().map(success))
}

/// Runs work that waits for nothing, and counts the slices that it took.
pub fn count_polls<T>(work: impl Future<Output = T>) -> (T, usize) {
    let (mut work, mut polls) = (pin!(work), 1);
    loop {
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => return (output, polls),
            Poll::Pending => polls += 1,
        }
    }
}

/// Checks `property` once for each of `count` seeds, and names the seed that fails.
pub fn for_seeds(count: u64, mut property: impl FnMut(&mut Rng)) {
    struct Seed(u64);

    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }

    for seed in (0..count).map(Seed) {
        property(&mut Rng::with_seed(seed.0));
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Up to `most` of the `pieces`, end to end.
pub fn splice(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, pieces)).collect()
}

/// Text made of what quoting and escaping tend to get wrong.
pub fn awkward(rng: &mut Rng) -> String {
    let pieces = [
        "a", "n", "7", " ", "\t", "\r", "\n", "\0", "\"", "'", "\\", "/", "{", "}", "[", "]", ",",
        ":", "=", "#", "%", "&", "<", ">", "é", "\u{2028}", "😀",
    ];
    splice(rng, &pieces, 8)
}

/// `bytes` with a few of them changed, dropped or repeated.
pub fn damage(rng: &mut Rng, bytes: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut bytes = bytes.into();
    for _ in 0..rng.usize(1..4) {
        let Some(at) = rng.choice(0..bytes.len()) else { break };
        match rng.u8(..4) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] = pick(rng, &bytes),
            2 => drop(bytes.remove(at)),
            _ => bytes.insert(at, pick(rng, &bytes)),
        }
    }
    bytes
}

/// A small document whose objects often share keys.
pub fn document(rng: &mut Rng, depth: usize) -> serde_json::Value {
    match rng.u8(..if depth == 0 { 4 } else { 12 }) {
        0 => ().into(),
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => awkward(rng).into(),
        4 | 5 => (0..rng.u8(..3)).map(|_| document(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4))
            .map(|_| (pick(rng, &["a", "b", "}", "\",\\"]), document(rng, depth - 1)))
            .collect(),
    }
}
