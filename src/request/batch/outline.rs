//! Where a batch's items and their members lie, found in one walk.

use std::borrow::Cow;
use std::ops::Range;

use super::error::{Error, ItemError, MAX_DEPTH};
use crate::json::{self, Visitor};

/// The members that mean something. Graph reads their names in any letter case, and its clients have
/// come to rely on that.
const NAMES: [&str; 9] =
    ["id", "method", "url", "headers", "body", "dependsOn", "depends_on", "atomicityGroup", "if"];

/// The depths at which values begin.
const LIST: usize = 2;
const ITEM: usize = 3;
const MEMBER: usize = 4;

/// One element of `requests`.
#[derive(Default)]
pub struct Members<'a> {
    pub is_object: bool,
    /// The name of the first member that nests too deeply.
    pub too_deep: Option<String>,
    /// The value of each of `NAMES`. A null counts as absent, since serializers write one for each
    /// field that is not set.
    values: [Option<&'a [u8]>; NAMES.len()],
    is_repeated: [bool; NAMES.len()],
}

impl<'a> Members<'a> {
    #[inline(always)]
    pub fn get(&self, name: &'static str) -> Result<Option<&'a [u8]>, ItemError> {
        let index = NAMES.iter().position(|&own| own == name).expect("the name is listed");
        if self.is_repeated[index] { Err(ItemError::Twice(name)) } else { Ok(self.values[index]) }
    }
}

pub async fn read(text: &[u8], limit: usize) -> Result<Vec<Members<'_>>, Error> {
    let mut outline = Outline { text, limit, ..Outline::default() };
    let value = json::walk(text, &mut outline).await;

    match (value, outline.count) {
        (Err(error), count @ 1..) if outline.in_list && outline.depth >= ITEM => {
            Err(Error::ItemSyntax(count - 1, error))
        }
        (Err(error), _) => Err(Error::Syntax(error)),
        _ if outline.lists != 1 => Err(Error::NoObject),
        (_, count) if count > limit => Err(Error::TooMany { count, limit }),
        _ => Ok(outline.items),
    }
}

#[derive(Default)]
struct Outline<'a> {
    text: &'a [u8],
    limit: usize,
    /// The number of values that are open.
    depth: usize,
    /// The latest key of an item or of the document.
    key: Range<usize>,
    /// Where the latest member's value begins.
    start: usize,
    /// The number of arrays called `requests`, and whether one is open.
    lists: usize,
    in_list: bool,
    /// The number of their elements. No more than `limit` are kept in `items`.
    count: usize,
    items: Vec<Members<'a>>,
}

impl<'a> Outline<'a> {
    fn name(&self) -> Cow<'a, [u8]> {
        // No name that matters is longer, in any spelling.
        let key = self.text.get(self.key.clone()).filter(|key| (2..256).contains(&key.len()));
        key.and_then(|key| json::name(key).ok()).unwrap_or_default()
    }

    fn item(&mut self) -> Option<&mut Members<'a>> {
        let is_kept = self.in_list && self.count <= self.limit;
        self.items.last_mut().filter(|item| item.is_object && is_kept)
    }
}

impl Visitor for Outline<'_> {
    fn key(&mut self, key: Range<usize>) {
        if self.depth < MEMBER {
            self.key = key;
        }
    }

    fn begin(&mut self, at: usize) {
        self.depth += 1;
        match (self.depth, self.text[at]) {
            (LIST, first) => {
                self.in_list = first == b'[' && matches!(&*self.name(), b"requests" | b"Requests");
                self.lists += usize::from(self.in_list);
            }
            (ITEM, first) if self.in_list => {
                self.count += 1;
                let item = Members { is_object: first == b'{', ..Members::default() };
                self.items.extend((self.count <= self.limit).then_some(item));
            }
            (MEMBER, _) => self.start = at,
            (depth, b'[' | b'{') if depth == MEMBER + MAX_DEPTH => {
                let name = String::from_utf8_lossy(&self.name()).into();
                self.item().map(|item| item.too_deep.get_or_insert(name));
            }
            _ => {}
        }
    }

    fn end(&mut self, at: usize) {
        self.depth -= 1;
        if self.depth + 1 == LIST {
            // If the document is an array, no key comes before its next element.
            self.key = 0..0;
        }
        if self.depth + 1 != MEMBER || self.text[self.start] == b'n' {
            return;
        }

        let (name, value) = (self.name(), &self.text[self.start..at]);
        let index = NAMES.iter().position(|own| name.eq_ignore_ascii_case(own.as_ref()));
        if let Some((index, item)) = index.zip(self.item()) {
            item.is_repeated[index] |= item.values[index].replace(value).is_some();
        }
    }
}
