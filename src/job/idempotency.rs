//! The `Idempotency-Key` of a stored task: a UUID, one more for each task of its job.

use crate::proto::Header;
use crate::request::Prepared;

const NAME: &str = "Idempotency-Key";

/// That of a job's first task.
pub fn first_key() -> Result<u128, getrandom::Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    // The version, the variant, and a zero at which every carry stops.
    Ok(u128::from_be_bytes(bytes) & !(0xf << 76 | 0b111 << 61) | 4 << 76 | 0b10 << 62)
}

/// None if the request has a key of its own.
pub fn add_key(request: &Prepared, key: u128) -> Option<Prepared> {
    if request.head().1.any(|header| header.is(NAME)) {
        return None;
    }
    let mut text = format!("{key:032x}");
    [8, 13, 18, 23].into_iter().for_each(|place| text.insert(place, '-'));
    Some(request.with_headers(&[], Header::new(NAME.as_bytes(), text.as_bytes()).into_iter()))
}
