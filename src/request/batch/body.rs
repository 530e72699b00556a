//! The body of one request of a batch.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::Method;

use super::error::ItemError;
use crate::json::{self, Minifier};
use crate::memory::{Buffer, Full};
use crate::proto::{Header, Headers, Media};
use crate::slices;

/// A multiple of four, for base64.
const STEP: usize = 32 * 1024;

/// The bytes that `value` stands for under the item's `Content-Type`, which is added if missing.
pub async fn decode(
    value: &Bytes,
    method: &Method,
    headers: &mut Headers,
) -> Result<Bytes, ItemError> {
    if matches!(*method, Method::GET | Method::HEAD | Method::DELETE) {
        return match &*minify(value).await? {
            // What clients send when they fill in every member of every request.
            b"{}" | b"\"\"" => Ok(Bytes::new()),
            _ => Err(ItemError::BodyWith(method.clone())),
        };
    }

    let types = headers.iter().filter(|header| header.is("content-type"));
    let media = match types.map(|header| Media::of(header.value())).collect::<Vec<_>>()[..] {
        [media] => media,
        [_, _, ..] => return Err(ItemError::TwoTypes),
        [] => {
            headers.push(Header::fixed("Content-Type", "application/json"));
            Media::Json
        }
    };

    let no_base64 =
        ItemError::Type("body", "a base64url string, as its type is neither JSON nor text");
    match (media, value.starts_with(b"\"")) {
        // Graph's JavaScript SDK embeds any text that parses as JSON, whatever its type.
        (Media::Json, _) | (Media::Text, false) => Ok(minify(value).await?),
        (Media::Text, true) => json::unescape(value.clone()).await?.ok_or(ItemError::BodyText),
        (Media::Other, true) => match json::unescape(value.clone()).await? {
            Some(text) => base64(&text).await?.ok_or(no_base64),
            None => Err(no_base64),
        },
        (Media::Other, false) => Err(no_base64),
    }
}

/// Without its indentation, so that the layout of the batch never shows at the server.
async fn minify(value: &[u8]) -> Result<Bytes, Full> {
    let (mut body, mut minifier) = (Buffer::default(), Minifier::default());
    for part in value.chunks(STEP) {
        let mut text = Vec::new();
        minifier.write(part, &mut text);
        body.extend(&text)?;
        slices::spend(2 * part.len()).await;
    }
    Ok(body.freeze())
}

/// OData asks for base64url; Graph's SDKs send the standard alphabet.
async fn base64(text: &[u8]) -> Result<Option<Bytes>, Full> {
    let padding = text.iter().rev().take(STEP).take_while(|&&byte| byte == b'=').count();
    let mut body = Buffer::default();

    for part in text[..text.len() - padding].chunks(STEP) {
        let bytes = URL_SAFE_NO_PAD.decode(part).or_else(|_| STANDARD_NO_PAD.decode(part));
        let Ok(bytes) = bytes else { return Ok(None) };
        body.extend(&bytes)?;
        slices::spend(part.len()).await;
    }
    Ok(Some(body.freeze()))
}
