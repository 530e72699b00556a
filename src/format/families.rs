//! Finds which lines of which scrapes belong to each family of metrics.

use std::ops::Range;

use super::exposition::{Exposition, ParsedLine};
use super::table::{LOOKUP, Names};
use crate::memory::{Buffer, Full};
use crate::slices;

pub const UP: &str = "fanout_up";

const KINDS: [&str; 5] = ["untyped", "counter", "gauge", "histogram", "summary"];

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

/// Consecutive lines of one scrape, whose samples all belong to one family.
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

/// Returns the cost of reading a line, in bytes.
pub fn cost(line: &[u8]) -> usize {
    LOOKUP + 4 * line.len()
}

fn stem_key(scrape: u32, name: &str) -> Vec<u8> {
    [&scrape.to_ne_bytes(), name.as_bytes()].concat()
}

impl Families {
    /// Every line of the scrapes must be valid.
    pub async fn new(scrapes: &[Exposition<'_>]) -> Result<Self, Full> {
        let mut this = Self::default();
        this.declare(UP.as_bytes(), "gauge").await?;
        this.families[0].listed = true;

        for (number, scrape) in (0..).zip(scrapes) {
            for (_, line) in scrape.lines() {
                if let Some(ParsedLine::Type { family, kind, suffix }) = scrape.metadata(line) {
                    if !suffix.is_empty() {
                        let stem = this.stems.add(&stem_key(number, &family)).await?;
                        if stem as usize == this.suffixes.len() {
                            this.suffixes.push(suffix)?;
                        }
                    }
                    this.declare(&this.full_name(number, &family), kind).await?;
                }
                slices::spend(cost(line)).await;
            }
        }

        for (number, scrape) in (0..).zip(scrapes) {
            for (Range { start, end }, line) in scrape.lines() {
                let span =
                    LineSpan { scrape: number, start: start as u32, end: end as u32, next: 0 };
                this.add_line(scrape, line, span).await?;
                slices::spend(cost(line)).await;
            }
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

    async fn add_line<'a>(
        &mut self,
        scrape: &Exposition<'a>,
        line: &'a [u8],
        span: LineSpan,
    ) -> Result<(), Full> {
        if let Some(name) = scrape.sample_name(line) {
            let family = self.list(self.family_of(name.as_bytes())).await?;
            return self.add_sample(family, span);
        }

        let (name, is_help) = match scrape.metadata(line) {
            Some(ParsedLine::Help { family, .. }) => (self.full_name(span.scrape, &family), true),
            Some(ParsedLine::Type { family, .. }) => (self.full_name(span.scrape, &family), false),
            _ => return Ok(()),
        };
        if self.family_of(&name) == name {
            let family = self.list(&name).await?;
            if is_help && self.families[family].help == 0 {
                self.spans.push(span)?;
                self.families[family].help = self.spans.len() as u32;
            }
        }
        Ok(())
    }

    fn add_sample(&mut self, family: usize, span: LineSpan) -> Result<(), Full> {
        let (family, count) = (&mut self.families[family], self.spans.len() as u32);
        match family.last.checked_sub(1).map(|last| &mut self.spans[last as usize]) {
            Some(last) if family.last == count && last.scrape == span.scrape => {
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

    async fn declare(&mut self, name: &[u8], kind: &str) -> Result<(), Full> {
        let family = self.add(name).await?;
        if matches!(self.kind(family as u32), None | Some("untyped")) {
            self.families[family].kind = (0..).zip(KINDS).find(|it| it.1 == kind).map(|it| it.0);
        }
        Ok(())
    }

    /// Returns the name of a family with the suffix that its samples have.
    fn full_name(&self, scrape: u32, name: &str) -> Vec<u8> {
        let stem = self.stems.find(&stem_key(scrape, name));
        [name, stem.map_or("", |stem| self.suffixes[stem as usize])].concat().into()
    }

    /// Returns the name of the family that the samples called `name` belong to.
    fn family_of<'n>(&self, name: &'n [u8]) -> &'n [u8] {
        let Some(at) = memchr::memrchr(b'_', name) else { return name };
        let kind = || self.kind(self.names.find(&name[..at])?);
        match &name[at..] {
            b"_bucket" if kind() == Some("histogram") => &name[..at],
            b"_sum" | b"_count" if matches!(kind(), Some("histogram" | "summary")) => &name[..at],
            _ => name,
        }
    }
}
