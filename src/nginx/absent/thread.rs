//! This replaces `thread.rs` for an nginx without thread pools.

use super::conf::Conf;
use super::error::Error;

pub enum ThreadPool {}

impl ThreadPool {
    pub fn named(_: &Conf, name: &str) -> Result<Self, Error> {
        Err(Error::NoThreads(name.into()))
    }

    pub fn run<F: FnMut() -> T, T>(&self, _: F) -> std::future::Ready<Result<T, Error>> {
        match *self {}
    }
}
