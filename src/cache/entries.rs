//! Responses as records of the shared store. Whatever goes wrong here is only a miss.
//!
//! A record has a few numbers, the reason phrase, the header lines and the body. Under a partial key, a
//! response that has a `Vary` is stored under its variant's key, and the key itself has only that `Vary`.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::StatusCode;

use super::freshness::Freshness;
use super::key::{Fingerprint, Key};
use crate::memory::Buffer;
use crate::proto::{Header, Headers, Media};
use crate::request::Request;
use crate::response::{Response, SMALL_BODY};
use crate::runtime;
use crate::zone::{Found, Store};

/// The status, the flags, the age, the start and the end of the JSON value, and the sizes of the reason
/// phrase and of the header lines.
type Numbers = [u32; 7];

const IS_JSON: u32 = 1;
const IS_TEXT: u32 = 2;
const IS_CHECKED: u32 = 4;
const HAS_CACHE_RULES: u32 = 8;
const MAY_BE_STALE: u32 = 16;

/// A record's notes are when it expires and when it was stored. One that has only a `Vary` has these.
const ONLY_VARY: [u64; 2] = [0, 0];

#[derive(Clone, Copy)]
pub struct Cache(Store<'static>);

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
        Self(Store::new(words))
    }

    /// Whether `get` would most likely return an entry that has not expired.
    pub async fn has_fresh(&self, key: Key, request: &Request) -> bool {
        self.find(key, request).await.is_some_and(|(_, found)| now() < found.notes()[0])
    }

    /// Without `all_headers`, a response has its headers only if they have rules for caches.
    pub async fn get(&self, key: Key, request: &Request, all_headers: bool) -> Option<Entry> {
        let (id, found) = self.find(key, request).await?;
        let ([expires, stored], now) = (found.notes(), now());
        let mut record = self.read(&found).await?;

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
            let age = (u64::from(age) + now.saturating_sub(stored)) / 1000;
            response.head.reason = reason.to_vec().into();
            response.head.headers = Headers::from_text(lines);
            response.head.headers.push(Header::trusted("Age", itoa::Buffer::new().format(age)));
        }
        record.advance(padded(size_of::<Numbers>() + head.len()));
        response.body = record.into();

        let staleness = now.checked_sub(expires).map(Duration::from_millis);
        Some(Entry { response, id, staleness, may_be_stale: has(MAY_BE_STALE) })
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
            self.0.write(key.id.0, ONLY_VARY, [b"", lines(|it| it.is("vary")).text()]).await;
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
        if start.len() + response.body.len() > self.0.max_size() {
            return self.remove(id);
        }
        let (now, left) = (now(), freshness.left.as_millis().try_into().unwrap_or(u64::MAX));
        self.0.write(id.0, [now.saturating_add(left), now], [&start, &response.body]).await;
    }

    pub fn remove(&self, id: Fingerprint) {
        self.0.remove(id.0);
    }

    /// Removes an entry, unless it was stored after this time of `runtime::system_uptime`.
    pub fn remove_older(&self, id: Fingerprint, time: Duration) {
        if self.0.find(id.0).is_some_and(|found| u128::from(found.notes()[1]) <= time.as_millis()) {
            self.remove(id);
        }
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    async fn find(&self, key: Key, request: &Request) -> Option<(Fingerprint, Found<'static>)> {
        let found = self.0.find(key.id.0)?;
        if found.notes() != ONLY_VARY {
            return Some((key.id, found));
        }
        let vary = Headers::from_text(&Box::pin(self.read(&found)).await?);
        let id = key.variant(&vary, request);
        Some((id, self.0.find(id.0).filter(|found| found.notes() != ONLY_VARY)?))
    }

    async fn read(&self, found: &Found<'_>) -> Option<Bytes> {
        let size = padded(found.size());
        if size as u64 <= SMALL_BODY {
            let mut record = Vec::with_capacity(size);
            return self.0.read(found, &mut record).await.then(|| record.into());
        }
        let mut record = Buffer::default();
        record.reserve_among(size, size).ok()?;
        self.0.read(found, record.with_room(size).ok()?).await.then(|| record.freeze())
    }
}

/// Returns the milliseconds of a clock that all workers have in common.
fn now() -> u64 {
    let time = runtime::system_uptime();
    time.as_secs() * 1000 + u64::from(time.subsec_millis())
}

fn padded(size: usize) -> usize {
    size.next_multiple_of(size_of::<u64>())
}
