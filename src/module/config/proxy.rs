//! Finds the `proxy_*` and `grpc_*` directives that would be ignored in a fan-out's own location.

use std::cell::Cell;
use std::rc::Rc;

use super::error::Error;
use crate::nginx::conf::Position;

const PREFIXES: [&str; 2] = ["proxy_", "grpc_"];

/// For each of these, the module has a directive of the same name with the prefix `fanout_`.
const SAME_NAMES: &[&str] = &[
    "bind",
    "buffering",
    "connect_timeout",
    "http_version",
    "ignore_client_abort",
    "intercept_errors",
    "pass_header",
    "set_header",
    "ssl_certificate",
    "ssl_certificate_key",
    "ssl_ciphers",
    "ssl_conf_command",
    "ssl_crl",
    "ssl_name",
    "ssl_password_file",
    "ssl_protocols",
    "ssl_session_reuse",
    "ssl_trusted_certificate",
    "ssl_verify",
    "ssl_verify_depth",
];

/// What one block has of these directives, for each prefix.
#[derive(Default)]
pub struct ProxyDirectives([DirectiveFamily; PREFIXES.len()]);

#[derive(Default)]
struct DirectiveFamily {
    first: Option<Rc<ProxySetting>>,
    /// Whether the block has `proxy_pass`, or `grpc_pass`.
    passes: bool,
    /// The first directive of each enclosing block.
    inherited: Vec<Rc<ProxySetting>>,
}

pub struct ProxySetting {
    name: String,
    position: Position,
    /// Whether an inner block has `proxy_pass` or `grpc_pass`, and so makes use of the setting.
    is_used: Cell<bool>,
}

impl ProxyDirectives {
    pub fn add(&mut self, name: &str, position: Position) {
        match split(name) {
            Some((family, "pass")) => self.0[family].passes = true,
            Some((family, _)) if self.0[family].first.is_none() => {
                let setting = ProxySetting { name: name.into(), position, is_used: false.into() };
                self.0[family].first = Some(setting.into());
            }
            _ => {}
        }
    }

    pub(super) fn inherit(&mut self, parent: &Self) {
        for (own, parent) in self.0.iter_mut().zip(&parent.0) {
            own.inherited = parent.inherited.iter().chain(&parent.first).cloned().collect();
            if own.passes {
                own.inherited.iter().for_each(|setting| setting.is_used.set(true));
            }
        }
    }

    /// Returns the block's own first directive for each prefix.
    pub(super) fn own(&self) -> impl Iterator<Item = Rc<ProxySetting>> {
        self.0.iter().filter_map(|family| family.first.clone())
    }
}

impl ProxySetting {
    /// Refuses the setting if no inner block uses it. Call this after all blocks have been merged.
    pub fn check(&self) -> Result<(), Error> {
        let Some((_, name)) = split(&self.name).filter(|_| !self.is_used.get()) else {
            return Ok(());
        };
        Err(Error::Ignored(self.name.clone(), advice(name)).at(&self.position))
    }
}

/// Returns the index of the name's prefix in `PREFIXES`, and the rest of the name.
pub fn split(name: &str) -> Option<(usize, &str)> {
    let mut prefixes = PREFIXES.iter().enumerate();
    prefixes.find_map(|(index, prefix)| Some((index, name.strip_prefix(prefix)?)))
}

fn advice(name: &str) -> String {
    match name {
        _ if SAME_NAMES.contains(&name) => format!("use \"fanout_{name}\""),
        _ if name.starts_with("next_upstream") => "use \"fanout_retries\"".into(),
        _ if name.contains("cache") => "put the cache in a server in front of it".into(),
        "read_timeout" => {
            "use \"fanout_task_timeout\", or \"fanout_read_timeout\" for a stream".into()
        }
        "send_timeout" => "use \"fanout_task_timeout\"".into(),
        "method" => "use \"method=\"".into(),
        "set_body" => "use \"body=\"".into(),
        _ => "remove it".into(),
    }
}
