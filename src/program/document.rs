//! The input of a program. A body is checked and indexed once, before the first program that reads it.

use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::OnceCell;

use super::function::encode_base64;
use super::meter::{self, Stopped};
use super::reads::Reads;
use super::value::{Object, Source, Value, utf8};
use crate::json::Index;
use crate::memory::Full;
use crate::slices;

/// The cost of one member of an `Input::Object`, in bytes of text.
const MEMBER_COST: usize = 16;

/// A body. Clones share its index.
#[derive(Clone)]
pub struct Document(Rc<DocumentState>);

struct DocumentState {
    text: Bytes,
    /// This holds `None` if the text is not JSON.
    index: OnceCell<Option<Rc<Index>>>,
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
        Self(Rc::new(DocumentState { text, index: OnceCell::new() }))
    }

    /// The value is a string: `text` itself, or its base64 if it is not UTF-8.
    pub fn text(text: Bytes) -> Self {
        Self(Rc::new(DocumentState { text, index: OnceCell::new_with(Some(None)) }))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0.text
    }

    /// Returns `None` if the text is not JSON. Only the first call does the work.
    pub async fn index(&self) -> Result<Option<&Index>, Full> {
        let make = async || Ok::<_, Full>(Index::new(&self.0.text).await?.map(Rc::new));
        Ok(self.0.index.get_or_try_init(make).await?.as_deref())
    }

    fn value(&self) -> Result<Value, Stopped> {
        match self.0.index.get().expect("it has been indexed") {
            Some(index) => Ok(Value::at(&Rc::new(Source::new(index.clone())), Index::ROOT)),
            None if utf8::is_valid(&self.0.text) => Value::copy_string(&self.0.text),
            None => encode_base64(&self.0.text).map(Value::from),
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

    /// Indexes all the documents in it.
    pub(super) async fn index(&self) -> Result<(), Full> {
        let mut rest = smallvec::SmallVec::<[_; 16]>::from_slice(&[self]);
        while let Some(input) = rest.pop() {
            match input {
                Self::Null | Self::String(_) => {}
                Self::Document(document) => _ = document.index().await?,
                Self::Object(members) => rest.extend(members.iter().map(|(_, value)| value)),
                Self::Joined(both) => rest.extend(both.iter()),
            }
            slices::spend(MEMBER_COST).await;
        }
        Ok(())
    }

    pub(super) fn value(&self) -> Result<Value, Stopped> {
        meter::tick(2)?;
        match self {
            Self::Null => Ok(Value::Null),
            Self::String(text) => utf8::repair(text).map(Value::from),
            Self::Document(document) => document.value(),
            Self::Object(members) => {
                let mut object = Object::with_capacity(members.len())?;
                for (key, member) in members {
                    *object.entry(&key.as_str().into())? = member.value()?;
                }
                Ok(object.into())
            }
            Self::Joined(both) => {
                let mut object = both[0].value()?;
                for (key, value) in both[1].value()?.entries() {
                    *object.object_mut()?.entry(&key)? = value;
                }
                Ok(object)
            }
        }
    }
}
