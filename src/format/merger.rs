//! Merges JSON by an index of where its members lie. Nothing inside an array ever changes, so the
//! index ends there.

use std::ops::Range;

use super::output::Output;
use super::table::{LOOKUP, Table};
use crate::json::{self, Visitor};
use crate::memory::{Buffer, Full};
use crate::slices;

/// The cost in bytes of looking at one member.
const MEMBER_COST: usize = 32;

/// This flag in `MergedMember::next` says that an earlier member has the same key.
const REPEATS: u32 = 1 << 31;

/// A whole body, or a member of an object. They are numbered in the order of the text, so those
/// within an object follow it. One takes 16 bytes, for as little as five bytes of text.
#[derive(Clone, Copy, Default)]
struct MergedMember {
    key: u32,
    value: u32,
    /// For an object, this is the first member after it. Otherwise it is where the value ends, which
    /// for an empty array is where it begins.
    end: u32,
    /// The next member to merge with this one, or 0 if there is none.
    next: u32,
}

pub struct Merger<'a> {
    /// Each body, with the number of its own member.
    bodies: Vec<(u32, &'a [u8])>,
    members: Buffer<MergedMember>,
    /// Maps each key to its last member, in the objects that are being merged.
    table: Table,
}

impl<'a> Merger<'a> {
    /// Takes all the memory that it will need. There must be a body, and each must be JSON.
    pub async fn new(bodies: impl Iterator<Item = &'a [u8]>) -> Result<Self, Full> {
        let mut this = Self { bodies: Vec::new(), members: <_>::default(), table: <_>::default() };

        for body in bodies {
            let (number, members) = (this.members.len() as u32, &mut this.members);
            let mut indexer =
                Indexer { body, members, open: Vec::new(), key: 0, skipped: 0, result: Ok(()) };
            json::walk(body, &mut indexer).await.expect("the body was checked");
            indexer.result?;

            if let Some(&(before, _)) = this.bodies.last() {
                this.members[before as usize].next = number;
            }
            this.bodies.push((number, body));
        }
        this.table.reserve(this.members.len())?;
        Ok(this)
    }

    pub async fn write(mut self, out: &mut Output) {
        self.write_merged(0, out).await;
        out.put("\n");
    }

    /// Merges and writes the chain of values that begins at member `first`.
    async fn write_merged(&mut self, first: u32, out: &mut Output) {
        // A value of another kind wipes out all before it, so only the last run of one kind counts.
        let (mut run, mut last) = (first, first);
        while let Some(next) = self.next(last) {
            if self.bracket(next).is_none() || self.bracket(next) != self.bracket(last) {
                run = next;
            }
            last = next;
            slices::spend(LOOKUP).await;
        }

        match self.bracket(run) {
            Some(b'{') => Box::pin(self.write_objects(run, out)).await,
            Some(_) => self.write_arrays(run, out).await,
            None => out.minified(self.value(run)).await,
        }
        out.pace(MEMBER_COST).await;
    }

    async fn write_arrays(&self, first: u32, out: &mut Output) {
        let mut separator = "";
        out.put("[");
        for array in std::iter::successors(Some(first), |&array| self.next(array)) {
            if let [_, elements @ .., _] = self.value(array) {
                out.put(std::mem::replace(&mut separator, ","));
                out.minified(elements).await;
            }
            out.pace(LOOKUP).await;
        }
        out.put("]");
    }

    async fn write_objects(&mut self, first: u32, out: &mut Output) {
        self.link(first).await;

        let (mut cursor, mut separator) = (MemberCursor::new(first), "");
        out.put("{");
        while let Some(member) = cursor.next(self).await {
            if self.members[member as usize].next & REPEATS == 0 {
                out.put(std::mem::replace(&mut separator, ","));
                out.minified(self.quoted_key(member)).await;
                out.put(":");
                self.write_merged(member, out).await;
            }
        }
        out.put("}");
    }

    /// Chains the members that have the same key, in the chain of objects that begins at `first`.
    async fn link(&mut self, first: u32) {
        let (mut cursor, mut count) = (MemberCursor::new(first), 0);
        while cursor.next(self).await.is_some() {
            count += 1;
        }
        if count < 2 {
            return;
        }
        self.table.reset(count).await.expect("it was reserved");

        cursor = MemberCursor::new(first);
        while let Some(member) = cursor.next(self).await {
            let key = self.quoted_key(member);
            let name = json::name(key);
            let (slot, before) =
                self.table.find(&name, |other| json::name(self.quoted_key(other)) == name);

            self.table.set(slot, member);
            if let Some(before) = before {
                self.members[before as usize].next |= member;
                self.members[member as usize].next = REPEATS;
            }
            slices::spend(LOOKUP + 8 * key.len()).await;
        }
    }

    fn next(&self, member: u32) -> Option<u32> {
        Some(self.members[member as usize].next & !REPEATS).filter(|&next| next > 0)
    }

    fn locate(&self, member: u32) -> (&'a [u8], MergedMember) {
        let after = self.bodies.partition_point(|&(first, _)| first <= member);
        (self.bodies[after - 1].1, self.members[member as usize])
    }

    fn bracket(&self, member: u32) -> Option<u8> {
        let (body, MergedMember { value, .. }) = self.locate(member);
        Some(body[value as usize]).filter(|byte| matches!(byte, b'[' | b'{'))
    }

    fn quoted_key(&self, member: u32) -> &'a [u8] {
        let (body, MergedMember { key, value, .. }) = self.locate(member);
        let text = &body[key as usize..value as usize];
        &text[..memchr::memrchr(b'"', text).map_or(0, |quote| quote + 1)]
    }

    /// Returns the text of the value, which must not be an object.
    fn value(&self, member: u32) -> &'a [u8] {
        let (body, MergedMember { value, end, .. }) = self.locate(member);
        &body[value as usize..end as usize]
    }
}

/// A cursor over the members of a chain of objects.
struct MemberCursor {
    object: u32,
    member: u32,
}

impl MemberCursor {
    fn new(object: u32) -> Self {
        Self { object, member: object + 1 }
    }

    async fn next(&mut self, merger: &Merger<'_>) -> Option<u32> {
        while self.member == merger.members[self.object as usize].end {
            *self = Self::new(merger.next(self.object)?);
            slices::spend(LOOKUP).await;
        }
        slices::spend(MEMBER_COST).await;

        let after = match merger.bracket(self.member) {
            Some(b'{') => merger.members[self.member as usize].end,
            _ => self.member + 1,
        };
        Some(std::mem::replace(&mut self.member, after))
    }
}

struct Indexer<'a> {
    body: &'a [u8],
    members: &'a mut Buffer<MergedMember>,
    /// The members whose values are open, each with whether anything has begun in it.
    open: Vec<(usize, bool)>,
    key: usize,
    /// The number of open values that lie in an array, and so are not indexed.
    skipped: usize,
    result: Result<(), Full>,
}

impl Visitor for Indexer<'_> {
    fn key(&mut self, key: Range<usize>) {
        self.key = key.start;
    }

    fn begin(&mut self, at: usize) {
        let in_array = self.open.last_mut().is_some_and(|(outer, filled)| {
            *filled = true;
            self.body[self.members[*outer].value as usize] == b'['
        });
        if !in_array && self.result.is_ok() {
            let member = MergedMember { key: self.key as u32, value: at as u32, end: 0, next: 0 };
            self.result = self.members.push(member);
        }

        match in_array || self.result.is_err() {
            true => self.skipped += 1,
            false => self.open.push((self.members.len() - 1, false)),
        }
    }

    fn end(&mut self, at: usize) {
        if self.skipped > 0 {
            self.skipped -= 1;
        } else if let Some((member, filled)) = self.open.pop() {
            let value = self.members[member].value;
            self.members[member].end = match self.body[value as usize] {
                b'{' => self.members.len() as u32,
                b'[' if !filled => value,
                _ => at as u32,
            };
        }
    }
}
