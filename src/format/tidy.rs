//! Checks a scrape and gives it one layout, so that joining scrapes needs no parser.
//!
//! In a tidy scrape, each line is blank, a comment, or `name{labels} value`, and ends in its only line
//! break. The labels may be missing, and a timestamp may follow. Most servers write just that, so their
//! scrapes are only read, and not copied.

use bytes::Bytes;
use smallvec::SmallVec;

use super::error::Error;
use super::exposition::{self, Exposition, LABEL, METRIC, Sample, end_of_name};
use crate::memory::{self, Buffer};
use crate::slices::{self, SLICE};
use crate::{ascii, json};

pub const TASK_LABEL: &str = "fanout_task";
pub const UP: &str = "fanout_up";

/// Tidy lines are read for this many bytes between two chances to pause. A longer one goes to the parser.
const STEP: usize = SLICE / 4;

/// A line with more labels is left to the parser, which finds duplicates by sorting.
const FEW_LABELS: usize = 32;

/// The cost in bytes of parsing a line has a fixed part, and a part for each byte of the line.
const LINE_COST: usize = 512;
const BYTE_COST: usize = 4;

const ESCAPES_AT_ONCE: usize = 1024;

pub async fn tidy(body: Bytes) -> Result<Bytes, Error> {
    let scrape = Exposition::new(&body);
    let (text, is_utf8) = (scrape.text, json::check_utf8(scrape.text).await.is_ok());
    // `copy` is the tidy form of the text before `copied`. The text from there to `at` is tidy.
    let (mut copy, mut copied, mut at, mut number) = (Buffer::default(), 0, 0, 1);

    while at < text.len() {
        let start = at;
        while at - start < STEP {
            let rest = &text[at..text.len().min(at + STEP)];
            let Some(size) = tidy_line(rest, scrape.open_metrics).filter(|_| is_utf8) else {
                break;
            };
            (at, number) = (at + size, number + 1);
        }
        slices::spend(2 * (at - start)).await;
        if at - start >= STEP {
            continue;
        }

        let Some(line) = exposition::first_line(&text[at..]) else { break };
        // Finding a long line may have taken as long as reading it will.
        slices::spend(LINE_COST + BYTE_COST * line.len()).await;
        let sample = scrape.sample(line).map_err(|cause| Error::Sample { cause, line: number })?;
        // Escapes can double the size of a line.
        let (mut tidied, _charge) = (Vec::new(), memory::hold(2 * line.len())?);
        match sample {
            Some(sample) if mimics_up(&sample) => {}
            Some(sample) => write_sample(&mut tidied, &sample).await,
            None => {
                // `first_line` may join several lines if a comment begins with a CR. This keeps the first.
                let comment = line.trim_ascii();
                let end = memchr::memchr(b'\n', comment).unwrap_or(comment.len());
                tidied = [&comment[..end], b"\n"].concat();
            }
        }
        if tidied != line {
            append(&mut copy, &text[copied..at]).await?;
            append(&mut copy, &tidied).await?;
            copied = at + line.len();
        }
        (at, number) = (at + line.len(), number + 1);
    }

    if copied == 0 {
        return Ok(body.slice_ref(&text[..at]));
    }
    append(&mut copy, &text[copied..at]).await?;
    Ok(copy.freeze())
}

async fn append(copy: &mut Buffer<u8>, text: &[u8]) -> Result<(), Error> {
    for part in text.chunks(SLICE) {
        copy.extend(part)?;
        slices::spend(part.len()).await;
    }
    Ok(())
}

/// Returns the size of the first line if it is valid and tidy. The parser decides about any other.
#[inline(always)]
fn tidy_line(text: &[u8], open_metrics: bool) -> Option<usize> {
    if matches!(text.first()?, b'#' | b'\n') {
        return Some(memchr::memchr(b'\n', text)? + 1);
    }
    let mut at = end_of_name(text, 0, METRIC).filter(|&end| &text[..end] != UP.as_bytes())?;

    if text.get(at) == Some(&b'{') {
        let mut names = SmallVec::<[&[u8]; FEW_LABELS]>::new();
        loop {
            let name = &text[at + 1..end_of_name(text, at + 1, LABEL)?];
            let is_reserved = name == b"__name__" || name.ends_with(TASK_LABEL.as_bytes());
            at += 1 + name.len();
            if is_reserved || names.len() == FEW_LABELS || names.contains(&name) {
                return None;
            }
            names.push(name);

            at = (text.get(at..at + 2)? == b"=\"").then(|| end_of_value(text, at + 2))??;
            match text.get(at..at + 2)? {
                b"} " => break at += 1,
                // Java's client ends its labels in a comma.
                b",}" => break at += 2,
                [b',', _] => {}
                _ => return None,
            }
        }
    }

    let (start, digits) = (at + 1, |at| ascii::find(text, at, |it| !ascii::within(it, b'0', b'9')));
    at = (text.get(at) == Some(&b' ')).then(|| digits(start))?;
    if !matches!((at - start, text.get(at)?), (1..300, b' ' | b'\n')) {
        at = ascii::find(text, at, |it| ascii::within(it, 0, b' '));
        let field = std::str::from_utf8(&text[start..at]).ok()?;
        exposition::value(field).filter(|&value| value == field)?;
    }
    // OpenMetrics has timestamps in seconds.
    if matches!(text.get(at..at + 2), Some([b' ', b'1'..=b'9'])) && !open_metrics {
        at = Some(digits(at + 1)).filter(|end| end - at <= 18)?;
    }
    (text.get(at) == Some(&b'\n')).then_some(at + 1)
}

/// Returns the place after the closing quote, if the value has only valid escapes and no line break.
#[inline(always)]
fn end_of_value(text: &[u8], mut at: usize) -> Option<usize> {
    let special = |it| ascii::equal(it, b'"') | ascii::equal(it, b'\\') | ascii::equal(it, b'\n');
    loop {
        at = ascii::find(text, at, special);
        match text[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'n', ..] => at += 2,
            _ => return None,
        }
    }
}

/// Whether a server's sample could pass for the `fanout_up` that is written here about that server.
fn mimics_up(sample: &Sample) -> bool {
    sample.name == UP && sample.labels.iter().all(|(_, value)| value.is_empty())
}

async fn write_sample(out: &mut Vec<u8>, sample: &Sample<'_>) {
    out.extend_from_slice(sample.name.as_bytes());
    for (index, (name, value)) in sample.labels.iter().enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        // Prometheus renames a clashing label in the same way, once for each level of a tree.
        if name.trim_start_matches("exported_") == TASK_LABEL {
            out.extend_from_slice(b"exported_");
        }
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b"=\"");
        let mut rest = value.as_bytes();
        while !rest.is_empty() {
            rest = write_escaped(out, rest, b"\\\"");
            slices::spend(0).await;
        }
        out.push(b'"');
    }
    out.extend_from_slice(if sample.labels.is_empty() { b" " } else { b"} " });
    out.extend_from_slice(sample.value.as_bytes());
    if let Some(timestamp) = sample.timestamp_ms {
        out.push(b' ');
        json::write(out, &timestamp);
    }
    out.push(b'\n');
}

/// Writes some of `text` with only valid escapes, and returns the rest. An escaped quote becomes `quote`,
/// because help text has none outside OpenMetrics. The scraper takes a stray backslash or a line break
/// literally.
pub fn write_escaped<'a>(out: &mut Vec<u8>, mut text: &'a [u8], quote: &[u8]) -> &'a [u8] {
    for _ in 0..ESCAPES_AT_ONCE {
        let Some(at) = memchr::memchr2(b'\\', b'\n', text) else {
            out.extend_from_slice(text);
            return b"";
        };
        let (escape, size) = match text[at..] {
            [b'\\', b'"', ..] => (quote, 2),
            [b'\\', b'\\' | b'n', ..] => (&text[at..at + 2], 2),
            [b'\\', ..] => (&br"\\"[..], 1),
            _ => (&br"\n"[..], 1),
        };
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(escape);
        text = &text[at + size..];
    }
    slices::add(ESCAPES_AT_ONCE * 32);
    text
}

/// Asserts that the parser takes each line that passes for tidy, and would change nothing of meaning.
#[cfg(any(test, fuzzing))]
pub fn assert_parser_agrees(text: &[u8]) {
    let scrape = Exposition::new(text);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if std::str::from_utf8(line).is_err() || tidy_line(line, scrape.open_metrics).is_none() {
            continue;
        }
        assert_eq!(exposition::first_line(line), Some(line));
        if let Some(sample) = scrape.sample(line).unwrap() {
            let mut written = Vec::new();
            crate::fixtures::count_polls(write_sample(&mut written, &sample));
            let comma =
                line.iter().rposition(|&byte| byte == b'}').filter(|at| line[at - 1] == b',');
            let mut line = line.to_vec();
            comma.map(|at| line.remove(at - 1));
            assert!(written == line && !mimics_up(&sample), "{}", line.escape_ascii());
        }
    }
}
