//! Gathers the lines of a head, of trailers or of a chunk size. Parsing waits for the last line, so
//! the result cannot depend on how the bytes were split into reads.

use std::borrow::Cow;

use memchr::memchr_iter;

const SHORT_LINE: usize = 8;

#[derive(Debug, Default)]
pub struct Lines {
    /// The bytes of earlier reads. Lines that all come in one read are never copied here.
    held: Vec<u8>,
    /// Where the unfinished line begins.
    start: usize,
}

impl Lines {
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// Takes from `input` up to the end of a line that `is_last`, and returns all the lines. Without
    /// such a line it holds what there is, up to `limit` bytes in all.
    #[inline(always)]
    pub fn gather<'a>(
        &mut self,
        input: &mut &'a [u8],
        limit: usize,
        is_last: impl Fn(&[u8]) -> bool,
    ) -> Option<Cow<'a, [u8]>> {
        // The lines around a chunk are short, and nearly always come whole.
        let end = input.iter().take(limit.min(SHORT_LINE)).position(|&byte| byte == b'\n');
        match end.map(|end| input.split_at(end + 1)) {
            Some((line, rest)) if self.held.is_empty() && is_last(line) => {
                *input = rest;
                Some(line.into())
            }
            _ => self.gather_any(input, limit, is_last),
        }
    }

    fn gather_any<'a>(
        &mut self,
        input: &mut &'a [u8],
        limit: usize,
        is_last: impl Fn(&[u8]) -> bool,
    ) -> Option<Cow<'a, [u8]>> {
        let old = self.held.len();
        let new = &input[..input.len().min(limit - old)];
        if old > 0 {
            self.held.extend_from_slice(new);
        }
        let text = if old > 0 { &self.held } else { new };

        let mut ends = memchr_iter(b'\n', new).map(|at| old + at + 1);
        let end = ends.find(|&end| is_last(&text[std::mem::replace(&mut self.start, end)..end]));
        *input = &input[end.map_or(new.len(), |end| end - old)..];

        let Some(end) = end else {
            if old == 0 {
                self.held.extend_from_slice(new);
            }
            return None;
        };

        let Self { mut held, .. } = std::mem::take(self);
        held.truncate(end);
        Some(if old > 0 { held.into() } else { new[..end].into() })
    }
}

/// A line without its LF, and without the CRs before that: nginx allows any number.
pub fn content(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line
}

pub fn is_blank(line: &[u8]) -> bool {
    content(line).is_empty()
}
