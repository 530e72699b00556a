//! Records of any size, by key, in memory that all workers share.
//!
//! The records follow each other in a ring, so the newest overwrites the oldest. A writer takes its
//! place with one addition, and enters the record in the index only once it is whole. A reader copies
//! a record, and then checks that the ring has not come round to it meanwhile. A checksum covers the
//! writer that was held up for a whole round, and then writes into somebody else's place.
//!
//! A record that has been read gets a second life: shortly before the ring reaches it, a writer copies
//! it to the front. So the records that give way are those that have not been used for the longest.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crc32fast::Hasher;
use foldhash::quality::FixedState;

use crate::slices::{self, SLICE};

pub type RecordKey = [u64; 2];

/// Two numbers that can be read without the rest of their record.
pub type Notes = [u64; 2];

const WORD: usize = size_of::<u64>();

/// A record begins with its key, its notes, and a word that has its size and its checksum.
const HEADER: usize = 5;

/// The slots that one key may use. They fill one line of the processor's cache.
const BUCKET: usize = 8;

/// The index has one slot for this many words of the ring.
const WORDS_PER_SLOT: usize = 16;

/// A slot has the low bits of its record's position, the `USED` bit, and a tag from the key.
const POSITION: u64 = (1 << 47) - 1;
const USED: u64 = 1 << 47;
const TAG: u64 = !(POSITION | USED);

/// Reaching a record that is not in the processor's cache counts as this many bytes of work.
const MISS_COST: usize = 256;

/// A long record is copied in steps of this many words.
const STEP: usize = SLICE / 4 / WORD;

#[derive(Clone, Copy)]
pub struct Store<'a> {
    /// The position of the next record. Positions count words, and never go back.
    front: &'a AtomicU64,
    index: &'a [AtomicU64],
    ring: &'a [AtomicU64],
}

/// A record that has been found. It may be overwritten at any moment.
pub struct Found<'a> {
    slot: &'a AtomicU64,
    position: u64,
    header: [u64; HEADER],
}

impl Found<'_> {
    /// The notes are not checked until the record has been read.
    pub fn notes(&self) -> Notes {
        [self.header[2], self.header[3]]
    }

    pub fn size(&self) -> usize {
        self.header[4] as u32 as usize
    }

    fn words(&self) -> usize {
        HEADER + self.size().div_ceil(WORD)
    }
}

impl<'a> Store<'a> {
    /// `words` must start as zeros.
    pub fn new(words: &'a [AtomicU64]) -> Self {
        let (first, rest) = words.split_at(BUCKET);
        let (index, ring) = rest.split_at(rest.len() / (WORDS_PER_SLOT + 1) / BUCKET * BUCKET);
        Self { front: &first[0], index, ring }
    }

    /// Returns the size of the largest record, which is a sixteenth of the whole.
    pub fn max_size(&self) -> usize {
        ((BUCKET + self.index.len() + self.ring.len()) * WORD / 16).min(u32::MAX as usize)
    }

    #[inline(always)]
    pub fn find(&self, key: RecordKey) -> Option<Found<'a>> {
        self.bucket(key).iter().find_map(|slot| self.record_in(slot, key))
    }

    /// Copies a record into `out`, which is empty and has room for whole words. Returns whether the copy
    /// is sound.
    pub async fn read(&self, found: &Found<'_>, out: &mut Vec<u8>) -> bool {
        let mut sum = checksum(&found.header);
        for (start, count) in steps(HEADER..found.words()) {
            self.read_words(found, (start, count), out, &mut sum);
            slices::spend(2 * count * WORD).await;
        }
        self.confirm(found, sum)
    }

    /// Works like `read`, with no pause.
    #[inline]
    pub fn read_small(&self, found: &Found<'_>, out: &mut Vec<u8>) -> bool {
        let mut sum = checksum(&found.header);
        self.read_words(found, (HEADER, found.words() - HEADER), out, &mut sum);
        self.confirm(found, sum)
    }

    #[inline]
    fn read_words(
        &self,
        found: &Found<'_>,
        (start, count): (usize, usize),
        out: &mut Vec<u8>,
        sum: &mut Hasher,
    ) {
        let before = out.len();
        for part in self.words(found.position + start as u64, count) {
            out.extend(part.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()));
        }
        out.truncate(found.size());
        sum.update(&out[before..]);
    }

    /// Returns whether a record that has been copied was whole, and if so marks it as used.
    #[inline]
    fn confirm(&self, found: &Found<'_>, sum: Hasher) -> bool {
        let is_sound =
            self.is_whole(found.position) && sum.finalize() == (found.header[4] >> 32) as u32;
        let slot = found.slot.load(Relaxed);
        if is_sound && slot != 0 && slot & USED == 0 {
            let _ = found.slot.compare_exchange(slot, slot | USED, Relaxed, Relaxed);
        }
        is_sound
    }

    /// Adds a record of these two `parts`, unless it is too large. The first must be of whole words.
    pub async fn write(&self, key: RecordKey, notes: Notes, parts: [&[u8]; 2]) {
        let size = parts[0].len() + parts[1].len();
        if size > self.max_size() {
            return;
        }
        let mut header = [key[0], key[1], notes[0], notes[1], size as u64];
        let (mut sum, place) = (checksum(&header), self.take_place(HEADER + size.div_ceil(WORD)));

        let mut next = place.start + HEADER as u64;
        for piece in parts.into_iter().flat_map(|part| part.chunks(STEP * WORD)) {
            if !self.is_whole(place.start) {
                return;
            }
            let whole = piece.chunks_exact(WORD);
            let mut last = [0; WORD];
            last[..whole.remainder().len()].copy_from_slice(whole.remainder());
            let values = whole.map(bytemuck::pod_read_unaligned).chain([u64::from_ne_bytes(last)]);
            self.put(next, piece.len().div_ceil(WORD), values);
            sum.update(piece);
            next += (piece.len() / WORD) as u64;
            // The first write to each page is a fault.
            slices::spend_if_large(4 * piece.len()).await;
        }
        if !self.is_whole(place.start) {
            return;
        }
        header[4] |= u64::from(sum.finalize()) << 32;
        self.put(place.start, HEADER, header.into_iter());

        // A slot that is empty or out of date counts as the oldest, and one that has been used as new.
        let worth = |slot: &&AtomicU64| {
            let value = slot.load(Relaxed);
            self.position(value).map(|position| (value & USED, position))
        };
        let own = self.find(key).map(|found| found.slot);
        let slot = own.or_else(|| self.bucket(key).iter().min_by_key(worth));
        slot.inspect(|slot| slot.store(tag(key) | (place.start & POSITION), Release));
        self.keep_used(place).await;
    }

    pub fn remove(&self, key: RecordKey) {
        let all = self.bucket(key).iter().filter_map(|slot| self.record_in(slot, key));
        all.for_each(|found| found.slot.store(0, Relaxed));
    }

    /// Moves the front on by a whole round, which puts every record out of date.
    pub fn clear(&self) {
        self.take_place(self.ring.len());
    }

    /// Copies to the front the used records that the ring will soon reach. Each place that is taken
    /// brings the duty to look at a part of the index. So all of it is seen eight times in a round.
    async fn keep_used(&self, taken: Range<u64>) {
        let slot_number = |position: u64| position / (WORDS_PER_SLOT / 8) as u64;
        let mut words_left = 2 * (taken.end - taken.start) as usize + SLICE / WORD;
        let (mut first_duty, mut duties) = (Some(taken), VecDeque::new());

        // The oldest duty comes first, or the ring could reach a record while its duty waits.
        while let Some(Range { start, end }) = first_duty.take().or_else(|| duties.pop_front()) {
            let first = (slot_number(start) % self.index.len() as u64) as usize;
            let count = (slot_number(end) - slot_number(start)) as usize;
            for slot in self.index[first..].iter().chain(self.index).take(count) {
                let value = slot.load(Acquire);
                let Some(position) = (value & USED != 0).then(|| self.position(value)).flatten()
                else {
                    continue;
                };
                if self.front.load(Relaxed) - position < (self.ring.len() / 4 * 3) as u64 {
                    continue;
                }

                let found = Found { slot, position, header: self.header(position) };
                if words_left == 0 || found.size() > self.max_size() {
                    return;
                }
                words_left = words_left.saturating_sub(found.words());
                let place = self.take_place(found.words());
                if self.copy(&found, place.start).await {
                    let moved = (value & TAG) | (place.start & POSITION);
                    let _ = slot.compare_exchange(value, moved, Release, Relaxed);
                }
                duties.push_back(place);
            }
            slices::spend_if_large(count).await;
        }
    }

    async fn copy(&self, found: &Found<'_>, to: u64) -> bool {
        for (start, count) in steps(0..found.words()) {
            if !self.is_whole(found.position) {
                return false;
            }
            let [first, second] = self.words(found.position + start as u64, count);
            self.put(
                to + start as u64,
                count,
                first.iter().chain(second).map(|it| it.load(Relaxed)),
            );
            slices::spend(MISS_COST + count * WORD).await;
        }
        self.is_whole(found.position)
    }

    #[inline]
    fn bucket(&self, key: RecordKey) -> &'a [AtomicU64] {
        let number = (u128::from(key[0]) * (self.index.len() / BUCKET) as u128) >> 64;
        &self.index[number as usize * BUCKET..][..BUCKET]
    }

    #[inline(always)]
    fn record_in(&self, slot: &'a AtomicU64, key: RecordKey) -> Option<Found<'a>> {
        let value = Some(slot.load(Acquire)).filter(|value| value & TAG == tag(key))?;
        let position = self.position(value)?;
        let found = Found { slot, position, header: self.header(position) };
        (found.header[..2] == key && found.size() <= self.max_size()).then_some(found)
    }

    /// Returns the position that a slot has, unless the slot is empty or its record has been overwritten.
    #[inline]
    fn position(&self, slot: u64) -> Option<u64> {
        let front = self.front.load(Relaxed);
        let age = front.wrapping_sub(slot) & POSITION;
        front.checked_sub(age).filter(|_| slot != 0 && age <= self.ring.len() as u64)
    }

    /// Whether no writer has been given the place of the record at `position`, up to this moment.
    #[inline]
    fn is_whole(&self, position: u64) -> bool {
        fence(Acquire);
        self.front.load(Relaxed) - position <= self.ring.len() as u64
    }

    fn take_place(&self, words: usize) -> Range<u64> {
        let start = self.front.fetch_add(words as u64, SeqCst);
        fence(Release);
        start..start + words as u64
    }

    #[inline]
    fn header(&self, position: u64) -> [u64; HEADER] {
        let [first, second] = self.words(position, HEADER);
        std::array::from_fn(|at| {
            first.get(at).unwrap_or_else(|| &second[at - first.len()]).load(Relaxed)
        })
    }

    /// Returns `count` words of the ring. They are in two parts if they go past its end.
    #[inline]
    fn words(&self, position: u64, count: usize) -> [&'a [AtomicU64]; 2] {
        let rest = &self.ring[(position % self.ring.len() as u64) as usize..];
        [&rest[..count.min(rest.len())], &self.ring[..count.saturating_sub(rest.len())]]
    }

    fn put(&self, position: u64, count: usize, mut values: impl Iterator<Item = u64>) {
        for part in self.words(position, count) {
            part.iter().zip(&mut values).for_each(|(word, value)| word.store(value, Relaxed));
        }
    }
}

/// No tag is zero, so no slot in use is.
fn tag(key: RecordKey) -> u64 {
    (key[1] & TAG).max(USED << 1)
}

/// Begins the checksum of a record, with its key and its notes.
#[inline]
fn checksum(header: &[u64; HEADER]) -> Hasher {
    Hasher::new_with_initial(
        FixedState::default().hash_one((header[0], header[1], header[2], header[3])) as u32,
    )
}

/// Cuts a range of words into steps, each with its start and its length.
fn steps(all: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    all.clone().step_by(STEP).map(move |start| (start, STEP.min(all.end - start)))
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use futures_util::FutureExt;

    use super::*;
    use crate::fixtures::{count_polls, for_seeds};

    fn zeros(bytes: usize) -> Vec<AtomicU64> {
        Vec::from_iter((0..bytes / WORD).map(|_| AtomicU64::new(0)))
    }

    fn key(number: usize) -> RecordKey {
        let mut rng = fastrand::Rng::with_seed(number as u64);
        [rng.u64(..), rng.u64(..)]
    }

    async fn put(store: Store<'_>, number: usize, size: usize) {
        let head = number.to_ne_bytes();
        store.write(key(number), [size as u64, 0], [&head, &vec![number as u8; size]]).await;
    }

    /// Returns the size that the record was given, after checking that it is the key's own.
    async fn get(store: Store<'_>, number: usize) -> Option<usize> {
        let (found, mut out) = (store.find(key(number))?, Vec::new());
        store.read(&found, &mut out).await.then(|| {
            let size = found.notes()[0] as usize;
            assert!(out == [&number.to_ne_bytes()[..], &vec![number as u8; size]].concat());
            size
        })
    }

    fn now<T>(work: impl Future<Output = T>) -> T {
        count_polls(work).0
    }

    #[test]
    fn a_record_lasts_until_it_is_replaced_or_removed() {
        let words = zeros(1 << 20);
        let store = Store::new(&words);
        (0..500).for_each(|number| now(put(store, number, number)));
        assert!((0..500).all(|number| now(get(store, number)) == Some(number)));

        now(put(store, 7, 0));
        store.remove(key(8));
        now(put(store, 500, (1 << 16) - WORD));
        now(put(store, 501, (1 << 16) - WORD + 1));
        let sizes = [7, 8, 9, 500, 501].map(|number| now(get(store, number)));
        assert_eq!(sizes, [Some(0), None, Some(9), Some((1 << 16) - WORD), None]);

        store.clear();
        now(put(store, 3, 1));
        assert_eq!(Vec::from_iter((0..501).filter_map(|number| now(get(store, number)))), [1]);
    }

    #[test]
    fn records_in_use_stay_while_the_others_give_way() {
        for_seeds(10, |rng| {
            let words = zeros(1 << 20);
            let (store, used) = (Store::new(&words), 0..500);
            used.clone().for_each(|number| now(put(store, number, 500)));
            for number in 500..20_000 {
                now(put(store, number, rng.usize(200..800)));
                // Each is read about twice in a round of the ring.
                assert_eq!(now(get(store, number % used.end)), Some(500), "{number}");
            }
            assert!((500..15_000).all(|number| store.find(key(number)).is_none()));
            assert!((19_500..20_000).all(|number| store.find(key(number)).is_some()));
        });
    }

    /// Readers and writers take turns in any order. Some are killed, and some words are overwritten.
    #[test]
    fn no_reader_gets_anything_but_its_own_record() {
        let hits = std::cell::Cell::new(0);
        for_seeds(6, |rng| {
            let words = zeros(4 << 20);
            let (store, mut running) = (Store::new(&words), Vec::new());
            for _ in 0..4000 {
                let (number, size) = (rng.usize(..40), rng.usize(..1 << 18) >> rng.u8(..8));
                let count = |size: Option<_>| hits.set(hits.get() + usize::from(size.is_some()));
                match rng.u8(..40) {
                    0..6 => running.push(put(store, number, size).boxed_local()),
                    6..12 => running.push(get(store, number).map(count).boxed_local()),
                    12 => store.ring[rng.usize(..store.ring.len())].store(rng.u64(..), Relaxed),
                    _ if running.is_empty() => {}
                    choice => {
                        let mut one = running.swap_remove(rng.usize(..running.len()));
                        let cx = &mut Context::from_waker(Waker::noop());
                        if choice > 13 && one.poll_unpin(cx).is_pending() {
                            running.push(one);
                        }
                    }
                }
            }
        });
        assert!(hits.get() > 1000, "{}", hits.get());
    }

    #[test]
    fn threads_share_it() {
        let words = zeros(64 << 10);
        let store = Store::new(&words);
        std::thread::scope(|scope| {
            for seed in 0..4 {
                scope.spawn(move || {
                    let mut rng = fastrand::Rng::with_seed(seed);
                    let mut round = || {
                        now(put(store, rng.usize(..50), rng.usize(..2000)));
                        now(get(store, rng.usize(..50)))
                    };
                    assert!((0..5000).filter_map(|_| round()).count() > 1000);
                });
            }
        });
    }
}
