//! The body of one request of a batch.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::Method;

use super::bounds::Dialect;
use super::error::ItemError;
use crate::json::{self, Minifier};
use crate::memory::{Buffer, Full};
use crate::proto::{Header, Headers, Media, essence};
use crate::slices;

/// A body is decoded this many bytes at a time. Base64 needs a multiple of four.
const STEP: usize = 32 * 1024;

/// The bytes that `value` stands for under the item's `Content-Type`, which is added if missing.
pub async fn decode(
    value: &Bytes,
    method: &Method,
    headers: &mut Headers,
    dialect: Dialect,
) -> Result<Bytes, ItemError> {
    if matches!(*method, Method::GET | Method::HEAD | Method::DELETE) {
        return match &*minify(value).await? {
            // Clients send these when they fill in every member of every request.
            b"{}" | b"\"\"" => Ok(Bytes::new()),
            _ => Err(ItemError::BodyWith(method.clone())),
        };
    }

    let no_base64 = match dialect {
        Dialect::Graph => ItemError::Type("body", "a base64 string, as its type is not JSON"),
        _ => ItemError::Type("body", "a base64url string, as its type is neither JSON nor text"),
    };
    match (media(headers)?, value.starts_with(b"\""), dialect) {
        (Media::Json, true, Dialect::Graph) => match base64(value).await? {
            // Graph's .NET SDK encodes every `+json` type, its Python SDK every array, and its
            // JavaScript SDK an empty body.
            Some(bytes) if bytes.is_empty() || is_document(&bytes).await => Ok(bytes),
            _ => Ok(minify(value).await?),
        },
        // Graph's JavaScript SDK embeds any body that parses as JSON, whatever its type.
        (Media::Json, ..) | (Media::Text, false, _) | (_, false, Dialect::Graph) => {
            Ok(minify(value).await?)
        }
        (Media::Other, true, _) | (Media::Text, true, Dialect::Graph) => {
            base64(value).await?.ok_or(no_base64)
        }
        (Media::Text, true, _) => Ok(json::unescape(value.clone()).await?),
        (Media::Other, false, _) => Err(no_base64),
    }
}

/// Leaves exactly one `Content-Type`. Graph's Java SDK writes it twice.
fn media(headers: &mut Headers) -> Result<Media, ItemError> {
    let is_type = |header: &Header| header.is("content-type");
    let first = headers.get("content-type");
    let first = first.unwrap_or_else(|| Header::trusted("Content-Type", "application/json"));
    let is_same =
        |other: Header| essence(other.value()).eq_ignore_ascii_case(essence(first.value()));
    if !headers.iter().filter(is_type).all(is_same) {
        return Err(ItemError::TwoTypes);
    }

    let media = Media::of(first.value());
    if headers.iter().filter(is_type).count() != 1 {
        *headers = headers.iter().filter(|header| !is_type(header)).chain([first]).collect();
    }
    Ok(media)
}

/// Whether it is a JSON object or array.
async fn is_document(bytes: &[u8]) -> bool {
    json::walk(bytes, &mut ()).await.is_ok_and(|value| b"{[".contains(&bytes[value.start]))
}

/// Removes the indentation, so that the layout of the batch never shows at the server.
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
async fn base64(string: &Bytes) -> Result<Option<Bytes>, Full> {
    let text = json::unescape(string.clone()).await?;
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
