//! JSON Pointers (RFC 6901), which `fanout_set` picks values with.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;
use indexmap::IndexSet;

use super::text::{name, unescape};
use super::walk::{Visitor, walk};
use crate::memory::Full;

#[derive(Clone, Debug)]
pub struct Pointer {
    steps: Vec<String>,
}

/// A value from a JSON body: a string without its quotes, anything else as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picked {
    pub text: Bytes,
    pub is_string: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Element {
    pub index: Option<usize>,
    pub value: Picked,
}

/// The pointers into one body as a tree, so that one walk finds them all.
#[derive(Debug, Default)]
pub struct Picks {
    /// For each node, this maps a step to a child. The root is 0, and parents precede children.
    children: Vec<HashMap<Vec<u8>, usize>>,
    /// Each pointer's number and node.
    wanted: Vec<(usize, usize)>,
}

impl Pointer {
    pub fn parse(text: &str) -> Option<Self> {
        let rooted = text.is_empty() || text.starts_with('/');
        let escaped = text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
        let steps = text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        (rooted && escaped).then(|| Self { steps: steps.collect() })
    }

    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(String::as_str)
    }
}

impl Picks {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn add(&mut self, number: usize, pointer: &Pointer) {
        if self.children.is_empty() {
            self.children.push(HashMap::default());
        }
        let mut node = 0;
        for step in &pointer.steps {
            let new = self.children.len();
            node = *self.children[node].entry(step.clone().into()).or_insert(new);
            if node == new {
                self.children.push(HashMap::default());
            }
        }
        self.wanted.push((number, node));
    }

    /// Returns the values that the pointers find, with their numbers. A `null` is left out.
    pub async fn find(&self, body: &Bytes) -> Result<Vec<(usize, Picked)>, Full> {
        let found = vec![0..0; self.children.len()];
        let mut search =
            PointerSearch { picks: self, body, found, path: Vec::new(), key: 0..0, skipped: 0 };
        if walk(body, &mut search).await.is_err() {
            return Ok(Vec::new());
        }

        // If a key is repeated, the later member counts, even if only the earlier one has the value.
        for (node, children) in self.children.iter().enumerate() {
            for &child in children.values() {
                if !search.found[node].contains(&search.found[child].start) {
                    search.found[child] = 0..0;
                }
            }
        }

        let mut values = Vec::new();
        for &(number, node) in &self.wanted {
            let value = Picked::new(body.slice(search.found[node].clone())).await?;
            values.extend(value.map(|value| (number, value)));
        }
        Ok(values)
    }
}

struct PointerSearch<'a> {
    picks: &'a Picks,
    body: &'a [u8],
    /// Where the value of each node lies in the body.
    found: Vec<Range<usize>>,
    /// The nodes whose values are open, each with the number of values that have begun in it.
    path: Vec<(usize, usize)>,
    key: Range<usize>,
    /// The number of open values that no pointer leads to.
    skipped: usize,
}

impl PointerSearch<'_> {
    /// Returns the node of the value that begins now.
    fn next(&mut self) -> Option<usize> {
        let Some((node, count)) = self.path.last_mut() else { return Some(0) };
        let children = Some(&self.picks.children[*node]).filter(|it| !it.is_empty())?;
        *count += 1;
        match self.body[self.found[*node].start] {
            b'[' => children.get(itoa::Buffer::new().format(*count - 1).as_bytes()).copied(),
            _ => children.get(&*name(&self.body[self.key.clone()]).ok()?).copied(),
        }
    }
}

impl Visitor for PointerSearch<'_> {
    fn key(&mut self, key: Range<usize>) {
        self.key = key;
    }

    fn begin(&mut self, at: usize) {
        match (self.skipped == 0).then(|| self.next()).flatten() {
            Some(node) => {
                self.found[node].start = at;
                self.path.push((node, 0));
            }
            None => self.skipped += 1,
        }
    }

    fn end(&mut self, at: usize) {
        if self.skipped > 0 {
            self.skipped -= 1;
        } else if let Some((node, _)) = self.path.pop() {
            self.found[node].end = at;
        }
    }
}

impl Picked {
    async fn new(raw: Bytes) -> Result<Option<Self>, Full> {
        Ok(match raw.first() {
            None | Some(b'n') => None,
            Some(b'"') => Some(Self { text: unescape(raw).await?, is_string: true }),
            Some(_) => Some(Self { text: raw, is_string: false }),
        })
    }

    pub fn is_array(&self) -> bool {
        !self.is_string && self.text.starts_with(b"[")
    }

    /// Returns the elements of an array that are not `null`, or `None` if there are over `most`.
    /// If any is an object, each has its index. Otherwise repeated elements come only once.
    pub async fn elements(&self, most: usize) -> Result<Option<Vec<Element>>, Full> {
        let mut found = Elements { array: &self.text, most, ..Elements::default() };
        let is_json = walk(&self.text, &mut found).await.is_ok();
        let raw = match found.has_object {
            true => Vec::from_iter(found.all.into_iter().map(|(index, raw)| (Some(index), raw))),
            false => Vec::from_iter(found.distinct.into_iter().map(|raw| (None, raw))),
        };
        if !is_json || raw.len() > most {
            return Ok(None);
        }

        let mut elements = Vec::new();
        for (index, raw) in raw {
            let value = Self::new(self.text.slice_ref(raw)).await?;
            elements.extend(value.map(|value| Element { index, value }));
        }
        Ok(Some(elements))
    }
}

#[derive(Default)]
struct Elements<'a> {
    array: &'a [u8],
    most: usize,
    depth: usize,
    start: usize,
    count: usize,
    has_object: bool,
    all: Vec<(usize, &'a [u8])>,
    distinct: IndexSet<&'a [u8], foldhash::fast::RandomState>,
}

impl Visitor for Elements<'_> {
    fn begin(&mut self, at: usize) {
        self.depth += 1;
        if self.depth == 2 {
            self.start = at;
            self.has_object |= self.array[at] == b'{';
        }
    }

    fn end(&mut self, at: usize) {
        self.depth -= 1;
        if self.depth != 1 {
            return;
        }

        let raw = &self.array[self.start..at];
        if self.all.len() <= self.most && raw != b"null" {
            self.all.push((self.count, raw));
        }
        if self.distinct.len() <= self.most && !self.has_object {
            self.distinct.insert(raw);
        }
        self.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{count_polls, document, for_seeds, picked, splice};
    use crate::slices::SLICE;

    #[test]
    fn picks_values_as_written() {
        let document = r#"{"a/b": {"~": [1.10, "x\n", 9007199254740993]}, "": true, "n": null,
                           "twice": {"a": 1, "b": 2}, "tw\u0069ce": {"b": 3}}"#;
        let text = |pointer| picked(pointer, document).map(|picked| picked.text);

        assert_eq!(text("/a~1b/~0/0").unwrap(), "1.10");
        assert_eq!(text("/a~1b/~0/1").unwrap(), "x\n");
        assert_eq!(text("/a~1b/~0/2").unwrap(), "9007199254740993");
        assert_eq!(text("/").unwrap(), "true");
        assert_eq!(text("/twice/b").unwrap(), "3");
        assert_eq!(text("").unwrap(), document);
        for missing in ["/n", "/x", "/a~1b/~0/3", "/a~1b/~0/01", "/a~1b/~0/-", "//x", "/twice/a"] {
            assert_eq!(text(missing), None, "{missing}");
        }
    }

    fn find(pointers: &[String], body: String) -> (Vec<(usize, Picked)>, usize) {
        let mut picks = Picks::default();
        for (number, pointer) in pointers.iter().enumerate() {
            picks.add(number, &Pointer::parse(pointer).unwrap());
        }
        let (found, polls) = count_polls(picks.find(&body.into()));
        (found.unwrap(), polls)
    }

    #[test]
    fn agrees_with_serde_for_any_set_of_pointers() {
        for_seeds(3000, |rng| {
            let value = document(rng, 4);
            let pointers = [(); 8].map(|()| splice(rng, &["/a", "/b", "/0", "/1", "/\",\\"], 3));
            let decode = |(number, it): (usize, Picked)| match it.is_string {
                true => (number, Value::from(std::str::from_utf8(&it.text).unwrap())),
                false => (number, serde_json::from_slice(&it.text).unwrap()),
            };

            let expected = pointers.iter().map(|it| value.pointer(it).cloned().unwrap_or_default());
            let expected = expected.enumerate().filter(|(_, value)| !value.is_null());
            let found = find(&pointers, format!("{value:#}")).0.into_iter().map(decode);
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        });
    }

    #[test]
    fn a_body_is_read_once_and_in_slices() {
        let body = format!("[{}1]", "1,".repeat(SLICE));
        let polls =
            |count| find(&Vec::from_iter((0..count).map(|at| format!("/{at}"))), body.clone()).1;
        assert!(polls(1) > 8 && polls(20) <= polls(1) + 1);
    }

    #[test]
    fn an_array_has_elements_up_to_a_limit() {
        let array = picked("", r#"[1, "a,b", null, [2, {}], 1]"#).unwrap();
        let elements = |most| count_polls(array.elements(most)).0.unwrap();
        let found = elements(4).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.value.text)), ["1", "a,b", "[2, {}]"]);
        assert_eq!(elements(3), None);
        assert!(array.is_array() && !picked("", r#""[1]""#).unwrap().is_array());
    }

    #[test]
    fn beside_an_object_every_element_has_its_index() {
        let array = picked("", r#"[1, 1, null, {}, {}]"#).unwrap();
        let elements = |most| count_polls(array.elements(most)).0.unwrap();
        let indices = elements(4).unwrap().into_iter().flat_map(|it| it.index);
        assert_eq!(Vec::from_iter(indices), [0, 1, 3, 4]);
        assert_eq!(elements(3), None);
    }

    #[test]
    fn refuses_what_is_no_pointer() {
        for text in ["id", "/a~", "/a~2"] {
            assert!(Pointer::parse(text).is_none(), "{text}");
        }
    }
}
