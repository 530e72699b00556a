//! Reads the Prometheus text format, and OpenMetrics as far as that format can say the same.
//!
//! It takes what Prometheus's scraper takes. One bad line makes that drop a whole scrape, so each
//! sample is given in a form that every version reads.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};

use super::error::SampleError;
use crate::json;

const BLANKS: [char; 2] = [' ', '\t'];

/// The characters that names may have besides letters and digits.
const METRIC: &[char] = &['_', ':'];
const LABEL: &[char] = &['_'];

/// A line is read in one go, so these bound how long that takes.
const MAX_LINE: usize = 4 * 1024 * 1024;
const MAX_LABELS: usize = 10_000;

/// The position of a line in the body, and its text.
type RawLine<'a> = (Range<usize>, &'a [u8]);

/// The names of labels, and their values as they were written.
type Labels<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// OpenMetrics names some families without the `suffix` that their samples have.
pub enum ParsedLine<'a> {
    Help { family: Cow<'a, str>, text: &'a str },
    Type { family: Cow<'a, str>, kind: &'static str, suffix: &'static str },
    Sample(Sample<'a>),
}

pub struct Sample<'a> {
    pub name: Cow<'a, str>,
    pub labels: Labels<'a>,
    pub value: &'a str,
    pub timestamp_ms: Option<i64>,
}

pub struct Exposition<'a> {
    body: &'a [u8],
    open_metrics: bool,
}

impl<'a> Exposition<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        let body = json::without_bom(body);
        let end = &body[body.len().saturating_sub(1024)..];
        Self { body, open_metrics: end.trim_ascii_end().ends_with(b"# EOF") }
    }

    pub fn lines(&self) -> impl Iterator<Item = RawLine<'a>> + use<'a> {
        self.lines_in(0..self.body.len())
    }

    pub fn lines_in(&self, mut part: Range<usize>) -> impl Iterator<Item = RawLine<'a>> + use<'a> {
        let body = self.body;
        std::iter::from_fn(move || {
            let start = part.start;
            part.start += line_length(&body[part.clone()])?;
            Some((start..part.start, &body[start..part.start]))
        })
    }

    /// Parses a line. Returns `None` if it is blank or a plain comment.
    pub fn read(&self, line: &'a [u8]) -> Result<Option<ParsedLine<'a>>, SampleError> {
        match line.trim_ascii() {
            _ if line.len() > MAX_LINE => Err(SampleError::Long(MAX_LINE)),
            [] | [b'#', ..] => Ok(self.metadata(line)),
            text => self.sample(text).map(|sample| Some(ParsedLine::Sample(sample))),
        }
    }

    /// Returns the metric's name if the line is a sample. The line must be valid.
    pub fn sample_name(&self, line: &'a [u8]) -> Option<Cow<'a, str>> {
        let line = Some(line.trim_ascii()).filter(|line| !line.starts_with(b"#"))?;
        let name = plain(std::str::from_utf8(line).ok()?, METRIC).map(|(name, _)| name);
        name.or_else(|| Some(self.sample(line).ok()?.name))
    }

    /// Parses a line if it is a `HELP` or `TYPE` comment.
    pub fn metadata(&self, line: &'a [u8]) -> Option<ParsedLine<'a>> {
        let (keyword, family, text) = comment(line)?;
        let suffix = match text {
            "counter" if self.open_metrics && !family.ends_with("_total") => "_total",
            "info" if self.open_metrics => "_info",
            _ => "",
        };

        match keyword {
            "HELP" if !text.is_empty() => Some(ParsedLine::Help { family, text }),
            "TYPE" => Some(ParsedLine::Type { family, kind: kind(text), suffix }),
            _ => None,
        }
    }

    fn sample(&self, line: &'a [u8]) -> Result<Sample<'a>, SampleError> {
        let line = std::str::from_utf8(line).map_err(|_| SampleError::Encoding)?;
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
            None => Ok(Sample { name, labels, value, timestamp_ms: timestamp.transpose()? }),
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

/// Measures the first line with its line break. A break inside a label's value does not end a line,
/// and a line that begins with NUL ends the text. An overlong line is cut just past the limit.
fn line_length(body: &[u8]) -> Option<usize> {
    let text = &body[..body.len().min(MAX_LINE + 1)];
    let start = text.iter().position(|byte| !b" \t".contains(byte));
    let start = start.or(text.len().checked_sub(1))?;
    let from = match text[start] {
        0 => return None,
        b'#' => start,
        _ => end_of_labels(text).unwrap_or(start),
    };
    Some(memchr(b'\n', &text[from..]).map_or(text.len(), |at| from + at + 1))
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

/// Splits `# KEYWORD family text` into its three parts.
fn comment(line: &[u8]) -> Option<(&str, Cow<'_, str>, &str)> {
    let text = std::str::from_utf8(line.trim_ascii().strip_prefix(b"#")?).ok()?;
    let (keyword, rest) = text.trim_ascii_start().split_once(BLANKS)?;
    let (family, text) = name(rest.trim_ascii_start(), METRIC)?;
    Some((keyword, family, text.strip_prefix(BLANKS)?.trim_ascii_start()))
}

fn kind(word: &str) -> &'static str {
    match &*word.to_ascii_lowercase() {
        "counter" => "counter",
        "gauge" | "info" | "stateset" => "gauge",
        "histogram" => "histogram",
        "summary" => "summary",
        _ => "untyped",
    }
}

/// Splits off a name made of letters, digits and `signs`.
fn plain<'a>(text: &'a str, signs: &[char]) -> Option<(Cow<'a, str>, &'a str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || signs.contains(&c));
    let name = &text[..text.len() - rest.len()];
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name.into(), rest))
}

/// Splits off a name that is plain or, as since Prometheus 3, quoted.
fn name<'a>(text: &'a str, signs: &[char]) -> Option<(Cow<'a, str>, &'a str)> {
    plain(text, signs).or_else(|| {
        let (name, rest) = quoted(text)?;
        Some((with_underscores(name, signs)?, rest))
    })
}

/// Spells a quoted name as Prometheus's clients do for a scraper that knows only plain names.
fn with_underscores(name: &str, signs: &[char]) -> Option<Cow<'static, str>> {
    let fits = |(at, c): (usize, char)| {
        c.is_ascii_alphabetic() || signs.contains(&c) || c.is_ascii_digit() && at > 0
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

fn value(field: &str) -> Option<&str> {
    match field.parse::<f64>().ok()? {
        // C prints `-nan`, which Prometheus refuses, as it does digits that overflow.
        number if number.is_nan() => Some("NaN"),
        f64::INFINITY => Some("+Inf"),
        f64::NEG_INFINITY => Some("-Inf"),
        _ => Some(field),
    }
}
