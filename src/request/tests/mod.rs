//! Whatever clients and servers send, text stays text.

mod list;
mod prepared;
mod target;
mod template;

use fastrand::Rng;

use super::Scope;
use crate::fixtures::{damage, lookup, splice};

/// The values of `$a`, `$b` and `$item`.
#[derive(Debug)]
pub struct Values(pub [Vec<u8>; 3]);

impl Values {
    pub fn of(values: [&str; 3]) -> Self {
        Self(values.map(Vec::from))
    }

    /// Made of what means something in a URL or a request's head.
    pub fn random(rng: &mut Rng) -> Self {
        let pieces = [
            "/",
            "/",
            "?",
            "#",
            "@",
            ":",
            ":81",
            ".",
            "..",
            "-",
            "other",
            "7",
            "[",
            "]",
            "::1",
            "\\",
            "%",
            "%2e",
            "%2F",
            "%0d%0a",
            "+",
            ",",
            " ",
            "\r\n",
            "\n",
            "\0",
            "é",
            "unix:",
            "\"",
            "{",
            " HTTP/1.1\r\n",
            "\r\nX-Added: 1",
            "\r\n\r\nGET /added HTTP/1.1\r\n\r\n",
        ];
        Self([(); 3].map(|()| {
            let text = splice(rng, &pieces, 3);
            if rng.u8(..5) == 0 { damage(rng, text) } else { text.into() }
        }))
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { variables: &self.0[..2], sets: &[], item: &self.0[2] }
    }
}
