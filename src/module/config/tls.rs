//! One TLS context for each distinct set of `fanout_ssl_*` settings.

use indexmap::IndexMap;

use super::error::Error;
use crate::location::Settings;
use crate::nginx::conf::Conf;
use crate::nginx::tls::{Passwords, TlsContext, TlsOptions};

#[derive(Default)]
pub struct Contexts {
    contexts: IndexMap<TlsOptions, TlsContext>,
    passwords: Vec<Passwords>,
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
    /// Reads the file now and only once, since it may be a named pipe. Returns its index.
    pub fn read_passwords(&mut self, file: &str, conf: &Conf) -> Result<usize, Error> {
        self.passwords.push(TlsContext::read_passwords(conf, file)?);
        Ok(self.passwords.len() - 1)
    }

    /// Returns the index of the context for `settings` and `identity`. Makes the context if it is new.
    pub(super) fn find(
        &mut self,
        settings: &Settings,
        identity: Option<[&str; 2]>,
        conf: &Conf,
    ) -> Result<usize, Error> {
        let options = TlsOptions {
            verify: settings.ssl_verify,
            verify_depth: settings.ssl_verify_depth,
            trusted: settings.ssl_trusted_certificate.clone(),
            crl: settings.ssl_crl.clone(),
            identity: identity.map(|files| files.map(str::to_owned)),
            loads_identities: identity.is_none() && !settings.ssl_certificate.is_empty(),
            passwords: settings.ssl_password_file.map(|file| self.passwords[file]),
            protocols: settings.ssl_protocols.clone(),
            ciphers: settings.ssl_ciphers.clone(),
            commands: settings.ssl_conf_commands.clone(),
            session_reuse: settings.ssl_session_reuse,
        };

        if let Some(index) = self.contexts.get_index_of(&options) {
            return Ok(index);
        }
        let context = TlsContext::new(conf, &options)?;
        Ok(self.contexts.insert_full(options, context).0)
    }

    pub fn all(&self) -> impl Iterator<Item = &TlsContext> {
        self.contexts.values()
    }
}
