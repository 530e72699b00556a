//! The input of a program. It is put together on the worker, and parsed where the program runs.

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use jaq_json::Val;

use super::reads::Reads;
use super::{garbage, parse};
use crate::memory::{self, Charge, Full};
use crate::slices;

/// The cost of one member of an `Input::Object`, in bytes of text.
const MEMBER_COST: usize = 16;

/// A body that is parsed by the first program that reads it. Clones share the parsed value.
#[derive(Clone)]
pub struct Document(Arc<DocumentState>);

struct DocumentState {
    text: Bytes,
    may_be_json: bool,
    /// Whether the text is JSON, and the memory that is reserved for its value.
    admitted: OnceLock<(bool, Charge)>,
    value: OnceLock<Val>,
}

#[derive(Clone, Default)]
pub enum Input {
    #[default]
    Null,
    /// This is a string even if its bytes are not UTF-8.
    String(Bytes),
    Document(Document),
    Object(Vec<(String, Input)>),
    /// The members of the second object are added to the first.
    Joined(Box<[Input; 2]>),
}

impl Document {
    /// The value is the JSON in `text`. Other text is treated as by `Document::text`.
    pub fn new(text: Bytes) -> Self {
        Self::with(text, true)
    }

    /// The value is a string: `text` itself, or its base64 if it is not UTF-8.
    pub fn text(text: Bytes) -> Self {
        Self::with(text, false)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0.text
    }

    fn with(text: Bytes, may_be_json: bool) -> Self {
        let (admitted, value) = Default::default();
        Self(Arc::new(DocumentState { text, may_be_json, admitted, value }))
    }

    pub async fn is_json(text: &[u8]) -> bool {
        parse::measure(text).await.is_some()
    }

    /// Reserves memory for the value before it is parsed.
    async fn admit(&self) -> Result<(), Full> {
        let DocumentState { text, may_be_json, admitted, .. } = &*self.0;
        if admitted.get().is_none() {
            let size = if *may_be_json { parse::measure(text).await } else { None };
            let charge = memory::hold(size.unwrap_or(text.len() / 3 * 4))?;
            admitted.get_or_init(|| (size.is_some(), charge));
        }
        Ok(())
    }

    fn value(&self) -> Val {
        let DocumentState { text, admitted, value, .. } = &*self.0;
        // The text is copied: the body must be dropped on the worker, but a value need not be.
        let copy = || Bytes::copy_from_slice(text);
        let make = || match admitted.get().expect("it was admitted") {
            (true, _) => parse::value(&copy()),
            _ if std::str::from_utf8(text).is_ok() => Val::utf8_str(copy()),
            _ => Val::utf8_str(STANDARD.encode(text)),
        };
        value.get_or_init(make).clone()
    }
}

impl Drop for DocumentState {
    fn drop(&mut self) {
        if let Some((value, (_, charge))) = self.value.take().zip(self.admitted.take()) {
            garbage::discard(value, charge.size());
        }
    }
}

impl Input {
    /// Returns the text of a string or a document, and whether it is a document.
    pub fn into_text(self) -> Option<(Bytes, bool)> {
        match self {
            Self::String(text) => Some((text, false)),
            Self::Document(document) => Some((document.0.text.clone(), true)),
            _ => None,
        }
    }

    /// Drops the parts that the program never reads.
    pub(super) fn narrow(&mut self, reads: &Reads) {
        match self {
            _ if !reads.anything() => *self = Self::Null,
            Self::Object(members) => members.retain(|(key, _)| reads.key(key)),
            Self::Joined(both) => both.iter_mut().for_each(|it| it.narrow(reads)),
            _ => {}
        }
    }

    pub(super) fn text_size(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::String(text) => text.len(),
            Self::Document(document) => document.0.text.len(),
            Self::Object(members) => {
                members.iter().map(|(key, value)| MEMBER_COST + key.len() + value.text_size()).sum()
            }
            Self::Joined(both) => both.iter().map(Self::text_size).sum(),
        }
    }

    pub(super) async fn admit(&self) -> Result<(), Full> {
        let mut rest = vec![self];
        while let Some(input) = rest.pop() {
            match input {
                Self::Null | Self::String(_) => {}
                Self::Document(document) => document.admit().await?,
                Self::Object(members) => rest.extend(members.iter().map(|(_, value)| value)),
                Self::Joined(both) => rest.extend(both.iter()),
            }
            slices::spend(MEMBER_COST).await;
        }
        Ok(())
    }

    pub(super) fn value(&self) -> Val {
        match self {
            Self::Null => Val::Null,
            Self::String(text) => Val::utf8_str(Bytes::copy_from_slice(text)),
            Self::Document(document) => document.value(),
            Self::Object(members) => {
                let members =
                    members.iter().map(|(key, it)| (Val::utf8_str(key.clone()), it.value()));
                Val::obj(members.collect())
            }
            Self::Joined(both) => (both[0].value() + both[1].value()).expect("two objects"),
        }
    }
}
