//! A cursor over JSON that is known to be valid, for the work that serde cannot do without
//! decoding numbers: measuring depth, dropping space and finding where a value ends.

/// Yields each bracket, comma, colon, string, number and literal as it was written.
#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn new(value: &'a str) -> Self {
        Self { rest: value }
    }

    /// The text that is left, from the end of the last token.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    pub fn deeper_than(mut self, depth: usize) -> bool {
        self.levels().any(|level| level > depth)
    }

    /// Appends the tokens with no space between them.
    pub fn write(self, out: &mut Vec<u8>) {
        self.for_each(|token| out.extend_from_slice(token.as_bytes()));
    }

    /// How many brackets are open after each token.
    fn levels(&mut self) -> impl Iterator<Item = usize> {
        self.scan(0, |level: &mut usize, token| {
            match token {
                "{" | "[" => *level += 1,
                "}" | "]" => *level -= 1,
                _ => {}
            }
            Some(*level)
        })
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_ascii_start();
        let bytes = text.as_bytes();

        let length = match bytes.first()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => {
                let mut at = 1;
                while bytes[at] != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at + 1
            }
            _ => bytes.iter().take_while(|byte| !b",]} \t\r\n".contains(byte)).count(),
        };

        let (token, rest) = text.split_at(length);
        self.rest = rest;
        Some(token)
    }
}
