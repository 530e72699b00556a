//! Reads the Prometheus text format, and OpenMetrics as far as that format can say the same.
//!
//! One bad line makes Prometheus drop a whole scrape, so a sample is accepted only if it can be
//! written again in a form that every version reads.

use std::borrow::Cow;
use std::collections::HashMap;

use super::error::{Error, SampleError};

const BLANKS: [char; 2] = [' ', '\t'];

pub enum Line<'a> {
    Help { family: Cow<'a, str>, text: &'a str },
    Type { family: Cow<'a, str>, kind: &'static str },
    Sample(Sample<'a>),
}

pub struct Sample<'a> {
    pub name: &'a str,
    /// Names, and values that are still escaped.
    pub labels: Labels<'a>,
    pub value: &'a str,
    pub timestamp_ms: Option<i64>,
}

pub struct Exposition<'a> {
    text: &'a str,
    open_metrics: bool,
    /// OpenMetrics names some families without the suffix that their samples have.
    suffixes: HashMap<&'a str, &'static str>,
}

impl<'a> Exposition<'a> {
    pub fn new(body: &'a [u8]) -> Result<Self, Error> {
        let text = std::str::from_utf8(body)?;
        let text = text.trim_start_matches('\u{feff}');
        let open_metrics = text.trim_ascii_end().ends_with("# EOF");

        let mut suffixes = HashMap::new();
        if open_metrics {
            suffixes.extend(text.lines().filter_map(|line| match comment(line.trim_ascii())? {
                ("TYPE", family, "counter") if !family.ends_with("_total") => {
                    Some((family, "_total"))
                }
                ("TYPE", family, "info") => Some((family, "_info")),
                _ => None,
            }));
        }
        Ok(Self { text, open_metrics, suffixes })
    }

    /// Each line's size, and its meaning unless it is blank or a plain comment.
    pub fn lines(&self) -> impl Iterator<Item = (usize, Result<Option<Line<'a>>, Error>)> {
        self.text.lines().zip(1..).map(|(text, line)| {
            let meaning = match text.trim_ascii() {
                text if text.is_empty() || text.starts_with('#') => Ok(self.metadata(text)),
                text => self.sample(text).map(|sample| Some(Line::Sample(sample))),
            };
            (text.len() + 1, meaning.map_err(|cause| Error::Sample { cause, line }))
        })
    }

    /// Each line's size, and the family and type if it declares one.
    pub fn types(&self) -> impl Iterator<Item = (usize, Option<(Cow<'a, str>, &'static str)>)> {
        self.text.lines().map(|text| match self.metadata(text.trim_ascii()) {
            Some(Line::Type { family, kind }) => (text.len() + 1, Some((family, kind))),
            _ => (text.len() + 1, None),
        })
    }

    fn metadata(&self, line: &'a str) -> Option<Line<'a>> {
        let (keyword, family, text) = comment(line)?;
        let family = match self.suffixes.get(family) {
            Some(suffix) => format!("{family}{suffix}").into(),
            None => family.into(),
        };

        match keyword {
            "HELP" if !text.is_empty() => Some(Line::Help { family, text }),
            "TYPE" => Some(Line::Type { family, kind: kind(text) }),
            _ => None,
        }
    }

    fn sample(&self, line: &'a str) -> Result<Sample<'a>, SampleError> {
        let (name, rest) = name(line, &['_', ':']).ok_or(SampleError::Name)?;
        let (labels, rest) = match rest.trim_start_matches(BLANKS).strip_prefix('{') {
            Some(rest) => labels(rest)?,
            None if rest.is_empty() || rest.starts_with(BLANKS) => (Vec::new(), rest),
            None => return Err(SampleError::Name),
        };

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

/// The three parts of `# KEYWORD family text`.
fn comment(line: &str) -> Option<(&str, &str, &str)> {
    let (keyword, rest) = line.strip_prefix('#')?.trim_ascii_start().split_once(BLANKS)?;
    let (family, text) = name(rest.trim_ascii_start(), &['_', ':'])?;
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
fn name<'a>(text: &'a str, signs: &[char]) -> Option<(&'a str, &'a str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || signs.contains(&c));
    let name = &text[..text.len() - rest.len()];
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name, rest))
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// Reads from after `{` to after `}`.
fn labels(mut text: &str) -> Result<(Labels<'_>, &str), SampleError> {
    let mut labels = Vec::new();

    let rest = loop {
        if let Some(rest) = after(text, '}') {
            break rest;
        }

        let (name, rest) = name(text.trim_ascii_start(), &['_']).ok_or(SampleError::LabelName)?;
        let (value, rest) = after(rest, '=').and_then(quoted).ok_or(SampleError::LabelValue)?;
        labels.push((name, value));

        match after(rest, ',') {
            Some(rest) => text = rest,
            None => break after(rest, '}').ok_or(SampleError::UnclosedLabels)?,
        }
    };

    // The metric's name is a label too.
    let mut names: Vec<_> = labels.iter().map(|&(name, _)| name).chain(["__name__"]).collect();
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
    let mut bytes = text.bytes().enumerate();
    loop {
        match bytes.next()? {
            (end, b'"') => return Some((&text[..end], &text[end + 1..])),
            (_, b'\\') if !matches!(bytes.next()?, (_, b'\\' | b'"' | b'n')) => return None,
            _ => {}
        }
    }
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
