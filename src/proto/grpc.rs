//! What gRPC adds to HTTP/2: a status, a timeout, and a prefix to each message.

use std::time::Duration;

use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::content::essence;
use super::headers::{Header, Headers};
use super::response::{Fields, Head, ParsedHead};

pub const CONTENT_TYPE: &str = "application/grpc";
pub const TIMEOUT: &str = "grpc-timeout";
pub const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// The fields that say how a call has ended.
pub const OF_STATUS: &[&str] = &["grpc-status", "grpc-message", "grpc-status-details-bin"];

pub const OK: u32 = 0;
pub const CANCELLED: u32 = 1;
pub const UNKNOWN: u32 = 2;
pub const INVALID_ARGUMENT: u32 = 3;
pub const DEADLINE_EXCEEDED: u32 = 4;
pub const PERMISSION_DENIED: u32 = 7;
pub const RESOURCE_EXHAUSTED: u32 = 8;
pub const FAILED_PRECONDITION: u32 = 9;
pub const INTERNAL: u32 = 13;
pub const UNAVAILABLE: u32 = 14;

/// For each code, the status that says the same in HTTP.
const AS_HTTP: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

/// A timeout is at most eight digits and one of these units.
const UNITS: [(u8, Duration); 6] = [
    (b'n', Duration::from_nanos(1)),
    (b'u', Duration::from_micros(1)),
    (b'm', Duration::from_millis(1)),
    (b'S', Duration::from_secs(1)),
    (b'M', Duration::from_secs(60)),
    (b'H', Duration::from_secs(3600)),
];
const MAX_COUNT: u32 = 99_999_999;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// How a call has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: u32,
    pub message: String,
    /// Whether the server gave it. If not, it is what a gRPC client would make of the response.
    pub is_stated: bool,
}

impl Status {
    pub fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_stated: false }
    }

    /// Returns the status that these headers or trailers state.
    pub fn stated(fields: Fields) -> Option<Self> {
        let code = fields.get("grpc-status")?.text();
        let code = code.parse().ok().filter(|_| !code.starts_with('+')).unwrap_or(UNKNOWN);
        let message = fields.get("grpc-message").map_or(&b""[..], Header::value);
        let message = percent_decode(message).decode_utf8_lossy().into();
        Some(Self { code, message, is_stated: true })
    }

    /// Returns the status that a head states or implies, or `None` if the trailers will give it.
    pub fn of_head(&ParsedHead { status, fields, length, .. }: &ParsedHead) -> Option<Self> {
        let is_grpc = fields.get("content-type").is_some_and(|it| is_content_type(it.value()));
        Self::stated(fields).filter(|_| length == Some(0)).or_else(|| {
            let code = match status.as_u16() {
                200 if is_grpc => return None,
                400 => INTERNAL,
                401 => 16,
                403 => PERMISSION_DENIED,
                404 => 12,
                429 | 502..=504 => UNAVAILABLE,
                _ => UNKNOWN,
            };
            Some(Self::new(code, format!("no gRPC response, with status {}", status.as_u16())))
        })
    }

    pub fn as_http(&self) -> StatusCode {
        let status = AS_HTTP.get(self.code as usize).and_then(|&it| StatusCode::from_u16(it).ok());
        status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub fn fields(&self) -> Headers {
        let code = self.code.to_string();
        let message = utf8_percent_encode(&self.message, ESCAPED).to_string();
        let mut status = Headers::from_iter(Header::new(b"grpc-status", code.as_bytes()));
        if !message.is_empty() {
            status.extend(Header::new(b"grpc-message", message.as_bytes()));
        }
        status
    }

    /// Makes a response head with this status. A success has a message, so its status is a trailer.
    pub fn head(&self) -> Head {
        let (mut head, status) = (Head::default(), self.fields());
        head.headers.push(Header::trusted("Content-Type", CONTENT_TYPE));
        match self.code {
            OK => head.trailers = Some(status),
            _ => head.headers.extend(status.iter()),
        }
        head
    }
}

/// Accepts a suffix such as `+proto`, but not gRPC-Web, which is another protocol.
pub fn is_content_type(value: &[u8]) -> bool {
    let base = essence(value).split(|&byte| byte == b'+').next();
    base.is_some_and(|base| base.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes()))
}

/// What comes before an uncompressed message of `size` bytes.
pub fn prefix(size: u32) -> [u8; 5] {
    let [a, b, c, d] = size.to_be_bytes();
    [0, a, b, c, d]
}

/// The status for a stream that its server has reset, from the table in gRPC's HTTP/2 specification.
pub fn code_of_reset(error_code: u8) -> u32 {
    match h2::Reason::from(u32::from(error_code)) {
        h2::Reason::REFUSED_STREAM => UNAVAILABLE,
        h2::Reason::CANCEL => CANCELLED,
        h2::Reason::ENHANCE_YOUR_CALM => RESOURCE_EXHAUSTED,
        h2::Reason::INADEQUATE_SECURITY => PERMISSION_DENIED,
        _ => INTERNAL,
    }
}

/// The pause that a server asks for. None if it is negative or no number, which asks for no retry.
pub fn parse_pushback(text: &str) -> Option<Duration> {
    Some(Duration::from_millis(text.parse::<i32>().ok()?.try_into().ok()?))
}

pub fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let (letter, digits) = text.split_last()?;
    let (_, unit) = UNITS.iter().find(|(own, _)| own == letter)?;
    let is_count = digits.len() <= 8 && digits.iter().all(u8::is_ascii_digit);
    Some(*unit * std::str::from_utf8(digits).ok().filter(|_| is_count)?.parse::<u32>().ok()?)
}

/// Rounds up, so that the server does not give up before the caller does.
pub fn format_timeout(timeout: Duration) -> String {
    let in_unit = |&(letter, unit): &(u8, Duration)| {
        let count = timeout.as_nanos().div_ceil(unit.as_nanos()).max(1);
        (count <= MAX_COUNT.into()).then(|| format!("{count}{}", char::from(letter)))
    };
    UNITS[2..].iter().find_map(in_unit).unwrap_or_else(|| format!("{MAX_COUNT}H"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::for_seeds;

    #[test]
    fn a_timeout_is_digits_and_a_unit() {
        assert_eq!(parse_timeout(b"2M"), Some(Duration::from_secs(120)));
        assert_eq!(parse_timeout(b"99999999u"), Some(Duration::from_micros(99_999_999)));
        for text in ["", "S", "1", "1s", "+1S", "-1S", "1.5S", " 1S", "100000000n"] {
            assert_eq!(parse_timeout(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn a_timeout_is_passed_on_no_shorter_and_hardly_longer() {
        for_seeds(1000, |rng| {
            let timeout = Duration::from_nanos(rng.u64(..) >> rng.u32(..64));
            let passed = parse_timeout(format_timeout(timeout).as_bytes()).unwrap();
            assert!(passed >= timeout && !passed.is_zero());
            assert!(passed - timeout <= Duration::from_millis(1).max(timeout / 100_000));
        });
    }
}
