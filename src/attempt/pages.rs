//! The pages that a task with `next=` has so far. Each page has attempts of its own.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashSet;
use http::StatusCode;

use crate::cache::Fingerprint;
use crate::limit::Limit;
use crate::proto::{Header, Headers};
use crate::request::{Origin, Page, Request};
use crate::response::{Body, BodyCollector, CacheUse, Cause, Failure, Response};
use crate::slices::{self, SLICE};

/// The task's response has these headers of every page, and the others of the last one.
const OF_EVERY_PAGE: &[&str] = &["cache-control", "expires", "set-cookie", "vary"];

/// The most bytes of those headers. Without this limit, many pages could make a huge head.
const MAX_HEADERS: usize = 64 * 1024;

#[derive(Default)]
pub struct Pages {
    pub count: usize,
    /// The page to ask for. It is `None` for the first.
    pub next: Option<Page>,
    /// The attempts that the task has made before it came to that page.
    pub attempts: u32,
    /// The origin of the first page.
    pub home: Option<Rc<Origin>>,
    /// The cursors and the links that have been followed.
    seen: HashSet<Fingerprint>,
    body: Option<BodyCollector>,
    headers: Headers,
    /// How the pages have come, if none has needed a request of its own or any is stale.
    cache: Option<CacheUse>,
}

impl Pages {
    /// Adds a page, whose body is `value` as JSON. The bodies count against `budget`.
    pub async fn add(
        &mut self,
        page: &Response,
        value: Bytes,
        budget: &Rc<Limit>,
    ) -> Result<(), Failure> {
        let body = self.body.get_or_insert_with(|| BodyCollector::new(usize::MAX, Some(budget)));
        body.push(if self.count == 0 { b"[" } else { b"," })?;
        for piece in value.chunks(SLICE / 2) {
            body.push(piece)?;
            slices::spend(piece.len()).await;
        }

        for header in page.head.headers.iter().filter(|it| it.is_any(OF_EVERY_PAGE)) {
            let is_same = |it: Header| it.name() == header.name() && it.value() == header.value();
            if !self.headers.iter().any(is_same) {
                self.headers.push(header);
            }
        }
        if self.headers.size() > MAX_HEADERS {
            return Err(Failure::new(Cause::TooLarge, "the headers of the pages are too large"));
        }
        self.cache = match (self.cache, page.cache) {
            (Some(CacheUse::Stale), _) | (_, Some(CacheUse::Stale)) => Some(CacheUse::Stale),
            (_, own) if self.count == 0 => own,
            (before, own) => before.zip(own).map(|(before, own)| before.max(own)),
        };
        self.count += 1;
        Ok(())
    }

    /// Goes on to the `next` page after that of `request`, unless the task has been there.
    pub async fn turn_to(
        &mut self,
        next: Page,
        request: &Request,
        max_pages: usize,
    ) -> Result<(), Failure> {
        if self.count >= max_pages {
            return Err(Failure::new(
                Cause::TooLarge,
                format!("more pages than max_pages ({max_pages})"),
            ));
        }
        let (id, what) = match &next {
            Page::Cursor(cursor) => {
                (Fingerprint::default().with_text(&cursor.text).await, "cursor")
            }
            Page::Link(origin, uri) => {
                self.seen.insert(Fingerprint::of((request.origin.to_string(), request.head().0)));
                (Fingerprint::of((origin.to_string(), &uri[..])), "link")
            }
        };
        if !self.seen.insert(id) {
            let message = format!("page {} repeats the {what} of an earlier one", self.count);
            return Err(Failure::new(Cause::Protocol, message));
        }
        self.next = Some(next);
        Ok(())
    }

    /// Makes the task's response, which has the array of the pages.
    pub fn finish(self, last: &Response) -> Result<Box<Response>, Failure> {
        let mut body = self.body.expect("a page has been added");
        body.push(b"]")?;

        let mut response = Box::new(last.with_json_body(Body::Full(body.finish())));
        let head = &mut response.head;
        head.headers.retain(|header| !header.is("link") && !header.is_any(OF_EVERY_PAGE));
        head.headers.extend(self.headers.iter());
        (head.status, head.reason) = (StatusCode::OK, b"OK".into());
        let has = |name| self.headers.get(name).is_some();
        (response.sets_cookie, response.has_cache_rules) =
            (has("set-cookie"), has("cache-control") || has("vary"));
        (response.ok, response.cache, response.pages) = (true, self.cache, self.count as u32);
        Ok(response)
    }
}
