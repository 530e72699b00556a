//! How long a response may be used, by the rules of a shared cache (RFC 9111, section 4.2).

use std::time::{Duration, SystemTime};

use crate::proto::Headers;
use crate::proto::cache_control::{self, directive, seconds};

/// These directives forbid the use of a stale response, unless one of the next two allows it.
const REVALIDATES: [&str; 3] = ["must-revalidate", "proxy-revalidate", "s-maxage"];
const ALLOWS_STALE: [&str; 2] = ["stale-if-error", "stale-while-revalidate"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freshness {
    /// The response's age when it is stored.
    pub age: Duration,
    /// How long it stays fresh from then on.
    pub left: Duration,
    pub may_be_stale: bool,
}

impl Freshness {
    /// Goes by a response's own `headers`, or by the `default` lifetime if they give none. Its request
    /// was sent `delay` ago. Returns `None` if the response may not be stored.
    pub fn of(headers: &Headers, delay: Duration, default: Option<Duration>) -> Option<Self> {
        if cache_control::is_restricted(headers) {
            return None;
        }
        let age = age(headers, delay);
        let left = lifetime(headers).map(|it| it.saturating_sub(age)).or(default)?;
        let has = |name: &&str| directive(headers, name).is_some();
        let may_be_stale = !REVALIDATES.iter().any(has) || ALLOWS_STALE.iter().any(has);
        Some(Self { age, left, may_be_stale })
    }

    /// Goes by a `lifetime` that the configuration has taken from the body.
    pub fn fixed(headers: &Headers, delay: Duration, lifetime: Duration) -> Self {
        Self { age: age(headers, delay), left: lifetime.saturating_sub(delay), may_be_stale: true }
    }
}

/// This is the RFC's `corrected_age_value`, which does not depend on the server's clock.
fn age(headers: &Headers, delay: Duration) -> Duration {
    Duration::from_secs(cache_control::age(headers).into()) + delay
}

fn lifetime(headers: &Headers) -> Option<Duration> {
    if let Some(seconds) = seconds(headers, "s-maxage").or_else(|| seconds(headers, "max-age")) {
        return Some(Duration::from_secs(seconds.into()));
    }
    // An `Expires` that is not a date, such as 0, is in the past.
    let date = |name| httpdate::parse_http_date(&headers.get(name)?.text()).ok();
    let left =
        || date("expires")?.duration_since(date("date").unwrap_or_else(SystemTime::now)).ok();
    headers.get("expires").map(|_| left().unwrap_or_default())
}

#[test]
fn the_first_rule_that_applies_decides() {
    const DATE: (&str, &str) = ("Date", "Sun, 06 Nov 1994 08:49:37 GMT");
    const EXPIRES: (&str, &str) = ("Expires", "Sun, 06 Nov 1994 08:50:07 GMT");
    let control = |value| ("Cache-Control", value);

    // The request has taken one second, and the default lifetime is seven.
    for (lines, expected) in [
        (vec![], Some((7, true))),
        (vec![("Age", "100")], Some((7, true))),
        (vec![control("public, MAX-AGE=\"60\""), DATE, EXPIRES], Some((59, true))),
        (vec![control("max-age=60"), ("Age", "20, 5")], Some((39, true))),
        (vec![control("max-age=60"), ("Age", "-20")], Some((59, true))),
        (vec![control("max-age=60"), ("Age", "99999999999999999999")], Some((0, true))),
        (vec![control("max-age=60"), control("max-age=5")], Some((59, true))),
        (vec![control("max-age=1.5")], Some((0, true))),
        (vec![control("max-age=60, s-maxage=10")], Some((9, false))),
        (vec![control("s-maxage=10, stale-if-error=5")], Some((9, true))),
        (vec![control("max-age=60, must-revalidate")], Some((59, false))),
        (vec![DATE, EXPIRES], Some((29, true))),
        (vec![EXPIRES], Some((0, true))),
        (vec![("Expires", "0")], Some((0, true))),
        (vec![control("max-age=60"), control("no-cache=\"Link\"")], None),
        (vec![control("private, max-age=60")], None),
        (vec![control("No-Store")], None),
    ] {
        let [delay, default] = [1, 7].map(Duration::from_secs);
        let found = Freshness::of(&crate::fixtures::headers(lines.clone()), delay, Some(default));
        assert_eq!(found.map(|it| (it.left.as_secs(), it.may_be_stale)), expected, "{lines:?}");
    }
    assert_eq!(Freshness::of(&Headers::default(), Duration::ZERO, None), None);
}
