//! In place of `thread`, for an nginx without thread pools.

use super::conf::Conf;
use super::error::Error;

pub enum ThreadPool {}

impl ThreadPool {
    pub fn named(_: &Conf, name: &str) -> Result<Self, Error> {
        Err(Error::NoThreads(name.into()))
    }

    pub async fn run(&self, _: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        match *self {}
    }
}
