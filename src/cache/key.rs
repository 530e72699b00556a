//! The key under which a response is stored and shared. It is half of a SHA-256, so no client can make
//! a request whose key is that of another.

use std::hash::{Hash, Hasher};

use sha2::{Digest, Sha256};

use crate::proto::{Address, Bind, Header, Headers, cache_control};
use crate::request::headers::FANOUT_DEPTH;
use crate::request::{Host, Request};
use crate::slices::{self, SLICE};
use crate::zone::RecordKey;

/// These headers differ in each request, and say nothing about its response.
const TRACING: &[&str] = &["traceparent", "tracestate"];

/// These stay in a key that has a `cache_key=`. `Host` is a part of the URL. Without the depth, a
/// request that comes back to this nginx could wait for itself.
const ALWAYS: &[&str] = &["host", FANOUT_DEPTH];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(super) RecordKey);

#[derive(Clone, Copy)]
pub struct Key {
    pub id: Fingerprint,
    /// Whether a `cache_key=` stands for the headers, so that different clients may have this key.
    pub is_partial: bool,
}

/// All that can change a response.
pub struct KeyParts<'a> {
    /// What the configuration adds, such as its client certificate and its rules for the cache.
    pub context: Fingerprint,
    pub request: &'a Request,
    /// The server of a `fanout_each`.
    pub server: Option<&'a Address>,
    pub bind: Option<&'a Bind>,
    /// The value of `cache_key=`. If it is empty, all the headers count.
    pub value: &'a [u8],
}

/// Lets the standard `Hash` write to a SHA-256. That keeps the parts of a value apart.
#[derive(Default)]
struct KeyHasher(Sha256);

impl Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a fingerprint is longer")
    }
}

impl From<KeyHasher> for Fingerprint {
    fn from(hasher: KeyHasher) -> Self {
        Self(bytemuck::pod_read_unaligned(&hasher.0.finalize()[..16]))
    }
}

impl Fingerprint {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = KeyHasher::default();
        value.hash(&mut hasher);
        hasher.into()
    }

    pub fn to_bytes(self) -> [u8; 16] {
        bytemuck::cast(self.0)
    }

    /// Adds a text that may be long.
    pub async fn with_text(mut self, text: &[u8]) -> Self {
        self = Self::of((self, text.len()));
        for piece in text.chunks(SLICE / 4) {
            self = Self::of((self, piece));
            slices::spend_if_large(4 * piece.len()).await;
        }
        self
    }
}

impl Key {
    /// Returns `None` if the request's body cannot be read.
    pub async fn new(
        KeyParts { context, request, server, bind, value }: KeyParts<'_>,
    ) -> Option<Self> {
        let (mut hasher, is_partial) = (KeyHasher::default(), !value.is_empty());
        let (origin, head) = (&request.origin, request.head_text());
        // Few bytes are written for the usual request, since each 64 of them take 40 ns or more.
        hasher.write(&context.to_bytes());
        (origin.scheme as u8, origin.written_port.unwrap_or(0)).hash(&mut hasher);
        match (server, bind, &request.tls, request.affinity, value, &origin.host) {
            (None, None, None, None, b"", Host::Name(name)) => (0u8, name).hash(&mut hasher),
            all => (1u8, all).hash(&mut hasher),
        }

        // The head ends in a blank line, which keeps it apart from the body.
        let mut kept = 0;
        for start in memchr::memchr_iter(b'\n', head).map(|end| end + 1) {
            let is_any = |names: &[&str]| names.iter().any(|name| has_name(&head[start..], name));
            let is_header = start + 2 < head.len();
            if is_header && if is_partial { !is_any(ALWAYS) } else { is_any(TRACING) } {
                hasher.write(&head[kept..start]);
                kept = start + memchr::memchr(b'\n', &head[start..])? + 1;
            }
        }
        hasher.write(&head[kept..]);

        let mut offset = 0;
        while offset < request.body.len() {
            let piece = request.body.piece_at(offset, SLICE / 4).ok()?;
            hasher.write(&piece);
            offset += piece.len() as u64;
            slices::spend_if_large(4 * piece.len()).await;
        }
        Some(Self { id: hasher.into(), is_partial })
    }

    /// Returns the key of one part of what this key stands for.
    pub fn with(self, part: impl Hash) -> Self {
        Self { id: Fingerprint::of((self.id, part)), ..self }
    }

    /// Returns the key of the response to `request` that has these `headers`. It adds the request's
    /// headers that their `Vary` names, which a key that is not partial has already.
    pub fn variant(self, headers: &Headers, request: &Request) -> Fingerprint {
        let lines = |name: &[u8]| {
            let own = request.head().1.filter(|it| it.name().eq_ignore_ascii_case(name));
            (name.to_ascii_lowercase(), Vec::from_iter(own.map(Header::value)))
        };
        let names = cache_control::elements(headers, "vary").filter(|_| self.is_partial);
        names.fold(self.id, |id, name| Fingerprint::of((id, lines(name))))
    }
}

#[inline(always)]
fn has_name(line: &[u8], name: &str) -> bool {
    line.get(name.len()) == Some(&b':') && line[..name.len()].eq_ignore_ascii_case(name.as_bytes())
}
