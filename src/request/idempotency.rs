//! The `Idempotency-Key` of a task: a new one for a stored task, or one derived from the client's.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::prepared::Request;
use super::template::Scope;
use crate::proto::{Header, Headers};

pub const NAME: &str = "Idempotency-Key";

/// Makes the key of a stored job's first task. Each further task adds one to it.
pub fn first_key() -> Result<u128, getrandom::Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(uuid(bytes))
}

pub fn has_key(request: &Request, key: u128) -> bool {
    request.head().1.any(|it| it.is(NAME) && it.value() == format_uuid(key).as_bytes())
}

/// Returns `None` if the request has a key of its own.
pub fn add_key(request: &Request, key: u128) -> Option<Request> {
    if request.head().1.any(|header| header.is(NAME)) {
        return None;
    }
    let text = format_uuid(key);
    Some(request.with_headers(&[], Header::new(NAME.as_bytes(), text.as_bytes()).into_iter()))
}

/// Replaces the client's key with one for this `directive` and the item of `scope` alone. A client
/// that repeats its request must cause the same keys again, so no later release may change this.
pub(super) fn derive_key(headers: &mut Headers, directive: &str, scope: &Scope) {
    let Some(client) = headers.get(NAME).map(Header::value) else { return };
    let number = scope.item_number.map_or(0, u32::from).to_be_bytes();
    let text = derive(client, &[directive.as_bytes(), b"\0", &number, scope.item.bytes].concat());
    headers.retain(|header| !header.is(NAME));
    headers.extend(Header::new(NAME.as_bytes(), text.as_bytes()));
}

/// Gives the request for a page a key of its own, or the server would repeat the first page.
pub(super) fn for_page(request: Request, page: &[u8]) -> Request {
    let Some(text) = request.head().1.find(|it| it.is(NAME)).map(|it| derive(it.value(), page))
    else {
        return request;
    };
    request.with_headers(&[NAME], Header::new(NAME.as_bytes(), text.as_bytes()).into_iter())
}

fn derive(key: &[u8], purpose: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any size");
    mac.update(purpose);
    let digest = *mac.finalize().into_bytes().first_chunk().expect("a digest has 32 bytes");

    // The IETF's draft puts a key in quotes, and most servers do not.
    let quote = if key.starts_with(b"\"") { "\"" } else { "" };
    format!("{quote}{}{quote}", format_uuid(uuid(digest)))
}

/// Sets the version and the variant of a random UUID. It also clears one bit, so that adding a task's
/// number never carries into them.
fn uuid(bytes: [u8; 16]) -> u128 {
    u128::from_be_bytes(bytes) & !(0xf << 76 | 0b111 << 61) | 4 << 76 | 0b10 << 62
}

fn format_uuid(uuid: u128) -> String {
    let mut text = format!("{uuid:032x}");
    [8, 13, 18, 23].into_iter().for_each(|place| text.insert(place, '-'));
    text
}
