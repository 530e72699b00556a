//! `fromjson`. It cannot use a body's index, since jq accepts more than JSON here: `nan`, `+1` and `.5`.

use crate::json;
use crate::program::meter;
use crate::program::value::{List, Number, Object, Outcome, Signal, Value, utf8};

/// This is jq's own limit.
const MAX_DEPTH: usize = 10_000;

pub fn from_json(value: Value) -> Outcome {
    let text = value.expect_string()?;
    let mut reader = Reader { rest: json::without_bom(&text) };
    let read = reader.value(0).filter(|_| reader.peek().is_none());
    meter::tick(0)?;
    read.ok_or_else(|| Signal::expected("JSON", &value))
}

/// Each method returns `None` at a fault, and once the run has been stopped.
struct Reader<'a> {
    rest: &'a [u8],
}

impl Reader<'_> {
    /// Skips space, and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        let found = utf8::chars(self.rest).find(|(_, it)| !matches!(it, ' ' | '\t' | '\r' | '\n'));
        self.rest = &self.rest[found.map_or(self.rest.len(), |(at, _)| at)..];
        self.rest.first().copied()
    }

    fn eat(&mut self, sign: u8) -> Option<()> {
        (self.peek()? == sign).then(|| self.rest = &self.rest[1..])
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        meter::tick(2).ok()?;
        match self.peek()? {
            b'[' | b'{' if depth == MAX_DEPTH => None,
            b'[' => {
                let mut elements = List::new();
                self.members(b']', |this| elements.push(this.value(depth + 1)?).ok())?;
                Some(elements.into())
            }
            b'{' => {
                let mut object = Object::default();
                self.members(b'}', |this| {
                    let key = this.string()?.into();
                    this.eat(b':')?;
                    *object.entry(&key).ok()? = this.value(depth + 1)?;
                    Some(())
                })?;
                Some(object.into())
            }
            b'"' => self.string().map(Value::from),
            _ => self.word(),
        }
    }

    fn members(
        &mut self,
        close: u8,
        mut member: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.rest = &self.rest[1..];
        if self.peek()? != close {
            member(self)?;
            while self.eat(b',').is_some() {
                member(self)?;
            }
        }
        self.eat(close)
    }

    fn word(&mut self) -> Option<Value> {
        let end = utf8::chars(self.rest).find(|(_, it)| " \t\r\n\"[]{},:".contains(*it));
        let word;
        (word, self.rest) = self.rest.split_at(end.map_or(self.rest.len(), |(at, _)| at));
        match word {
            b"null" => Some(Value::Null),
            b"true" | b"false" => Some((word == b"true").into()),
            _ => Number::parse(word).map(Value::from),
        }
    }

    fn string(&mut self) -> Option<List<u8>> {
        self.eat(b'"')?;
        let mut text = List::new();
        loop {
            let (end, sign) =
                utf8::chars(self.rest).find(|&(_, it)| it == '"' || it == '\\' || it < ' ')?;
            text.extend(&self.rest[..end]).ok()?;
            let escape = &self.rest[end..];
            let len = match (sign, escape.get(1)) {
                ('"', _) => {
                    self.rest = &escape[1..];
                    return Some(text);
                }
                ('\\', Some(b'u')) if json::is_surrogate_pair(escape) => 12,
                // jq refuses the first half of a surrogate pair alone, but mends the second half.
                ('\\', Some(b'u'))
                    if matches!(
                        escape[2..],
                        [b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..]
                    ) =>
                {
                    return None;
                }
                ('\\', Some(b'u')) => 6,
                ('\\', _) => 2,
                _ => return None,
            };
            let quoted = [b"\"", escape.get(..len)?, b"\""].concat();
            meter::tick(4).ok()?;
            text.extend(&json::is_valid(&quoted).then(|| json::decode_string(&quoted))?).ok()?;
            self.rest = &escape[len..];
        }
    }
}
