//! Proves to this same nginx whose batch an item comes from.
//!
//! Such an item arrives from this machine, and would pass any `allow 127.0.0.1`. So it carries its
//! caller's address, signed with a key that only the processes of this nginx have.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::proto::Header;
use crate::request::prepared::Request;

pub const HEADER: &str = "Fanout-Caller";

static SIGNER: LazyLock<Hmac<Sha256>> = LazyLock::new(|| {
    let mut key = [0; 32];
    getrandom::fill(&mut key).expect("the system has random bytes");
    Hmac::new_from_slice(&key).expect("HMAC takes a key of any size")
});

/// The master must call this, so that all workers have the same key, also across reloads.
pub fn make_key() {
    LazyLock::force(&SIGNER);
}

/// Returns a copy of the request with a header that proves it is from `address`.
pub fn vouch(request: &Request, address: &[u8]) -> Request {
    let value = sign(address);
    request.with_headers(&[HEADER], Header::new(HEADER.as_bytes(), &value).into_iter())
}

/// The address in a value of the header, if this nginx has signed it.
pub fn verify(value: &[u8]) -> Option<&[u8]> {
    let mut parts = value.splitn(2, |&byte| byte == b' ');
    let (signature, address) = (STANDARD_NO_PAD.decode(parts.next()?).ok()?, parts.next()?);
    SIGNER.clone().chain_update(address).verify_slice(&signature).is_ok().then_some(address)
}

fn sign(address: &[u8]) -> Vec<u8> {
    let signature = SIGNER.clone().chain_update(address).finalize().into_bytes();
    [STANDARD_NO_PAD.encode(signature).as_bytes(), b" ", address].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_proves_one_address() {
        let value = sign(b"10.0.0.1");
        assert_eq!(verify(&value), Some(&b"10.0.0.1"[..]));

        let other = [&value[..], b"0"].concat();
        for forged in [&other[..], &value[1..], b" 10.0.0.1", b"10.0.0.1", b""] {
            assert_eq!(verify(forged), None);
        }
    }
}
