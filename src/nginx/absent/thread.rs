//! In place of `thread`, for an nginx without thread pools.

use super::conf::Conf;

pub enum ThreadPool {}

impl ThreadPool {
    pub fn named(_: &Conf, name: &str) -> Result<Self, String> {
        Err(format!("thread pool \"{name}\" needs an nginx built with --with-threads"))
    }

    pub async fn run(&self, _: impl FnOnce() + Send + 'static) -> Result<(), &'static str> {
        match *self {}
    }
}
