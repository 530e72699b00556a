//! Searches a text for a regular expression, by backtracking.

use std::ops::Range;

use super::class::{self, Class};
use super::parse::{Anchor, PatternError};
use super::steps::{Regex, Step};
use crate::program::meter::{self, Stopped};
use crate::program::value::List;
use crate::program::value::utf8::{self, Needle};

/// The most times that a match from one place may go back. This is Oniguruma's own limit.
const MAX_RETRIES: usize = 10_000_000;

const UNSET: usize = usize::MAX;

#[derive(Clone, Copy, Default)]
pub struct SearchOptions {
    pub skips_empty: bool,
    pub wants_longest: bool,
}

/// What to do when the steps since this was pushed have failed.
#[derive(Clone, Copy)]
enum Retry {
    Try {
        step: usize,
        at: usize,
    },
    /// Gives back one character of a `Run` that ends at `at`, and may end as early as `least`.
    Shorten {
        step: usize,
        at: usize,
        least: usize,
    },
    Restore {
        register: usize,
        value: usize,
    },
}

pub struct Matcher<'a> {
    regex: &'a Regex,
    text: &'a [u8],
    options: SearchOptions,
    required: Needle<'a>,
    /// A place where the required text was found.
    required_at: Option<usize>,
    registers: Vec<usize>,
    retries: List<Retry>,
    retried: usize,
    search_start: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(regex: &'a Regex, text: &'a [u8], options: SearchOptions) -> Self {
        let (required, registers, retries) =
            (Needle::new(regex.required.as_bytes()), Vec::new(), List::new());
        Self {
            regex,
            text,
            options,
            required,
            required_at: None,
            registers,
            retries,
            retried: 0,
            search_start: 0,
        }
    }

    /// Returns where a group lies in the last match. Group 0 is the whole match.
    pub fn group(&self, group: usize) -> Option<Range<usize>> {
        Some(self.registers[2 * group]..self.registers[2 * group + 1])
            .filter(|it| it.start != UNSET)
    }

    /// Searches from the byte `from` on, and returns whether there is a match.
    pub fn search(&mut self, from: usize) -> Result<bool, PatternError> {
        meter::tick(1 + self.regex.registers / 16)?;
        self.registers.clear();
        self.registers.resize(self.regex.registers, UNSET);
        self.retries.truncate(0);
        self.search_start = from;

        let (mut next, mut longest) = (Some(from), None::<Vec<usize>>);
        while let Some(start) = self.candidate(next)? {
            self.retried = 0;
            let mut accept = |this: &mut Self, end: usize| {
                let is_allowed = match end == start {
                    true => !this.options.skips_empty,
                    false => utf8::is_first_byte(this.text[start]),
                };
                (this.registers[0], this.registers[1]) = (start, end);
                let is_longer = || longest.as_ref().is_none_or(|it| end - start > it[1] - it[0]);
                if is_allowed && this.options.wants_longest && is_longer() {
                    meter::spend(this.registers.len() / 16);
                    longest = Some(this.registers.clone());
                }
                is_allowed && !this.options.wants_longest
            };
            if self.run(0, start, &mut accept)?.is_some() {
                return Ok(true);
            }

            let skipped = match self.regex.first_step() {
                Step::Anchor(Anchor::Start) => break,
                Step::Run { class, max, .. } if self.regex.begins_with_run => {
                    self.take(class, start, *max)?.1
                }
                _ => start,
            };
            next = utf8::char_at(self.text, start).map(|(_, len)| skipped.max(start + len));
        }
        Ok(longest.map(|registers| self.registers = registers).is_some())
    }

    /// Returns the first place from `from` on where a match may begin.
    fn candidate(&mut self, from: Option<usize>) -> Result<Option<usize>, Stopped> {
        let Some(mut from) = from.filter(|&it| it <= self.text.len()) else { return Ok(None) };
        if !self.regex.required.is_empty() && self.required_at.is_none_or(|at| at < from) {
            self.required_at = self.required.find(self.text, from)?;
            if self.required_at.is_none() {
                return Ok(None);
            }
        }
        match self.regex.first_step() {
            Step::Text(text) if *text == self.regex.required => return Ok(self.required_at),
            Step::Run { class, min: 1.., .. } => {
                let found = utf8::chars(&self.text[from..]).find(|&(_, it)| class.has(it));
                from += found.map_or(self.text.len() - from, |(at, _)| at);
            }
            _ => {}
        }
        Ok(Some(from))
    }

    /// Takes up to `most` characters of a class. Returns their number, and where they end.
    #[inline]
    fn take(&self, class: &Class, mut at: usize, most: usize) -> Result<(usize, usize), Stopped> {
        for count in 0..most {
            match utf8::char_at(self.text, at) {
                Some((character, len)) if class.has(character) => at += len,
                _ => return Ok((count, at)),
            }
            if count % 128 == 127 {
                meter::tick(16)?;
            }
        }
        Ok((most, at))
    }

    fn set(&mut self, register: usize, value: usize) -> Result<(), Stopped> {
        let value = std::mem::replace(&mut self.registers[register], value);
        self.retries.push(Retry::Restore { register, value })
    }

    /// Matches from `step` up to a `Done` whose position is accepted, and returns that position.
    /// If it fails, the registers are as they were.
    fn run(
        &mut self,
        mut step: usize,
        mut at: usize,
        accept: &mut dyn FnMut(&mut Self, usize) -> bool,
    ) -> Result<Option<usize>, PatternError> {
        let base = self.retries.len();
        loop {
            meter::tick(1)?;
            let next = match self.regex.steps[step] {
                Step::Done if accept(self, at) => return Ok(Some(at)),
                _ => self.step(step, at)?,
            };
            match if next.is_some() { next } else { self.go_back(base)? } {
                Some(next) => (step, at) = next,
                None => return Ok(None),
            }
        }
    }

    fn go_back(&mut self, base: usize) -> Result<Option<(usize, usize)>, PatternError> {
        self.retried += 1;
        if self.retried > MAX_RETRIES {
            return Err(PatternError::Unsupported(format!(
                "to go back more than {MAX_RETRIES} times"
            )));
        }
        while let Some(retry) = (self.retries.len() > base).then(|| self.retries.pop()).flatten() {
            match retry {
                Retry::Try { step, at } => return Ok(Some((step, at))),
                Retry::Shorten { step, at, least } => {
                    let at = utf8::previous(self.text, at).unwrap_or(0).max(least);
                    if at > least {
                        self.retries.push(Retry::Shorten { step, at, least })?;
                    }
                    return Ok(Some((step, at)));
                }
                Retry::Restore { register, value } => self.registers[register] = value,
            }
            meter::tick(1)?;
        }
        Ok(None)
    }

    /// Takes one step. Returns the next step and position, or `None` if it fails.
    #[inline]
    fn step(&mut self, number: usize, at: usize) -> Result<Option<(usize, usize)>, PatternError> {
        let (regex, next) = (self.regex, number + 1);
        let end = match regex.steps[number] {
            Step::Text(ref text) => {
                utf8::starts_with(&self.text[at..], text.as_bytes()).then(|| at + text.len())
            }
            Step::FoldedText(ref text) => self.end_of_folded(text.chars(), at),
            Step::Run { ref class, min, max } => {
                let (count, least) = self.take(class, at, min)?;
                if count < min {
                    return Ok(None);
                }
                let (_, end) = self.take(class, least, max - min)?;
                if end > least {
                    self.retries.push(Retry::Shorten { step: next, at: end, least })?;
                }
                Some(end)
            }
            Step::Anchor(anchor) => self.is_at(anchor, at).then_some(at),
            Step::Fork(step) => self.retries.push(Retry::Try { step, at }).map(|()| Some(at))?,
            Step::Jump(step) => return Ok(Some((step, at))),
            Step::Mark(register) => self.set(register, at).map(|()| Some(at))?,
            Step::Capture { group, mark } => {
                self.set(2 * group, self.registers[mark])?;
                self.set(2 * group + 1, at).map(|()| Some(at))?
            }
            Step::ResetCount(count) => self.set(count, 0).map(|()| Some(at))?,
            Step::Loop { count, min, max, is_greedy, exit } => {
                let (first, second) = if is_greedy { (next, exit) } else { (exit, next) };
                let step = match self.registers[count] {
                    count if count < min => next,
                    count if count >= max => exit,
                    _ => self.retries.push(Retry::Try { step: second, at }).map(|()| first)?,
                };
                return Ok(Some((step, at)));
            }
            Step::Again { count, mark, head } => {
                self.set(count, self.registers[count] + 1)?;
                // A turn that has taken nothing ends the loop.
                return Ok(Some((if self.registers[mark] == at { next } else { head }, at)));
            }
            Step::Atomic { exit } => {
                return Ok(self.run_alone(next, at, None)?.map(|end| (exit, end)));
            }
            Step::Look { behind, is_wanted, exit } => {
                let is_found = match behind {
                    Some(most) => self.look_behind(next, at, most)?,
                    None => self.run_alone(next, at, None)?.is_some(),
                };
                return Ok((is_found == is_wanted).then_some((exit, at)));
            }
            Step::BackReference { group, ignores_case } => self.group(group).and_then(|range| {
                let text = &self.text[range];
                match ignores_case {
                    true => {
                        self.end_of_folded(utf8::chars(text).flat_map(|it| class::fold(it.1)), at)
                    }
                    false => utf8::starts_with(&self.text[at..], text).then(|| at + text.len()),
                }
            }),
            Step::Done => None,
        };
        Ok(end.map(|end| (next, end)))
    }

    /// Matches a part that is never tried in another way once it has matched.
    fn run_alone(
        &mut self,
        step: usize,
        at: usize,
        end: Option<usize>,
    ) -> Result<Option<usize>, PatternError> {
        let base = self.retries.len();
        let found = self.run(step, at, &mut |_, own| end.is_none_or(|end| end == own))?;

        let mut kept = base;
        for number in base..self.retries.len() {
            meter::tick(1)?;
            self.retries[kept] = self.retries[number];
            kept += usize::from(matches!(self.retries[kept], Retry::Restore { .. }));
        }
        self.retries.truncate(kept);
        Ok(found)
    }

    fn look_behind(&mut self, step: usize, at: usize, most: usize) -> Result<bool, PatternError> {
        let text = self.text;
        let starts = std::iter::successors(Some(at), |&start| utf8::previous(text, start));
        for start in starts.take(most.saturating_add(1)) {
            if self.run_alone(step, start, Some(at))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn end_of_folded(&self, folded: impl Iterator<Item = char>, at: usize) -> Option<usize> {
        let (mut wanted, mut end) = (folded.peekable(), at);
        while wanted.peek().is_some() {
            let (character, len) = utf8::char_at(self.text, end)?;
            let is_same = match character.is_ascii() {
                true => wanted.next() == Some(character.to_ascii_lowercase()),
                false => class::fold(character).all(|own| wanted.next() == Some(own)),
            };
            meter::spend(1);
            end += is_same.then_some(len)?;
        }
        Some(end)
    }

    fn is_at(&self, anchor: Anchor, at: usize) -> bool {
        let (before, after) = self.text.split_at(at);
        let is_word = |at| utf8::char_at(self.text, at).is_some_and(|(it, _)| class::is_word(it));
        match anchor {
            Anchor::Start => before.is_empty(),
            Anchor::End => after.is_empty(),
            Anchor::EndOfLastLine => matches!(after, [] | [b'\n']),
            Anchor::StartOfLine => {
                before.is_empty() || before.ends_with(b"\n") && !after.is_empty()
            }
            Anchor::EndOfLine => matches!(after, [] | [b'\n', ..]),
            Anchor::StartOfSearch => at == self.search_start,
            Anchor::WordBoundary(is_wanted) => {
                (utf8::previous(self.text, at).is_some_and(is_word) != is_word(at)) == is_wanted
            }
        }
    }
}
