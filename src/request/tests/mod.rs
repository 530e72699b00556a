//! Whatever clients and servers send, text stays text.

mod list;
mod prepared;
mod target;
mod template;
mod value;

use fastrand::Rng;

use super::{Scope, Spelling, Template, Value, Variable};
use crate::fixtures::{SPELLINGS, damage, lookup, pick, splice};

fn template(source: &str) -> Template {
    Template::parse(source, lookup).unwrap()
}

/// The values of `$a`, `$b` and `$item`.
#[derive(Debug)]
pub struct Values(pub [Variable; 3]);

impl Values {
    pub fn of(values: [&str; 3]) -> Self {
        Self(values.map(Variable::from))
    }

    /// Makes values from text that has a meaning in a URL or in a request's head.
    pub fn random(rng: &mut Rng) -> Self {
        let pieces = "/|/|?|#|@|:|:81|.|..|-|other|7|[|]|::1|\\|%|%2e|%2F|%0d%0a|+|,| |\r\n|\n|\0|é|\
                      unix:|\"|{| HTTP/1.1\r\n|\r\nX-Added: 1|\r\n\r\nGET /added HTTP/1.1\r\n\r\n";
        let pieces = Vec::from_iter(pieces.split('|'));
        Self([(); 3].map(|()| {
            let text = splice(rng, &pieces, 3);
            let bytes = if rng.u8(..5) == 0 { damage(rng, text) } else { text.into() };
            Variable::new(&bytes, pick(rng, &SPELLINGS))
        }))
    }

    pub fn scope(&self) -> Scope<'_> {
        let item = Value { bytes: &self.0[2].bytes, spelling: Spelling::Item };
        Scope { variables: &self.0[..2], item, ..Scope::default() }
    }
}
