//! The settings that blocks inherit, and their defaults.

use std::rc::Rc;
use std::time::Duration;

use http::StatusCode;

use crate::engine::{Concurrency, Require, Retries, RetryBudget, Rules, Stragglers, Trigger};
use crate::format::{self, Detail};
use crate::program::Program;
use crate::proto::{Protocol, Statuses};
use crate::request::Request;
use crate::upstream::Breaker;
use crate::zone::Rate;

/// The default of `fanout_timeout` for a stored job.
const STORED_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Without this limit, a hung server would keep a stored task in memory for all of `fanout_timeout`.
const STORED_TASK_TIMEOUT: Duration = Duration::from_secs(60);

/// Without `max=`, the backoff of a stored task stops doubling here.
const STORED_MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IgnoreAbort {
    On,
    Off,
    Writes,
}

/// A program as its directive gave it.
#[derive(Clone)]
pub struct Script {
    pub program: Rc<Program>,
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

            fn with_defaults(&self) -> Settings {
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
    program_timeout: Duration = Duration::from_secs(5),
    require: Require = Require::All,
    stragglers: Stragglers = Stragglers::Wait,
    // Whether `fanout_stragglers` is `persist`, which otherwise acts as `detach`.
    persists: bool = false,
    stagger: Duration = Duration::ZERO,
    retries: Retries = Retries::default(),
    // The count of `fanout_retries`, if one is given. It is inherited together with `retries`.
    retry_count: Option<usize> = None,
    breaker: Option<Breaker> = None,
    rate: Option<Rate> = None,
    ignore_client_abort: IgnoreAbort = IgnoreAbort::Writes,
    headers: Vec<(String, String)> = Vec::new(),
    format: format::Name = format::Name::Json,
    // The program of `fanout_format jq`. It is inherited with the format.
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
    // An index into the password files that the `http` block keeps.
    ssl_password_file: Option<usize> = None,
    ssl_session_reuse: bool = true,
    ssl_protocols: Vec<&'static str> = vec!["TLSv1.2", "TLSv1.3"],
    ssl_ciphers: Option<String> = None,
    ssl_crl: String = String::new(),
    // This is OpenSSL's default. The default of `proxy_pass`, 1, refuses many public sites.
    ssl_verify_depth: usize = 100,
    ssl_conf_commands: Vec<[String; 2]> = Vec::new(),
    // The address, or empty for none, and whether it is transparent.
    bind: (String, bool) = Default::default(),
}

impl Overrides {
    /// Returns the settings of one location.
    pub fn settle(&self) -> Settings {
        let mut settings = self.with_defaults();
        let Settings { persists, retries, retry_count, .. } = &mut settings;
        retries.count = retry_count.unwrap_or(if *persists { usize::MAX } else { 0 });
        // Each location has a budget of its own, wherever the directive stands.
        retries.budget = retries.budget.as_ref().map(|budget| RetryBudget::new(budget.percent));

        // A stored task must be delivered, so more is retried, and for longer.
        if *persists {
            let statuses = [408..=408, 425..=425, 429..=429, 500..=599].map(Trigger::Status);
            let triggers = [Trigger::Transient, Trigger::KeyInUse].into_iter().chain(statuses);
            retries.on.get_or_insert_with(|| triggers.collect());
            retries.max_backoff = Some(STORED_MAX_BACKOFF.max(retries.backoff));
            (retries.non_idempotent, retries.shortens_retry_after) = (true, true);

            settings.timeout = self.timeout.unwrap_or(STORED_TIMEOUT);
            if settings.timeout > STORED_TASK_TIMEOUT {
                settings.task_timeout.get_or_insert(STORED_TASK_TIMEOUT);
            }
        }
        settings
    }
}

impl Settings {
    pub fn detaches(&self) -> bool {
        self.stragglers == Stragglers::Detach
    }

    /// Whether a status counts as a success. A 304 does if the request has asked for it.
    #[inline]
    pub fn is_success(&self, status: StatusCode, request: &Request) -> bool {
        self.success.contains(status)
            || status == StatusCode::NOT_MODIFIED && request.is_conditional()
    }

    /// The rules of a task that has no parameters of its own.
    pub fn rules(&self) -> Rules {
        Rules { timeout: self.task_timeout, retries: self.retries.clone(), ..Rules::default() }
    }

    /// Whether the client gets its answer before any task has been sent.
    pub fn accepts_at_once(&self) -> bool {
        self.require == Require::Count(0) && self.detaches()
    }

    /// The longest that a client waits for the tasks, and the directive that says so.
    pub fn client_limit(&self) -> (Duration, &'static str) {
        match self.detaches() && self.answer_timeout < self.timeout {
            true => (self.answer_timeout, "fanout_answer_timeout"),
            false => (self.timeout, "fanout_timeout"),
        }
    }

    /// Whether tasks go on when the client leaves. `writes` says if any of them changes something.
    pub fn outlasts_client(&self, writes: bool) -> bool {
        self.detaches()
            || self.ignore_client_abort == IgnoreAbort::On
            || self.ignore_client_abort == IgnoreAbort::Writes && writes
    }

    pub fn detail(&self) -> Detail {
        Detail { body: self.report_body, headers: self.report_headers.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Head;
    use crate::response::Response;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn stored() -> Retries {
        with(Retries::default())
    }

    fn with(retries: Retries) -> Retries {
        Overrides { retries: Some(retries), persists: Some(true), ..Overrides::default() }
            .settle()
            .retries
    }

    /// The pause of a POST that has got a 500.
    fn pause(retries: &Retries, retried: usize, retry_after: Option<Duration>) -> Duration {
        let head = Head { status: http::StatusCode::INTERNAL_SERVER_ERROR, ..Head::default() };
        let response = Response { head, retry_after, ..Response::default() };
        retries.pause(retried, &Ok(response.into()), DAY, || false).unwrap()
    }

    #[test]
    fn the_pause_of_a_stored_task_doubles_from_50_ms_to_30_s() {
        for retried in 0..10 {
            let least = Duration::from_millis(50 << retried);
            let most = (least * 3 / 2).min(Duration::from_secs(30)) + Duration::from_micros(1);
            assert!((least..=most).contains(&pause(&stored(), retried, None)), "{retried}");
        }
        for retried in [10, 31, 32, 100_000] {
            assert_eq!(pause(&stored(), retried, None), Duration::from_secs(30));
        }
    }

    #[test]
    fn a_longer_backoff_is_not_cut_by_the_default_limit() {
        let hour = Duration::from_secs(3600);
        assert_eq!(pause(&with(Retries { backoff: hour, ..<_>::default() }), 5, None), hour);
    }

    #[test]
    fn a_stored_task_obeys_retry_after_as_far_as_max_and_its_deadline_allow() {
        let (second, hour) = (Duration::from_secs(1), Duration::from_secs(3600));
        assert_eq!(pause(&stored(), 0, Some(hour)), hour);
        assert_eq!(pause(&stored(), 0, Some(2 * DAY)), DAY / 2);
        assert_eq!(pause(&Retries { max: Some(second), ..stored() }, 0, Some(hour)), second);
    }
}
