//! The `traceparent` and `tracestate` headers of W3C Trace Context.

use crate::proto::Header;
use crate::request::Request;

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";

const SAMPLED: u8 = 1;
/// The id was drawn at random. This flag is passed on, and those that are not defined are cleared.
const RANDOM: u8 = 2;

const MAX_MEMBERS: usize = 32;
/// A longer `tracestate` is cut. Members larger than `LARGE_MEMBER` are removed first.
const MAX_STATE: usize = 512;
const LARGE_MEMBER: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: u128,
    /// The id of the client's span, or `None` if the trace starts here.
    pub parent: Option<u64>,
    pub flags: u8,
    pub state: String,
}

impl TraceContext {
    /// Returns `None` unless there is exactly one `traceparent`, and it is well formed.
    pub fn read<'a>(headers: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<Self> {
        let (mut parents, mut states) = (Vec::new(), Vec::new());
        for (name, value) in headers {
            if name.eq_ignore_ascii_case(TRACEPARENT.as_ref()) {
                parents.push(value);
            } else if name.eq_ignore_ascii_case(TRACESTATE.as_ref()) {
                states.push(value);
            }
        }

        let [parent] = parents[..] else { return None };
        let mut fields = parent.trim_ascii().split(|&byte| byte == b'-');
        let mut next = |digits| parse_hex(fields.next()?, digits);
        let (version, trace_id, parent, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);

        // A later version may add fields.
        let is_valid = version != 0xff && (version > 0 || fields.next().is_none());
        (is_valid && trace_id != 0 && parent != 0).then(|| Self {
            trace_id,
            parent: Some(parent as u64),
            flags: flags as u8 & (SAMPLED | RANDOM),
            state: state(&states.join(&b',')).unwrap_or_default(),
        })
    }

    /// Starts a trace, which is sampled with the probability `ratio`. `RANDOM` stays clear, since
    /// Level 1 of the specification does not know it.
    pub fn start(ratio: f64) -> Self {
        let flags = if fastrand::f64() < ratio { SAMPLED } else { 0 };
        Self { trace_id: fastrand::u128(1..), parent: None, flags, state: String::new() }
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// Returns a copy of `request` with the trace headers of the span `id`.
    pub fn inject(&self, request: &Request, id: u64) -> Request {
        let (high, low) = (hex((self.trace_id >> 64) as u64), hex(self.trace_id as u64));
        let flags = [b'-', b'0', b'0' + self.flags];
        let parent = [&b"00-"[..], &high, &low, b"-", &hex(id), &flags].concat();

        let headers = [(TRACEPARENT, &parent[..]), (TRACESTATE, self.state.as_bytes())];
        let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
        let header =
            |(name, value)| Header::new(str::as_bytes(name), value).expect("printable text");
        request.with_headers(&[TRACEPARENT, TRACESTATE], headers.map(header))
    }
}

/// Formats an id. `format!` is too slow to use for each attempt.
pub fn hex(id: u64) -> [u8; 16] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(id >> (60 - 4 * digit)) as usize & 15])
}

pub fn span_id() -> u64 {
    fastrand::u64(1..)
}

fn parse_hex(field: &[u8], digits: usize) -> Option<u128> {
    let is_hex = field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(std::str::from_utf8(field).ok()?, 16)
        .ok()
        .filter(|_| is_hex && field.len() == digits)
}

/// Returns the part of a `tracestate` that is passed on, or `None` if it is malformed.
fn state(list: &[u8]) -> Option<String> {
    let members = std::str::from_utf8(list).ok()?.split(',').map(str::trim_ascii);
    let mut members = Vec::from_iter(members.filter(|member| !member.is_empty()));
    if members.len() > MAX_MEMBERS || !members.iter().all(|member| is_member(member)) {
        return None;
    }

    while members.iter().map(|member| member.len() + 1).sum::<usize>() > MAX_STATE + 1 {
        let large = members.iter().rposition(|member| member.len() > LARGE_MEMBER);
        members.remove(large.unwrap_or(members.len() - 1));
    }
    Some(members.join(","))
}

fn is_member(member: &str) -> bool {
    let Some((key, value)) = member.split_once('=') else { return false };
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();

    [key, value].iter().all(|it| (1..=256).contains(&it.len()))
        && key.starts_with(is_plain)
        && key.chars().all(|c| is_plain(c) || "_-*/@".contains(c))
        && value.chars().all(|c| matches!(c, ' '..='~') && c != '=')
}
