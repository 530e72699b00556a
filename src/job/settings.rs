//! The settings that blocks inherit, and their defaults.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Concurrency, Policy, Require, Retries, Stragglers};
use crate::format::{self, Detail};
use crate::program::Program;
use crate::proto::{Protocol, Statuses};
use crate::upstream::Breaker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IgnoreAbort {
    On,
    Off,
    Writes,
}

/// A program as its directive gave it.
#[derive(Clone)]
pub struct Script {
    pub program: Arc<Program>,
    /// The file and line of the directive.
    pub position: String,
}

macro_rules! settings {
    ($($name:ident: $type:ty = $default:expr,)*) => {
        /// What one block, or a block around it, has set.
        #[derive(Default)]
        pub struct Overrides {
            $(pub $name: Option<$type>,)*
        }

        pub struct Settings {
            $(pub $name: $type,)*
        }

        impl Overrides {
            pub fn inherit(&mut self, parent: &Self) {
                $(if self.$name.is_none() {
                    self.$name.clone_from(&parent.$name);
                })*
            }

            pub fn settle(&self) -> Settings {
                Settings { $($name: self.$name.clone().unwrap_or($default),)* }
            }
        }
    };
}

settings! {
    concurrency: Concurrency = Concurrency::Count(128),
    timeout: Duration = Duration::from_secs(60),
    answer_timeout: Duration = Duration::from_secs(60),
    task_timeout: Option<Duration> = None,
    connect_timeout: Duration = Duration::from_secs(5),
    read_timeout: Duration = Duration::from_secs(60),
    http_version: Protocol = Protocol::Http1,
    buffering: bool = true,
    success: Statuses = Statuses(vec![200..=299]),
    success_if: Option<Script> = None,
    agree: Option<Script> = None,
    require: Require = Require::All,
    stragglers: Stragglers = Stragglers::Wait,
    stagger: Duration = Duration::ZERO,
    retries: Retries = Retries::default(),
    // The number of `fanout_retries`, if it has one. It is inherited with the rest of that.
    retry_count: Option<usize> = None,
    breaker: Option<Breaker> = None,
    ignore_client_abort: IgnoreAbort = IgnoreAbort::Writes,
    headers: Vec<(String, String)> = Vec::new(),
    format: format::Name = format::Name::Json,
    // Of `fanout_format jq`, and inherited with the format.
    shape: Option<Script> = None,
    pass_status: Statuses = Statuses::default(),
    pass_headers: Vec<String> = Vec::new(),
    intercept_errors: bool = false,
    // Whether nginx's `expires` is on.
    expires: bool = false,
    report_body: bool = true,
    report_headers: Vec<String> = Vec::new(),
    report_timing: bool = false,
    max_body: usize = 4 << 20,
    max_buffered: usize = 64 << 20,
    max_tasks: usize = 1000,
    max_depth: usize = 1,
    ssl_verify: bool = true,
    ssl_trusted_certificate: String = String::new(),
    ssl_name: String = String::new(),
    ssl_certificate: String = String::new(),
    ssl_certificate_key: String = String::new(),
    // The number of a file that the `http` block has read.
    ssl_password_file: Option<usize> = None,
    ssl_session_reuse: bool = true,
    ssl_protocols: Vec<&'static str> = vec!["TLSv1.2", "TLSv1.3"],
    ssl_ciphers: Option<String> = None,
    ssl_crl: String = String::new(),
    // OpenSSL's own limit. That of `proxy_pass`, 1, refuses many public sites.
    ssl_verify_depth: usize = 100,
    ssl_conf_commands: Vec<[String; 2]> = Vec::new(),
    // With whether it is transparent. Empty for none.
    bind: (String, bool) = Default::default(),
}

impl Settings {
    pub fn policy(&self, client_timeout: Option<Duration>) -> Policy {
        let Self { concurrency, timeout, require, stragglers, stagger, .. } = *self;
        Policy {
            concurrency,
            timeout,
            client_timeout,
            answer_timeout: None,
            require,
            stragglers,
            stagger,
        }
    }

    /// Whether the client gets its answer before any task has been sent.
    pub fn accepts_at_once(&self) -> bool {
        self.require == Require::Count(0) && self.stragglers.detaches()
    }

    /// The longest that a client waits for the tasks, and the directive that says so.
    pub fn client_limit(&self) -> (Duration, &'static str) {
        match self.stragglers.detaches() && self.answer_timeout < self.timeout {
            true => (self.answer_timeout, "fanout_answer_timeout"),
            false => (self.timeout, "fanout_timeout"),
        }
    }

    /// Whether tasks go on when the client leaves. `writes` says if any of them changes something.
    pub fn outlasts_client(&self, writes: impl FnOnce() -> bool) -> bool {
        self.stragglers.detaches()
            || self.ignore_client_abort == IgnoreAbort::On
            || self.ignore_client_abort == IgnoreAbort::Writes && writes()
    }

    pub fn detail(&self) -> Detail {
        Detail { body: self.report_body, headers: self.report_headers.clone() }
    }
}
