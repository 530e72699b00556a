//! The parameters that save requests, as they were written: those of the cache, of chunks and of pages.

use std::time::Duration;

use super::error::Error;
use super::values::{self, once, parameter, positive, timeout};
use crate::location::Script;
use crate::nginx::conf::Conf;

#[derive(Default)]
pub struct DeclaredFetching {
    /// `Some(None)` stands for `cache=on`.
    pub cache: Option<Option<Duration>>,
    pub cache_for: Option<Script>,
    pub cache_key: Option<String>,
    pub stale: Option<Duration>,
    pub coalesce: bool,
    pub chunk: Option<usize>,
    pub split: Option<Script>,
    /// `Some(None)` stands for `next=link`.
    pub next: Option<Option<Script>>,
    pub max_pages: Option<usize>,
}

impl DeclaredFetching {
    pub fn read(&mut self, text: &str, conf: &Conf) -> Result<(), Error> {
        match parameter(text) {
            ("cache", Some("on")) => once(&mut self.cache, None, text),
            ("cache", Some(time)) => {
                let time =
                    timeout(time).map_err(|_| values::invalid(time, "on, or a time above 0"))?;
                once(&mut self.cache, Some(time), text)
            }
            ("cache_for", Some(program)) => {
                once(&mut self.cache_for, values::script(program, conf)?, "cache_for=")
            }
            ("cache_key", Some(value)) if !value.is_empty() => {
                once(&mut self.cache_key, value.into(), text)
            }
            ("stale", Some(time)) => once(&mut self.stale, timeout(time)?, text),
            ("coalesce", None) => {
                self.coalesce = true;
                Ok(())
            }
            ("chunk", Some(size)) => once(&mut self.chunk, positive(size)?, text),
            ("split", Some(program)) => {
                once(&mut self.split, values::script(program, conf)?, "split=")
            }
            ("next", Some("link")) => once(&mut self.next, None, "next="),
            ("next", Some(program)) => {
                once(&mut self.next, Some(values::script(program, conf)?), "next=")
            }
            ("max_pages", Some(count)) => once(&mut self.max_pages, positive(count)?, text),
            _ => Err(Error::Parameter(text.into())),
        }
    }

    pub fn caches(&self) -> bool {
        self.cache.is_some() || self.cache_for.is_some()
    }

    pub fn shares(&self) -> bool {
        self.caches() || self.coalesce
    }

    pub fn follows_links(&self) -> bool {
        matches!(self.next, Some(None))
    }

    /// Names a parameter for which the tasks make no request of their own, if there is one.
    pub fn indirect(&self) -> Option<&'static str> {
        let all = [
            (self.cache.is_some(), "cache="),
            (self.cache_for.is_some(), "cache_for="),
            (self.coalesce, "coalesce"),
            (self.split.is_some(), "split="),
            (self.next.is_some(), "next="),
        ];
        all.into_iter().find_map(|(is_given, name)| is_given.then_some(name))
    }
}
