//! What a job tells the client.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::peers::Candidates;
use super::tap::Tap;
use super::tries::Tries;
use crate::engine::{Budget, Deadline, Phase, Response, TaskId};
use crate::log::Log;
use crate::proto::{Bind, Protocol, Statuses, Transport};
use crate::request::Request;

/// For one attempt. Every task in flight holds these, so all that is the same for a job is `shared`.
pub struct Options<'a> {
    pub task: TaskId,
    pub request: &'a Request,
    pub servers: Candidates<'a>,
    pub deadline: &'a Deadline,
    pub body: KeepBody,
    /// Whether a program or a pointer reads the body of a success.
    pub is_read: bool,
    /// Where a success goes as it arrives, if it is streamed.
    pub tap: Option<&'a Tap>,
    pub shared: &'a SharedOptions<'a>,
}

pub struct SharedOptions<'a> {
    pub bind: Option<Rc<Bind>>,
    pub connect_timeout: Duration,
    /// When the client will stop waiting, if it has said.
    pub client_deadline: Option<Instant>,
    pub max_body: usize,
    /// Where the bodies that are kept are counted.
    pub budget: Rc<Budget>,
    /// And those that are yet to be decoded.
    pub coded_budget: Rc<Budget>,
    pub head: KeepHead<'a>,
    pub needed: Cell<NeededBodies>,
    pub success: &'a Statuses,
    /// A response with such a status may be the answer, whatever `Options::body` says.
    pub passed: &'a Statuses,
    pub tries: Tries<'a>,
    pub log: &'a Log,
}

/// The bodies without which the answer would be wrong. None are, once it has been made.
#[derive(Clone, Copy, Default)]
pub struct NeededBodies {
    pub of_successes: bool,
    pub of_failures: bool,
}

impl Options<'_> {
    /// Whether the status alone decides if the body cannot be read. gRPC's comes after the body.
    pub(super) fn can_lose_body(&self, response: &Response) -> bool {
        let NeededBodies { of_successes, of_failures } = self.shared.needed.get();
        let is_needed = if response.ok { self.is_read || of_successes } else { of_failures };
        self.request.protocol != Protocol::Grpc && (self.body == KeepBody::No || !is_needed)
    }

    pub(super) fn keeps(&self, status: StatusCode) -> KeepBody {
        let is_passed = self.body == KeepBody::No && self.shared.passed.contains(status);
        if is_passed { KeepBody::Decoded } else { self.body }
    }

    /// How much may be read now. Nothing wakes an exchange that has no room: whoever empties the tap
    /// polls it.
    pub(super) fn room(&self) -> usize {
        self.tap.map_or(usize::MAX, Tap::room)
    }

    pub(super) fn time(&self, phase: Phase) {
        self.shared.tries.time(self.task, phase);
    }

    pub(super) fn transport(&self) -> Transport {
        let Request { ref tls, protocol, .. } = *self.request;
        Transport { tls: tls.clone(), bind: self.shared.bind.clone(), protocol }
    }
}

/// What a response keeps of a head, besides the status.
#[derive(Clone, Copy, Debug)]
pub enum KeepHead<'a> {
    Named(&'a [String]),
    /// The reason phrase, and every end-to-end header.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepBody {
    /// It is read and dropped.
    No,
    Verbatim,
    /// As it came, for a client to decode, except for gzip that nobody asked for.
    Relayed,
    /// With its content coding undone.
    Decoded,
}
