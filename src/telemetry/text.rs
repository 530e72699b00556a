//! Writes JSON piece by piece, since a log line or a span must cost less than its task.

use std::time::Duration;

use crate::json;

/// Each method appends `prefix` as it is, and then its value.
pub struct TextWriter<'a> {
    pub out: &'a mut Vec<u8>,
    /// A longer string is cut.
    pub limit: usize,
}

impl TextWriter<'_> {
    #[inline]
    pub fn put(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.out.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    pub fn string(&mut self, prefix: &str, value: &str) -> &mut Self {
        self.put(prefix);
        match value.len() <= self.limit {
            true => json::write(self.out, value),
            false => json::write(self.out, &[self::prefix(value, self.limit), "..."].concat()),
        }
        self
    }

    #[inline]
    pub fn number(&mut self, prefix: &str, value: impl itoa::Integer) -> &mut Self {
        self.put(prefix).put(itoa::Buffer::new().format(value))
    }

    #[inline]
    pub fn flag(&mut self, prefix: &str, value: bool) -> &mut Self {
        self.put(prefix).put(if value { "true" } else { "false" })
    }

    #[inline]
    pub fn milliseconds(&mut self, prefix: &str, value: Duration) -> &mut Self {
        json::write_milliseconds(self.put(prefix).out, value);
        self
    }
}

/// Cuts `text` to at most `bytes` bytes, without splitting a character.
pub fn prefix(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}
