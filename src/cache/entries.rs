//! Responses as records of the shared store. Whatever goes wrong here is only a miss.
//!
//! A record has a few numbers, the reason phrase, the header lines and the body. Under a partial key, a
//! response that has a `Vary` is stored under its variant's key, and the key itself has only that `Vary`.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use http::StatusCode;

use super::freshness::Freshness;
use super::key::{Fingerprint, Key};
use crate::memory::Buffer;
use crate::proto::{Header, Headers, Media};
use crate::request::Request;
use crate::response::{Response, SMALL_BODY};
use crate::zone::{Found, Store};
use crate::{runtime, slices};

/// The status, the flags, the age, the start and the end of the JSON value, and the sizes of the reason
/// phrase and of the header lines.
type Numbers = [u32; 7];

const IS_JSON: u32 = 1;
const IS_TEXT: u32 = 2;
const IS_CHECKED: u32 = 4;
const HAS_CACHE_RULES: u32 = 8;
const MAY_BE_STALE: u32 = 16;

/// A record of up to this size is read with no pause.
const SMALL_RECORD: usize = 16 * 1024;

/// A record's notes are when it expires and when it was stored. One that has only a `Vary` has these.
const ONLY_VARY: [u64; 2] = [0, 0];

pub struct Cache {
    store: Store<'static>,
    /// One moment, by this worker's clock and by the one that all workers have in common.
    origin: (Instant, Duration),
}

pub struct Entry {
    pub response: Box<Response>,
    /// The key of its variant.
    pub id: Fingerprint,
    /// How long ago it has expired, if it has.
    pub staleness: Option<Duration>,
    pub may_be_stale: bool,
}

impl Cache {
    pub fn new(words: &'static [AtomicU64]) -> Self {
        Self { store: Store::new(words), origin: (runtime::now(), runtime::system_uptime()) }
    }

    /// Whether `get` would most likely return an entry that has not expired.
    pub fn has_fresh(&self, key: Key, request: &Request, now: Instant) -> bool {
        self.find(key, request).is_some_and(|(_, found)| self.millis(now) < found.notes()[0])
    }

    /// Without `all_headers`, a response has its headers only if they have rules for caches.
    pub async fn get(&self, key: Key, request: &Request, all_headers: bool) -> Option<Entry> {
        let (id, found) = self.find(key, request)?;
        let (size, mut record) = (padded(found.size()), Buffer::default());
        record.reserve_among(size, size).ok()?;
        self.store.read(&found, record.with_room(size).ok()?).await.then_some(())?;

        let ([expires, stored], now) = (found.notes(), self.millis(runtime::now()));
        let (response, may_be_stale) =
            decode(record.freeze(), now.saturating_sub(stored), all_headers)?;
        let staleness = now.checked_sub(expires).map(Duration::from_millis);
        Some(Entry { response, id, staleness, may_be_stale })
    }

    /// Works like `get`, but only for an entry that has not expired, and is so small that it needs no pause.
    #[inline]
    pub fn get_small(
        &self,
        key: Key,
        request: &Request,
        all_headers: bool,
        now: Instant,
    ) -> Option<Box<Response>> {
        let (_, found) = self.find(key, request)?;
        let ([expires, stored], now) = (found.notes(), self.millis(now));
        let record = (now < expires).then(|| self.read_small(&found))??;
        Some(decode(record, now.saturating_sub(stored), all_headers)?.0)
    }

    /// Stores a response that has its whole head, but never its cookies.
    pub async fn put(
        &self,
        key: Key,
        request: &Request,
        response: &Response,
        freshness: Freshness,
    ) {
        let (head, id) = (&response.head, key.variant(&response.head.headers, request));
        let lines =
            |keep: fn(&Header) -> bool| Headers::from_iter(head.headers.iter().filter(keep));
        if id != key.id {
            self.store.write(key.id.0, ONLY_VARY, [b"", lines(|it| it.is("vary")).text()]).await;
        }

        let (lines, json) =
            (lines(|it| !it.is_any(&["age", "set-cookie"])), response.json_range.get());
        let json = json.cloned().flatten();
        let flags = [
            (response.media == Media::Json, IS_JSON),
            (response.media == Media::Text, IS_TEXT),
            (json.is_some(), IS_CHECKED),
            (response.has_cache_rules, HAS_CACHE_RULES),
            (freshness.may_be_stale, MAY_BE_STALE),
        ];
        let json = json.unwrap_or_default();
        let numbers: Numbers = [
            head.status.as_u16().into(),
            flags.into_iter().filter_map(|(has, flag)| has.then_some(flag)).sum(),
            freshness.age.as_millis().try_into().unwrap_or(u32::MAX),
            json.start as u32,
            json.end as u32,
            head.reason.len() as u32,
            lines.size() as u32,
        ];
        let mut start = [bytemuck::bytes_of(&numbers), &head.reason, lines.text()].concat();
        start.resize(padded(start.len()), 0);

        // If the response is too large to be stored, the one before it must not stay in its place.
        if start.len() + response.body.len() > self.store.max_size() {
            return self.remove(id);
        }
        let (now, left) = (
            self.millis(runtime::now()),
            freshness.left.as_millis().try_into().unwrap_or(u64::MAX),
        );
        self.store.write(id.0, [now.saturating_add(left), now], [&start, &response.body]).await;
    }

    pub fn remove(&self, id: Fingerprint) {
        self.store.remove(id.0);
    }

    /// Removes an entry, unless it was stored after this `time` or has not reached `min_age`.
    pub fn remove_older(&self, id: Fingerprint, time: Instant, min_age: Duration) {
        let latest = self
            .millis(runtime::now())
            .saturating_sub(min_age.as_millis() as u64)
            .min(self.millis(time));
        if self.store.find(id.0).is_some_and(|found| found.notes()[1] <= latest) {
            self.remove(id);
        }
    }

    pub fn clear(&self) {
        self.store.clear();
    }

    #[inline(always)]
    fn find(&self, key: Key, request: &Request) -> Option<(Fingerprint, Found<'static>)> {
        let found = self.store.find(key.id.0)?;
        if found.notes() == ONLY_VARY {
            self.find_variant(key, request, &found)
        } else {
            Some((key.id, found))
        }
    }

    #[inline(never)]
    fn find_variant(
        &self,
        key: Key,
        request: &Request,
        vary: &Found,
    ) -> Option<(Fingerprint, Found<'static>)> {
        let id = key.variant(&Headers::from_text(&self.read_small(vary)?), request);
        Some((id, self.store.find(id.0).filter(|found| found.notes() != ONLY_VARY)?))
    }

    #[inline]
    fn read_small(&self, found: &Found) -> Option<Bytes> {
        let size = Some(padded(found.size())).filter(|&size| size <= SMALL_RECORD)?;
        if size as u64 <= SMALL_BODY {
            let mut record = Vec::with_capacity(size);
            return self.store.read_small(found, &mut record).then(|| record.into());
        }
        let mut record = Buffer::default();
        record.reserve_among(size, size).ok()?;
        slices::add(size);
        self.store.read_small(found, record.with_room(size).ok()?).then(|| record.freeze())
    }

    /// Returns the milliseconds of the clock that all workers have in common.
    #[inline]
    fn millis(&self, now: Instant) -> u64 {
        let time = self.origin.1 + (now - self.origin.0);
        time.as_secs() * 1000 + u64::from(time.subsec_millis())
    }
}

/// Returns the response in a record that has been `stored_for` so many milliseconds, and whether it may
/// be used when it is stale.
#[inline]
fn decode(mut record: Bytes, stored_for: u64, all_headers: bool) -> Option<(Box<Response>, bool)> {
    let numbers: Numbers = bytemuck::pod_read_unaligned(&record[..size_of::<Numbers>()]);
    let [status, flags, age, json_start, json_end, reason, lines] = numbers;
    let (has, mut response) = (|flag| flags & flag != 0, Box::<Response>::default());
    response.head.status = StatusCode::from_u16(status as u16).ok()?;
    response.has_cache_rules = has(HAS_CACHE_RULES);
    response.media = match flags & (IS_JSON | IS_TEXT) {
        IS_JSON => Media::Json,
        IS_TEXT => Media::Text,
        _ => Media::Other,
    };
    if has(IS_CHECKED) {
        response.json_range = Some(json_start as usize..json_end as usize).into();
    }

    let head = &record[size_of::<Numbers>()..][..reason as usize + lines as usize];
    if all_headers || response.has_cache_rules {
        let (reason, lines) = head.split_at(reason as usize);
        let age = (u64::from(age) + stored_for) / 1000;
        response.head.reason = reason.to_vec().into();
        response.head.headers = Headers::from_text(lines);
        response.head.headers.push(Header::trusted("Age", itoa::Buffer::new().format(age)));
    }
    record.advance(padded(size_of::<Numbers>() + head.len()));
    response.body = record.into();
    Some((response, has(MAY_BE_STALE)))
}

fn padded(size: usize) -> usize {
    size.next_multiple_of(size_of::<u64>())
}
