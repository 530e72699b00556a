//! One TLS context for each distinct set of `fanout_ssl_*` settings.

use indexmap::IndexMap;

use super::error::Error;
use crate::job::Settings;
use crate::nginx::conf::Conf;
use crate::nginx::tls::Context;

#[derive(Default)]
pub struct Contexts(IndexMap<Key, Context>);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    verify: bool,
    trusted: Option<String>,
    identity: Option<[String; 2]>,
}

/// The files of the client certificate and its key, which may hold variables.
pub(super) fn identity(settings: &Settings) -> Result<Option<[&str; 2]>, Error> {
    match (&*settings.ssl_certificate, &*settings.ssl_certificate_key) {
        ("", _) => Ok(None),
        (file, "") => Err(Error::NoKey(file.into())),
        (certificate, key) => Ok(Some([certificate, key])),
    }
}

impl Contexts {
    /// The number of the context for `settings`, with `identity` loaded into it.
    pub(super) fn find(
        &mut self,
        settings: &Settings,
        identity: Option<[&str; 2]>,
        conf: &Conf,
    ) -> Result<usize, Error> {
        let verify = settings.ssl_verify;
        let trusted = Some(&*settings.ssl_trusted_certificate).filter(|file| !file.is_empty());
        let owned = identity.map(|files| files.map(str::to_owned));
        let key = Key { verify, trusted: trusted.map(str::to_owned), identity: owned };

        match self.0.get_index_of(&key) {
            Some(index) => Ok(index),
            None => Ok(self.0.insert_full(key, Context::new(conf, verify, trusted, identity)?).0),
        }
    }

    pub fn get(&self, index: usize) -> &Context {
        &self.0[index]
    }
}
