//! Finds which lines of which scrapes belong to each family of metrics.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memchr;

use super::exposition::{Exposition, KINDS, Metadata};
use super::table::{LOOKUP, Names};
use super::tidy::UP;
use crate::ascii;
use crate::memory::{Buffer, Full};
use crate::slices::{self, SLICE};

/// The index of `gauge` in `KINDS`.
const GAUGE: u8 = 2;

/// This is an index. A copy of the lines, with their added labels, could be many times the scrapes.
#[derive(Default)]
pub struct Families {
    /// The number of a name is that of its family. `UP` is the first.
    names: Names,
    families: Buffer<Family>,
    /// The families that have a line, in the order of the answer.
    order: Buffer<u32>,
    spans: Buffer<LineSpan>,
    /// The names that OpenMetrics wrote without a suffix, as `stem_key` spells them.
    stems: Names,
    suffixes: Buffer<&'static str>,
}

/// `help`, `first` and `last` are numbers of spans. They count from 1, and 0 means none.
#[derive(Clone, Copy, Default)]
struct Family {
    help: u32,
    first: u32,
    last: u32,
    /// An index into `KINDS`. If servers disagree, the first that names a type decides.
    kind: Option<u8>,
    listed: bool,
}

/// A `HELP` line, or consecutive samples of one scrape that all belong to one family.
#[derive(Clone, Copy, Default)]
pub struct LineSpan {
    pub scrape: u32,
    start: u32,
    end: u32,
    next: u32,
}

impl LineSpan {
    pub fn place(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Returns the first line of a tidy scrape, with its line break.
#[inline(always)]
pub fn first_tidy_line(text: &[u8]) -> &[u8] {
    memchr(b'\n', text).map_or(text, |end| &text[..=end])
}

/// Returns the name of the tidy sample with which `text` begins.
#[inline(always)]
pub fn sample_name(text: &[u8]) -> &[u8] {
    &text[..ascii::find(text, 0, |it| ascii::equal(it, b'{') | ascii::equal(it, b' '))]
}

/// Measures the first samples of `text` that are all called `name`, up to a part of a slice.
fn run_of(name: &[u8], text: &[u8]) -> usize {
    let mut size = first_tidy_line(text).len();
    while size < SLICE / 4 && matches!(text[size..].strip_prefix(name), Some([b'{' | b' ', ..])) {
        size += first_tidy_line(&text[size..]).len();
    }
    size
}

fn stem_key(scrape: u32, name: &str) -> Vec<u8> {
    [&scrape.to_ne_bytes(), name.as_bytes()].concat()
}

impl Families {
    /// The scrapes must be tidy.
    pub async fn new(scrapes: &[Exposition<'_>]) -> Result<Self, Full> {
        let mut this = Self::default();
        this.declare(UP.as_bytes(), GAUGE).await?;
        this.families[0].listed = true;

        // The types decide which samples belong together, whichever scrape states them.
        for (number, scrape) in (0..).zip(scrapes) {
            this.add_types(number, scrape).await?;
        }
        for (number, scrape) in (0..).zip(scrapes) {
            this.add_lines(number, scrape).await?;
        }
        this.order.push(0)?;
        Ok(this)
    }

    /// Returns the families in the order in which they were first seen, except that `UP` is last.
    pub fn order(&self) -> &[u32] {
        &self.order
    }

    pub fn name(&self, family: u32) -> &[u8] {
        self.names.get(family)
    }

    pub fn kind(&self, family: u32) -> Option<&'static str> {
        self.families[family as usize].kind.map(|kind| KINDS[usize::from(kind)])
    }

    pub fn help(&self, family: u32) -> Option<&LineSpan> {
        self.span(self.families[family as usize].help)
    }

    pub fn samples(&self, family: u32) -> impl Iterator<Item = &LineSpan> {
        let first = self.span(self.families[family as usize].first);
        std::iter::successors(first, |span| self.span(span.next))
    }

    fn span(&self, number: u32) -> Option<&LineSpan> {
        self.spans.get(number.checked_sub(1)? as usize)
    }

    async fn add_types(&mut self, number: u32, scrape: &Exposition<'_>) -> Result<(), Full> {
        let (text, mut at) = (scrape.text, 0);
        while at < text.len() {
            let Some(skipped) = memchr(b'#', &text[at..text.len().min(at + SLICE)]) else {
                slices::spend((text.len() - at).min(SLICE) / 16).await;
                at += SLICE;
                continue;
            };
            let (start, line) = (at + skipped, first_tidy_line(&text[at + skipped..]));
            at = start + line.len();
            slices::spend(LOOKUP + skipped / 16 + line.len()).await;
            if start > 0 && text[start - 1] != b'\n' || line.starts_with(b"# HELP") {
                continue;
            }

            let Some(Metadata::Type { family, kind, suffix }) = scrape.metadata(line) else {
                continue;
            };
            if !suffix.is_empty() {
                let stem = self.stems.add(&stem_key(number, &family)).await?;
                if stem as usize == self.suffixes.len() {
                    self.suffixes.push(suffix)?;
                }
            }
            self.declare(&self.full_name(number, &family), kind).await?;
        }
        Ok(())
    }

    async fn add_lines(&mut self, number: u32, scrape: &Exposition<'_>) -> Result<(), Full> {
        let mut at = 0;
        while let rest @ [first, ..] = &scrape.text[at..] {
            let name = (!matches!(first, b'#' | b'\n')).then(|| sample_name(rest));
            let size = name.map_or_else(|| first_tidy_line(rest).len(), |name| run_of(name, rest));
            let span =
                LineSpan { scrape: number, start: at as u32, end: (at + size) as u32, next: 0 };
            at += size;

            if let Some(name) = name {
                let family = self.list(self.family_of(name)).await?;
                self.add_sample(family, span)?;
            } else if let Some(metadata) = scrape.metadata(&rest[..size]) {
                self.add_metadata(metadata, span).await?;
            }
            slices::spend(LOOKUP + size).await;
        }
        Ok(())
    }

    async fn add_metadata(&mut self, metadata: Metadata<'_>, span: LineSpan) -> Result<(), Full> {
        let (Metadata::Help { family, .. } | Metadata::Type { family, .. }) = &metadata;
        let name = self.full_name(span.scrape, family);
        if self.family_of(&name).len() == name.len() {
            let family = self.list(&name).await?;
            if matches!(metadata, Metadata::Help { .. }) && self.families[family].help == 0 {
                self.spans.push(span)?;
                self.families[family].help = self.spans.len() as u32;
            }
        }
        Ok(())
    }

    fn add_sample(&mut self, family: usize, span: LineSpan) -> Result<(), Full> {
        let (family, count) = (&mut self.families[family], self.spans.len() as u32);
        match family.last.checked_sub(1).map(|last| &mut self.spans[last as usize]) {
            Some(last) if last.scrape == span.scrape && last.end == span.start => {
                last.end = span.end;
                return Ok(());
            }
            Some(last) => last.next = count + 1,
            None => family.first = count + 1,
        }
        family.last = count + 1;
        self.spans.push(span)
    }

    async fn add(&mut self, name: &[u8]) -> Result<usize, Full> {
        let family = self.names.add(name).await? as usize;
        if family == self.families.len() {
            self.families.push(Family::default())?;
        }
        Ok(family)
    }

    async fn list(&mut self, name: &[u8]) -> Result<usize, Full> {
        let family = self.add(name).await?;
        if !std::mem::replace(&mut self.families[family].listed, true) {
            self.order.push(family as u32)?;
        }
        Ok(family)
    }

    async fn declare(&mut self, name: &[u8], kind: u8) -> Result<(), Full> {
        let family = self.add(name).await?;
        if matches!(self.kind(family as u32), None | Some("untyped")) {
            self.families[family].kind = Some(kind);
        }
        Ok(())
    }

    /// Returns the name of a family with the suffix that its samples have.
    fn full_name<'n>(&self, scrape: u32, name: &'n str) -> Cow<'n, [u8]> {
        match (!self.suffixes.is_empty()).then(|| self.stems.find(&stem_key(scrape, name))) {
            Some(Some(stem)) => [name, self.suffixes[stem as usize]].concat().into_bytes().into(),
            _ => name.as_bytes().into(),
        }
    }

    /// Returns the name of the family that the samples called `name` belong to.
    fn family_of<'n>(&self, name: &'n [u8]) -> &'n [u8] {
        let is = |stem: &&[u8], kinds: &[&str]| {
            self.names.find(stem).and_then(|it| self.kind(it)).is_some_and(|it| kinds.contains(&it))
        };
        let total = || name.strip_suffix(b"_sum").or_else(|| name.strip_suffix(b"_count"));
        (name.strip_suffix(b"_bucket").filter(|stem| is(stem, &["histogram"])))
            .or_else(|| total().filter(|stem| is(stem, &["histogram", "summary"])))
            .unwrap_or(name)
    }
}
