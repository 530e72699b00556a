//! Reads the Prometheus text format, and OpenMetrics as far as that format can say the same.
//!
//! It takes what Prometheus's scraper takes. One bad line makes that drop a whole scrape, so each
//! sample is given in a form that every version reads.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memchr3};

use super::error::SampleError;
use crate::{ascii, json};

const BLANKS: [char; 2] = [' ', '\t'];

/// A name has letters, underscores, and the characters from `0` up to this one. `:` comes right after `9`.
pub const METRIC: u8 = b':';
pub const LABEL: u8 = b'9';

/// A line is read in one go, so these bound how long that takes.
const MAX_LINE: usize = 4 * 1024 * 1024;
const MAX_LABELS: usize = 10_000;

pub const KINDS: [&str; 5] = ["untyped", "counter", "gauge", "histogram", "summary"];

/// The names of labels, and their values as they were written.
type Labels<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// OpenMetrics names some families without the `suffix` that their samples have.
pub enum Metadata<'a> {
    Help {
        family: Cow<'a, str>,
        text: &'a str,
    },
    /// `kind` is an index into `KINDS`.
    Type {
        family: Cow<'a, str>,
        kind: u8,
        suffix: &'static str,
    },
}

pub struct Sample<'a> {
    pub name: Cow<'a, str>,
    pub labels: Labels<'a>,
    pub value: &'a str,
    pub timestamp_ms: Option<i64>,
}

pub struct Exposition<'a> {
    pub text: &'a [u8],
    pub open_metrics: bool,
}

impl<'a> Exposition<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        let text = json::without_bom(body);
        let end = &text[text.len().saturating_sub(1024)..];
        Self { text, open_metrics: end.trim_ascii_end().ends_with(b"# EOF") }
    }

    /// Parses a line if it is a `HELP` or `TYPE` comment.
    pub fn metadata(&self, line: &'a [u8]) -> Option<Metadata<'a>> {
        let line = simdutf8::basic::from_utf8(line.trim_ascii().strip_prefix(b"#")?).ok()?;
        let (keyword, rest) = line.trim_ascii_start().split_at_checked(4)?;
        let (family, text) = name(rest.strip_prefix(BLANKS)?.trim_ascii_start(), METRIC)?;
        let text = text.strip_prefix(BLANKS)?.trim_ascii_start();
        let suffix = match text {
            "counter" if self.open_metrics && !family.ends_with("_total") => "_total",
            "info" if self.open_metrics => "_info",
            _ => "",
        };

        match keyword {
            "HELP" if !text.is_empty() => Some(Metadata::Help { family, text }),
            "TYPE" => Some(Metadata::Type { family, kind: kind(text), suffix }),
            _ => None,
        }
    }

    /// Parses a line. Returns `None` if it is blank or a comment.
    pub fn sample(&self, line: &'a [u8]) -> Result<Option<Sample<'a>>, SampleError> {
        let line = match line.trim_ascii() {
            _ if line.len() > MAX_LINE => return Err(SampleError::Long(MAX_LINE)),
            [] | [b'#', ..] => return Ok(None),
            text => std::str::from_utf8(text).map_err(|_| SampleError::Encoding)?,
        };
        let (mut name, rest) =
            plain(line, METRIC).map_or((None, line), |(it, rest)| (Some(it), rest));
        let (labels, rest) = match after(rest, '{') {
            Some(rest) => labels(rest, &mut name)?,
            None => (Vec::new(), rest),
        };
        let name = name.ok_or(SampleError::Name)?;

        // What follows a `#` is an exemplar, for which the text format has no place.
        let mut fields = rest.split_ascii_whitespace().take_while(|field| !field.starts_with('#'));
        let value = fields.next().and_then(value).ok_or(SampleError::Value)?;
        let timestamp =
            fields.next().map(|field| self.timestamp(field).ok_or(SampleError::Timestamp));

        match fields.next() {
            Some(_) => Err(SampleError::TrailingText),
            None => Ok(Some(Sample { name, labels, value, timestamp_ms: timestamp.transpose()? })),
        }
    }

    fn timestamp(&self, field: &str) -> Option<i64> {
        // OpenMetrics counts seconds. A number beyond the year 5000 is milliseconds all the same.
        match field.parse::<f64>() {
            Ok(seconds @ 0.0..1e11) if self.open_metrics => Some((seconds * 1e3).round() as i64),
            _ => field.parse().ok().filter(|&milliseconds| milliseconds >= 0),
        }
    }
}

/// Returns the first line with its line break. A break inside a label's value does not end a line,
/// and a line that begins with NUL ends the text. An overlong line is cut just past the limit.
pub fn first_line(body: &[u8]) -> Option<&[u8]> {
    let text = &body[..body.len().min(MAX_LINE + 1)];
    let start = text.iter().position(|byte| !b" \t".contains(byte));
    let start = start.or(text.len().checked_sub(1))?;
    let from = match text[start] {
        0 => return None,
        b'#' => start,
        _ => end_of_labels(text).unwrap_or(start),
    };
    Some(memchr(b'\n', &text[from..]).map_or(text, |at| &text[..=from + at]))
}

/// Finds where the labels of the first sample end or break off. Returns `None` if it has none.
fn end_of_labels(text: &[u8]) -> Option<usize> {
    let mut at = memchr2(b'{', b'\n', text).filter(|&at| text[at] == b'{')?;
    while let Some(next) = memchr3(b'"', b'}', b'\n', &text[at..]) {
        at += next;
        if text[at] != b'"' {
            return Some(at);
        }
        let Some(size) = end_of_string(&text[at + 1..]) else { break };
        at += size + 2;
    }
    // Labels that never end take all that is left, so that it is searched only once.
    Some(text.len())
}

/// Finds the closing quote in the text that follows an opening quote.
fn end_of_string(text: &[u8]) -> Option<usize> {
    let mut at = memchr2(b'"', b'\\', text)?;
    loop {
        match text.get(at)? {
            b'"' => return Some(at),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

fn kind(word: &str) -> u8 {
    let is_gauge = word.eq_ignore_ascii_case("info") || word.eq_ignore_ascii_case("stateset");
    let word = if is_gauge { "gauge" } else { word };
    KINDS.iter().position(|kind| word.eq_ignore_ascii_case(kind)).unwrap_or(0) as u8
}

/// Returns the end of the plain name that begins at `at`. `last` is `METRIC` or `LABEL`.
#[inline(always)]
pub fn end_of_name(text: &[u8], at: usize, last: u8) -> Option<usize> {
    let end = ascii::find(text, at, |it| {
        let letters = ascii::within(it | ascii::each(0x20), b'a', b'z');
        !(letters | ascii::within(it, b'0', last) | ascii::equal(it, b'_'))
    });
    (end > at && !text[at].is_ascii_digit()).then_some(end)
}

/// Splits off a plain name.
fn plain(text: &str, last: u8) -> Option<(Cow<'_, str>, &str)> {
    let (name, rest) = text.split_at(end_of_name(text.as_bytes(), 0, last)?);
    Some((name.into(), rest))
}

/// Splits off a name that is plain or, as since Prometheus 3, quoted.
fn name(text: &str, last: u8) -> Option<(Cow<'_, str>, &str)> {
    plain(text, last).or_else(|| {
        let (name, rest) = quoted(text)?;
        Some((with_underscores(name, last)?, rest))
    })
}

/// Spells a quoted name as Prometheus's clients do for a scraper that knows only plain names.
fn with_underscores(name: &str, last: u8) -> Option<Cow<'static, str>> {
    let fits = |(at, c): (usize, char)| {
        c.is_ascii_alphabetic() || c == ':' && last == METRIC || c.is_ascii_digit() && at > 0
    };
    let name: String = name.char_indices().map(|it| if fits(it) { it.1 } else { '_' }).collect();
    (!name.is_empty()).then(|| name.into())
}

/// Reads from after `{` to after `}`. A quoted name with no value is that of the `metric`.
fn labels<'a>(
    mut text: &'a str,
    metric: &mut Option<Cow<'a, str>>,
) -> Result<(Labels<'a>, &'a str), SampleError> {
    let mut labels = Vec::new();

    let rest = loop {
        if let Some(rest) = after(text, '}') {
            break rest;
        }

        let is_metric_name = |rest| metric.is_none() && after(rest, '=').is_none();
        if let Some((name, rest)) = quoted(text).filter(|&(_, rest)| is_metric_name(rest)) {
            *metric = Some(with_underscores(name, METRIC).ok_or(SampleError::Name)?);
            text = rest;
        } else {
            let (key, rest) = name(text.trim_ascii_start(), LABEL).ok_or(SampleError::LabelName)?;
            let (value, rest) = after(rest, '=').and_then(quoted).ok_or(SampleError::LabelValue)?;
            if labels.len() == MAX_LABELS {
                return Err(SampleError::ManyLabels(MAX_LABELS));
            }
            labels.push((key, value));
            text = rest;
        }
        text = after(text, ',').unwrap_or(text);
    };

    // The metric's name is a label too.
    let mut names: Vec<_> = labels.iter().map(|(name, _)| &**name).chain(["__name__"]).collect();
    names.sort_unstable();
    if names.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(SampleError::DuplicateLabel);
    }
    Ok((labels, rest))
}

fn after(text: &str, sign: char) -> Option<&str> {
    text.trim_ascii_start().strip_prefix(sign)
}

/// Splits off a quoted string, and drops its quotes.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = after(text, '"')?;
    end_of_string(text.as_bytes()).map(|end| (&text[..end], &text[end + 1..]))
}

pub fn value(field: &str) -> Option<&str> {
    match field.parse::<f64>().ok()? {
        // C prints `-nan`, which Prometheus refuses, as it does digits that overflow.
        number if number.is_nan() => Some("NaN"),
        f64::INFINITY => Some("+Inf"),
        f64::NEG_INFINITY => Some("-Inf"),
        _ => Some(field),
    }
}
