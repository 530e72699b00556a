//! JSON Pointers (RFC 6901), which `fanout_set` picks values with.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub struct Pointer {
    steps: Vec<String>,
}

/// A value from a JSON body: a string without its quotes, anything else as it was written.
#[derive(Debug, PartialEq, Eq)]
pub struct Picked {
    pub text: String,
    pub is_string: bool,
}

impl Pointer {
    pub fn parse(text: &str) -> Option<Self> {
        let rooted = text.is_empty() || text.starts_with('/');
        let escaped = text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
        let steps = text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        (rooted && escaped).then(|| Self { steps: steps.collect() })
    }

    /// The value that this points at. A `null` is no value.
    pub fn pick(&self, document: &str) -> Option<Picked> {
        let value = self.steps.iter().try_fold(document, |text, step| {
            let value = if text.starts_with('[') {
                let index = step.parse().ok().filter(|index: &usize| index.to_string() == *step)?;
                serde_json::from_str::<Vec<&RawValue>>(text).ok()?.get(index).copied()
            } else {
                serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()?.remove(step)
            };
            value.map(RawValue::get)
        })?;
        Picked::new(value)
    }
}

impl Picked {
    fn new(raw: &str) -> Option<Self> {
        let text = match raw.as_bytes().first()? {
            b'n' => return None,
            b'"' => serde_json::from_str(raw).ok()?,
            _ => raw.to_owned(),
        };
        Some(Self { text, is_string: raw.starts_with('"') })
    }

    /// The elements that have a value, if this is an array.
    pub fn elements(&self) -> Option<impl Iterator<Item = Self>> {
        let array: Vec<&RawValue> =
            (!self.is_string).then(|| serde_json::from_str(&self.text))?.ok()?;
        Some(array.into_iter().filter_map(|raw| Self::new(raw.get())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    fn pick(pointer: &str, document: &str) -> Option<Picked> {
        Pointer::parse(pointer).unwrap().pick(json::parse(document.as_bytes()).unwrap())
    }

    #[test]
    fn picks_values_as_written() {
        let document = r#"{"a/b": {"~": [1.10, "x\n", 9007199254740993]}, "": true, "n": null}"#;
        let text = |pointer| pick(pointer, document).map(|picked| picked.text);

        assert_eq!(text("/a~1b/~0/0").as_deref(), Some("1.10"));
        assert_eq!(text("/a~1b/~0/1").as_deref(), Some("x\n"));
        assert_eq!(text("/a~1b/~0/2").as_deref(), Some("9007199254740993"));
        assert_eq!(text("/").as_deref(), Some("true"));
        assert_eq!(text("").as_deref(), Some(document));
        for missing in ["/n", "/x", "/a~1b/~0/3", "/a~1b/~0/01", "/a~1b/~0/-", "//x"] {
            assert_eq!(text(missing), None, "{missing}");
        }
    }

    #[test]
    fn only_an_array_has_elements() {
        let array = pick("", r#"[1, "a,b", null, {"k": 2}]"#).unwrap();
        assert_eq!(
            Vec::from_iter(array.elements().unwrap().map(|it| it.text)),
            ["1", "a,b", r#"{"k": 2}"#]
        );
        assert!(pick("", r#""[1]""#).unwrap().elements().is_none());
    }

    #[test]
    fn refuses_what_is_no_pointer() {
        for text in ["id", "/a~", "/a~2"] {
            assert!(Pointer::parse(text).is_none(), "{text}");
        }
    }
}
