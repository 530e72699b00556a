//! Targets: URLs whose variables can change no more than the operator meant them to.

use std::rc::Rc;

use percent_encoding::percent_decode;

use super::error::Error;
use super::escape;
use super::origin::{Origin, Scheme, is_name_byte};
use super::template::{Around, Piece, Scope, Slot, Template};
use super::value::Value;
use crate::ascii;
use crate::proto::UNIX;

pub(super) const MAX_URI: usize = 65_534;

#[derive(Debug)]
pub struct Target {
    scheme: Scheme,
    /// All that follows the scheme.
    template: Template,
    /// The origin, if no variable can change it.
    origin: Option<Rc<Origin>>,
    /// If the first piece has all of the origin and the start of the URI, that start, escaped.
    uri_start: Option<Vec<u8>>,
    /// Whether the text of the other pieces needs no escapes.
    is_escaped: bool,
}

/// A target with its variables filled in.
#[derive(Debug)]
pub struct Url {
    pub origin: Rc<Origin>,
    /// The URI is escaped. It is empty when the target has none.
    pub uri: Vec<u8>,
}

impl Target {
    pub fn parse<E: From<Error>>(
        source: &str,
        lookup: impl FnMut(&str) -> Result<Slot, E>,
    ) -> Result<Self, E> {
        let (scheme, rest) = strip_scheme(source)?;
        let template = Template::parse(rest, lookup)?;

        let (head, tail) = match template.pieces() {
            [Piece::Text(text), tail @ ..] => (text.as_bytes(), tail),
            pieces => (&b""[..], pieces),
        };
        let end = authority_end(head);
        let fixed = end.is_some() || tail.is_empty() || is_closed(head, tail);
        let origin = fixed
            .then(|| Origin::parse(scheme, &head[..end.unwrap_or(head.len())]).map(Rc::new))
            .transpose()
            .map_err(|error| Error::InUrl(error.into(), source.into()))?;

        let escaped = |text: &[u8]| {
            let mut uri = Vec::new();
            escape::literal(&mut uri, text);
            uri
        };
        let uri_start = end.map(|end| escaped(&head[end..]));
        let is_escaped = escaped(rest.as_bytes()) == rest.as_bytes();
        Ok(Self { scheme, template, origin, uri_start, is_escaped })
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    pub fn fixed_origin(&self) -> Option<&Rc<Origin>> {
        self.origin.as_ref()
    }

    /// Lists the variables that may be a part of the host or the port.
    pub fn origin_slots(&self) -> impl Iterator<Item = Slot> {
        let has_uri =
            |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(['/', '?']));
        let pieces = self
            .template
            .pieces()
            .iter()
            .take_while(move |piece| self.origin.is_none() && !has_uri(piece));
        pieces.filter_map(|piece| if let Piece::Slot(slot) = piece { Some(*slot) } else { None })
    }

    /// Whether the operator has written the start of a URI.
    pub fn has_uri(&self) -> bool {
        match self.template.pieces() {
            [Piece::Text(text), ..] if text.starts_with(UNIX) => {
                authority_end(text.as_bytes()).is_some()
            }
            pieces => {
                pieces.iter().any(|it| matches!(it, Piece::Text(text) if text.contains(['/', '?'])))
            }
        }
    }

    pub fn render(&self, scope: &Scope) -> Result<Url, Error> {
        let mut uri = Vec::with_capacity(64);
        let mut pieces = self.template.pieces();
        let authority = match &self.uri_start {
            None => take_authority(&mut pieces, scope, &mut uri)?,
            Some(start) => {
                uri.extend_from_slice(start);
                pieces = &pieces[1..];
                Vec::new()
            }
        };

        for (piece, index) in pieces.iter().zip(self.template.pieces().len() - pieces.len()..) {
            match piece {
                Piece::Text(text) if self.is_escaped => uri.extend_from_slice(text.as_bytes()),
                _ => match value_of(piece, scope)? {
                    // Most values are ids and words, which are the same in every place and spelling.
                    Value { bytes, .. } if bytes.iter().all(u8::is_ascii_alphanumeric) => {
                        uri.extend_from_slice(bytes)
                    }
                    value => append(&mut uri, piece, value, self.template.around(index)),
                },
            }
        }

        // No port or suffix confines a socket's path, so only the operator may write `unix:`.
        let written =
            || matches!(self.template.pieces(), [Piece::Text(text), ..] if text.starts_with(UNIX));
        if authority.starts_with(UNIX.as_bytes()) && !written() {
            return Err(Error::MakesSocket);
        }

        let origin = match &self.origin {
            Some(origin) => origin.clone(),
            None => Rc::new(Origin::parse(self.scheme, &authority)?),
        };
        Ok(Url { origin, uri })
    }
}

/// Consumes the pieces that make the host and port. The last one may also begin `uri`.
fn take_authority(
    pieces: &mut &[Piece],
    scope: &Scope,
    uri: &mut Vec<u8>,
) -> Result<Vec<u8>, Error> {
    let mut authority = Vec::new();

    while let [piece, rest @ ..] = *pieces {
        let Value { bytes: value, spelling } = value_of(piece, scope)?;

        if let Piece::Slot(_) = piece {
            let begins_uri = !spelling.is_data() && matches!(value.first(), Some(b'/' | b'?'));
            if begins_uri && is_closed(&authority, rest) {
                break;
            }
            // Text that follows in the host must stay in it, and data never begins a URI.
            let confined =
                spelling.is_data() || continues_host(rest) || next_text(rest) == Some(b':');
            let fits = |&byte: &u8| {
                is_name_byte(byte)
                    || authority.is_empty() && !continues_host(rest) && b":[]".contains(&byte)
            };
            let closed =
                is_closed(&authority, rest) || is_complete(&authority) && !continues_host(rest);
            if !value.is_empty() && (closed || confined && !value.iter().all(fits)) {
                let value = String::from_utf8_lossy(value);
                return Err(Error::ChangesHost(without_query(&value).into()));
            }
        }

        *pieces = rest;
        authority.extend_from_slice(value);
        if let Some(end) = authority_end(&authority) {
            let value = Value { bytes: &authority.split_off(end), spelling };
            append(uri, piece, value, Around { before: &[], after: rest });
            break;
        }
    }

    Ok(authority)
}

#[inline(always)]
fn value_of<'a>(piece: &'a Piece, scope: &Scope<'a>) -> Result<Value<'a>, Error> {
    match piece {
        Piece::Text(text) => Ok(Value { bytes: text.as_bytes(), ..Value::default() }),
        Piece::Slot(slot) => match scope.value(*slot)? {
            // The size is checked first, because escaping a long value is slow.
            value if value.bytes.len() > MAX_URI => Err(Error::LongUri),
            value => Ok(value),
        },
    }
}

fn append(uri: &mut Vec<u8>, piece: &Piece, value: Value, around: Around) {
    match piece {
        Piece::Text(_) => escape::literal(uri, value.bytes),
        Piece::Slot(_) => escape::in_uri(uri, value, around),
    }
}

/// Whether `authority` could be all of the host and port, unlike `shard-` or `users:`.
fn is_complete(authority: &[u8]) -> bool {
    let in_brackets = authority.starts_with(b"[") && !authority.contains(&b']');
    let ends = authority.last().is_some_and(|&last| last.is_ascii_alphanumeric() || last == b']');
    ends && !in_brackets && !authority.starts_with(UNIX.as_bytes())
}

/// Whether nothing in `pieces` may add to the host and port in `head`.
fn is_closed(head: &[u8], pieces: &[Piece]) -> bool {
    let has_port = head.rsplit(|&byte| byte == b']').next().is_some_and(|end| end.contains(&b':'));
    let continues =
        |byte: u8| if has_port { byte.is_ascii_digit() } else { !b"/?".contains(&byte) };
    is_complete(head) && !next_text(pieces).is_some_and(continues)
}

/// Whether the next text in `pieces` is more of a host's name.
fn continues_host(pieces: &[Piece]) -> bool {
    next_text(pieces).is_some_and(|byte| !b"/?:".contains(&byte))
}

fn next_text(pieces: &[Piece]) -> Option<u8> {
    pieces.iter().find_map(|piece| match piece {
        Piece::Text(text) => text.bytes().next(),
        Piece::Slot(_) => None,
    })
}

/// Where the URI begins in what follows a scheme.
fn authority_end(text: &[u8]) -> Option<usize> {
    match text.strip_prefix(UNIX.as_bytes()) {
        Some(path) => path.iter().position(|&byte| byte == b':').map(|at| UNIX.len() + at + 1),
        None => text.iter().position(|byte| matches!(byte, b'/' | b'?')),
    }
}

fn strip_scheme(url: &str) -> Result<(Scheme, &str), Error> {
    let split = url.split_once("://").and_then(|(name, rest)| Some((Scheme::parse(name)?, rest)));
    split.ok_or_else(|| Error::Scheme(url.into()))
}

/// Splits an absolute URL with no variables into its origin and its URI, which may be empty.
pub fn split(url: &str) -> Result<(Origin, &str), Error> {
    let (scheme, rest) = strip_scheme(url)?;
    let (authority, uri) = rest.split_at(authority_end(rest.as_bytes()).unwrap_or(rest.len()));
    Ok((Origin::parse(scheme, authority.as_bytes())?, uri))
}

/// What a log may show of a URL, since a query can hold a secret.
pub fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(path, _)| path)
}

/// Turns an escaped URI into a request target, unless a server could read a dot segment in it.
#[inline(always)]
pub fn path_and_query(mut uri: Vec<u8>) -> Result<Vec<u8>, Error> {
    if !uri.starts_with(b"/") {
        uri.insert(0, b'/');
    }

    if ascii::find(&uri, 0, |it| ascii::equal(it, b'.') | ascii::equal(it, b'%')) < uri.len() {
        let path = uri.split(|&byte| byte == b'?').next().unwrap_or_default();
        if has_dot_segment(&std::borrow::Cow::from(percent_decode(path))) {
            return Err(Error::DotSegment(path.into()));
        }
    }

    if uri.len() > MAX_URI {
        return Err(Error::LongUri);
    }
    Ok(uri)
}

/// IIS also ends a segment at a backslash, and servlet containers at a semicolon.
fn has_dot_segment(path: &[u8]) -> bool {
    path.split(|byte| matches!(byte, b'/' | b'\\'))
        .any(|segment| matches!(segment, b"." | b".." | [b'.', b';', ..] | [b'.', b'.', b';', ..]))
}
