//! Which lines of which scrapes belong to each family of metrics.

use std::ops::Range;

use super::exposition::{Exposition, Line};
use super::names::Names;
use super::table::LOOKUP;
use crate::memory::{Buffer, Full};
use crate::slices;

pub const UP: &str = "fanout_up";

const KINDS: [&str; 5] = ["untyped", "counter", "gauge", "histogram", "summary"];

/// An index, and no copy of the lines: with their labels those may be many times the scrapes.
#[derive(Default)]
pub struct Families {
    /// They number the families, of which `UP` is the first.
    names: Names,
    families: Buffer<Family>,
    /// The other families that have a line, as they were first seen.
    order: Buffer<u32>,
    runs: Buffer<Run>,
    /// The names that OpenMetrics wrote without a suffix, each behind the number of its scrape.
    stems: Names,
    suffixes: Buffer<&'static str>,
}

/// It counts runs from 1, and has 0 for none.
#[derive(Clone, Copy, Default)]
struct Family {
    help: u32,
    first: u32,
    last: u32,
    /// Of `KINDS`. Where servers disagree, the first that names one decides.
    kind: Option<u8>,
    listed: bool,
}

/// Lines of one scrape, among which every sample is of one family.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub scrape: u32,
    start: u32,
    end: u32,
    next: u32,
}

impl Run {
    pub fn place(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What reading a line is worth in bytes.
pub fn cost(line: &[u8]) -> usize {
    LOOKUP + 4 * line.len()
}

impl Families {
    /// Every line of the scrapes must be one that can be read.
    pub async fn new(scrapes: &[Exposition<'_>]) -> Result<Self, Full> {
        let mut this = Self::default();
        this.declare(UP.as_bytes(), "gauge").await?;
        this.families[0].listed = true;

        for (number, scrape) in (0..).zip(scrapes) {
            for (_, line) in scrape.lines() {
                if let Some(Line::Type { family, kind, suffix }) = scrape.metadata(line) {
                    if !suffix.is_empty() {
                        this.add_suffix(number, &family, suffix).await?;
                    }
                    this.declare(&this.full_name(number, &family), kind).await?;
                }
                slices::spend(cost(line)).await;
            }
        }

        for (number, scrape) in (0..).zip(scrapes) {
            for (Range { start, end }, line) in scrape.lines() {
                let run = Run { scrape: number, start: start as u32, end: end as u32, next: 0 };
                this.add_line(scrape, line, run).await?;
                slices::spend(cost(line)).await;
            }
        }
        this.order.push(0)?;
        Ok(this)
    }

    /// As they were first seen, except that `UP` is last.
    pub fn order(&self) -> &[u32] {
        &self.order
    }

    pub fn name(&self, family: u32) -> &[u8] {
        self.names.get(family)
    }

    pub fn kind(&self, family: u32) -> Option<&'static str> {
        self.families[family as usize].kind.map(|kind| KINDS[usize::from(kind)])
    }

    pub fn help(&self, family: u32) -> Option<&Run> {
        self.run(self.families[family as usize].help)
    }

    pub fn samples(&self, family: u32) -> impl Iterator<Item = &Run> {
        let first = self.run(self.families[family as usize].first);
        std::iter::successors(first, |run| self.run(run.next))
    }

    fn run(&self, number: u32) -> Option<&Run> {
        self.runs.get(number.checked_sub(1)? as usize)
    }

    async fn add_line<'a>(
        &mut self,
        scrape: &Exposition<'a>,
        line: &'a [u8],
        run: Run,
    ) -> Result<(), Full> {
        if let Some(name) = scrape.sample_name(line) {
            let family = self.list(self.family_of(name.as_bytes())).await?;
            return self.add_sample(family, run);
        }

        let (name, is_help) = match scrape.metadata(line) {
            Some(Line::Help { family, .. }) => (self.full_name(run.scrape, &family), true),
            Some(Line::Type { family, .. }) => (self.full_name(run.scrape, &family), false),
            _ => return Ok(()),
        };
        if self.family_of(&name) == name {
            let family = self.list(&name).await?;
            if is_help && self.families[family].help == 0 {
                self.runs.push(run)?;
                self.families[family].help = self.runs.len() as u32;
            }
        }
        Ok(())
    }

    fn add_sample(&mut self, family: usize, run: Run) -> Result<(), Full> {
        let (family, count) = (&mut self.families[family], self.runs.len() as u32);
        match family.last.checked_sub(1).map(|last| &mut self.runs[last as usize]) {
            Some(last) if family.last == count && last.scrape == run.scrape => {
                last.end = run.end;
                return Ok(());
            }
            Some(last) => last.next = count + 1,
            None => family.first = count + 1,
        }
        family.last = count + 1;
        self.runs.push(run)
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

    async fn add_suffix(
        &mut self,
        scrape: u32,
        stem: &str,
        suffix: &'static str,
    ) -> Result<(), Full> {
        let stem = self.stems.add(&[&scrape.to_ne_bytes(), stem.as_bytes()].concat()).await?;
        if stem as usize == self.suffixes.len() { self.suffixes.push(suffix) } else { Ok(()) }
    }

    /// The name that the samples of a family have.
    fn full_name(&self, scrape: u32, name: &str) -> Vec<u8> {
        let stem = self.stems.find(&[&scrape.to_ne_bytes(), name.as_bytes()].concat());
        [name, stem.map_or("", |stem| self.suffixes[stem as usize])].concat().into()
    }

    /// The family of the samples called `name`.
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
