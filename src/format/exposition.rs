//! Reads the Prometheus text format, and OpenMetrics as far as that format can say the same.
//!
//! It takes what Prometheus's scraper takes. One bad line makes that drop a whole scrape, so each
//! sample is given in a form that every version reads.

use std::borrow::Cow;
use std::collections::HashMap;

use memchr::{memchr, memchr2, memchr3};

use super::error::{Error, SampleError};
use crate::json;

const BLANKS: [char; 2] = [' ', '\t'];

/// What names may hold besides letters and digits.
const METRIC: &[char] = &['_', ':'];
const LABEL: &[char] = &['_'];

pub enum Line<'a> {
    Help { family: Cow<'a, str>, text: &'a str },
    Type { family: Cow<'a, str>, kind: &'static str },
    Sample(Sample<'a>),
}

pub struct Sample<'a> {
    pub name: Cow<'a, str>,
    /// Names, and values that are still escaped.
    pub labels: Labels<'a>,
    pub value: &'a str,
    pub timestamp_ms: Option<i64>,
}

pub struct Exposition<'a> {
    body: &'a [u8],
    open_metrics: bool,
    /// OpenMetrics names some families without the suffix that their samples have.
    suffixes: HashMap<Cow<'a, str>, &'static str>,
}

impl<'a> Exposition<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        let body = json::without_bom(body);
        let open_metrics = body.trim_ascii_end().ends_with(b"# EOF");

        let mut suffixes = HashMap::new();
        if open_metrics {
            suffixes.extend(entries(body).filter_map(|line| match comment(line)? {
                ("TYPE", family, "counter") if !family.ends_with("_total") => {
                    Some((family, "_total"))
                }
                ("TYPE", family, "info") => Some((family, "_info")),
                _ => None,
            }));
        }
        Self { body, open_metrics, suffixes }
    }

    /// Each line's size, and its meaning unless it is blank or a plain comment.
    pub fn lines(&self) -> impl Iterator<Item = (usize, Result<Option<Line<'a>>, Error>)> {
        entries(self.body).zip(1..).map(|(text, line)| {
            let meaning = match text.trim_ascii() {
                [] | [b'#', ..] => Ok(self.metadata(text)),
                text => self.sample(text).map(|sample| Some(Line::Sample(sample))),
            };
            (text.len(), meaning.map_err(|cause| Error::Sample { cause, line }))
        })
    }

    /// Each line's size, and the family and type if it declares one.
    pub fn types(&self) -> impl Iterator<Item = (usize, Option<(Cow<'a, str>, &'static str)>)> {
        entries(self.body).map(|text| match self.metadata(text) {
            Some(Line::Type { family, kind }) => (text.len(), Some((family, kind))),
            _ => (text.len(), None),
        })
    }

    fn metadata(&self, line: &'a [u8]) -> Option<Line<'a>> {
        let (keyword, family, text) = comment(line)?;
        let family = match self.suffixes.get(&family) {
            Some(suffix) => format!("{family}{suffix}").into(),
            None => family,
        };

        match keyword {
            "HELP" if !text.is_empty() => Some(Line::Help { family, text }),
            "TYPE" => Some(Line::Type { family, kind: kind(text) }),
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

/// The lines, each with its end. A line break in a label's value ends none, and a NUL in place of a
/// line ends them all.
fn entries(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let start = body.iter().position(|byte| !b" \t".contains(byte))?;
        let from = match body[start] {
            0 => return None,
            b'#' => start,
            _ => end_of_labels(body).unwrap_or(start),
        };
        let line;
        (line, body) =
            body.split_at(memchr(b'\n', &body[from..]).map_or(body.len(), |at| from + at + 1));
        Some(line)
    })
}

/// Where the labels of the first sample end, or break off. None if it has none.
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

/// Where the closing quote is in what follows an opening one.
fn end_of_string(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// The three parts of `# KEYWORD family text`.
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

/// A quoted name as Prometheus's own clients spell it for a scraper that knows only plain ones.
fn with_underscores(name: &str, signs: &[char]) -> Option<Cow<'static, str>> {
    let fits = |(at, c): (usize, char)| {
        c.is_ascii_alphabetic() || signs.contains(&c) || c.is_ascii_digit() && at > 0
    };
    let name: String = name.char_indices().map(|it| if fits(it) { it.1 } else { '_' }).collect();
    (!name.is_empty()).then(|| name.into())
}

type Labels<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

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

        text = match quoted(text).filter(|(_, rest)| metric.is_none() && after(rest, '=').is_none())
        {
            Some((name, rest)) => {
                *metric = Some(with_underscores(name, METRIC).ok_or(SampleError::Name)?);
                rest
            }
            None => {
                let (name, rest) =
                    name(text.trim_ascii_start(), LABEL).ok_or(SampleError::LabelName)?;
                let (value, rest) =
                    after(rest, '=').and_then(quoted).ok_or(SampleError::LabelValue)?;
                labels.push((name, escaped(value)));
                rest
            }
        };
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

/// A label's value with only the format's three escapes. To the scraper, a backslash that begins
/// none of them stands for itself, and so does a line break.
fn escaped(value: &str) -> Cow<'_, str> {
    if !value.contains(['\\', '\n']) {
        return value.into();
    }

    let (mut out, mut chars) = (String::new(), value.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\n' => out.push_str(r"\n"),
            '\\' => {
                out.extend([c, chars.next_if(|next| matches!(next, '\\' | '"' | 'n')).unwrap_or(c)])
            }
            _ => out.push(c),
        }
    }
    out.into()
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
