//! One `fanout_log`. It gathers whole lines, since a write for each would cost more than the line.

use std::cell::{OnceCell, RefCell};
use std::iter::successors;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::text::TextWriter;
use super::timeline::AttemptLog;
use crate::response::Outcome;

const MAX_LOCATION_NAME: usize = 256;
const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

pub trait LogFile {
    /// The most that one write can hold and still arrive in one piece.
    fn limit(&self) -> usize;

    /// Each line ends with a line feed.
    fn write(&self, lines: &[u8]);
}

pub struct TaskLog {
    file: Box<dyn LogFile>,
    only_failed: bool,
    /// The file's limit is read late, since the file is not open while the configuration is read.
    limit: OnceCell<usize>,
    /// This is empty whenever nginx has control, so that nginx may reopen the file.
    lines: RefCell<Vec<u8>>,
}

impl TaskLog {
    pub fn new(file: Box<dyn LogFile>, only_failed: bool) -> Self {
        Self { file, only_failed, limit: OnceCell::new(), lines: RefCell::default() }
    }

    /// Adds a line for `attempt`. Its strings are cut until the line fits in one write.
    pub(super) fn add(
        &self,
        common: &[u8],
        attempt: &AttemptLog,
        outcome: &Outcome,
        detached: bool,
    ) {
        if self.only_failed && !outcome.failed() {
            return;
        }
        let most = *self.limit.get_or_init(|| self.file.limit());
        let out = &mut *self.lines.borrow_mut();
        let start = out.len();

        for limit in successors(Some(most), |&limit| (limit > 1).then_some(limit / 2)) {
            out.truncate(start);
            write_line(&mut TextWriter { out, limit }, common, attempt, outcome, detached);
            if out.len() - start <= most {
                break;
            }
        }
        if out.len() > most {
            self.file.write(&out[..start]);
            out.drain(..start);
        }
    }

    pub(super) fn flush(&self) {
        let mut lines = self.lines.borrow_mut();
        if !lines.is_empty() {
            self.file.write(&lines);
            lines.clear();
        }
    }
}

/// The members that all lines of a fan-out have in common.
pub fn common_members(request_id: &str, trace_id: Option<u128>, location: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    let mut text = TextWriter { out: &mut out, limit: MAX_LOCATION_NAME };
    text.string(r#","request_id":"#, request_id);
    trace_id.map(|id| text.string(r#","trace_id":"#, &format!("{id:032x}")));
    text.string(r#","location":"#, location);
    out
}

fn write_line(
    line: &mut TextWriter,
    common: &[u8],
    attempt: &AttemptLog,
    outcome: &Outcome,
    detached: bool,
) {
    let (timing, time) = (&attempt.timing, attempt.epoch + attempt.period.end);
    let time = Timestamp::try_from(time).unwrap_or_default();
    TIME.print_timestamp(&time, &mut *line.put(r#"{"time":""#).out).expect("it goes to memory");

    line.put("\"").put(common);
    line.string(r#","task":"#, attempt.label()).number(r#","attempt":"#, timing.number);
    if let Some(request) = &attempt.request {
        line.string(r#","method":"#, request.method.as_str());
        line.string(r#","host":"#, &request.origin.host_header);
        line.string(r#","path":"#, &request.path);
    }
    if let Some((server, reused)) = timing.server.as_ref().zip(timing.is_reused()) {
        line.string(r#","server":"#, server).flag(r#","reused":"#, reused);
    }

    line.flag(r#","ok":"#, outcome.succeeded());
    if let Outcome::Failed(failure) = outcome {
        line.string(r#","error":"#, failure.cause.name());
        line.string(r#","message":"#, failure.detail());
    } else if let Some(response) = outcome.response() {
        line.number(r#","status":"#, response.head.status.as_u16());
        response.grpc.as_ref().map(|status| line.number(r#","grpc_status":"#, status.code));
        response.rejected.then(|| line.put(r#","rejected":true"#));
        response.body_error.map(|cause| line.string(r#","body_error":"#, cause.name()));
    }
    outcome.cache().map(|cache| line.string(r#","cache":"#, cache.name()));
    line.number(r#","bytes":"#, attempt.bytes).flag(r#","detached":"#, detached);

    for (phase, time) in timing.phases() {
        line.put(",\"").put(phase.name()).milliseconds(r#"_ms":"#, time);
    }
    line.milliseconds(r#","time_ms":"#, timing.time()).put("}\n");
}
