//! Status lines that nginx reads and hyper refuses: `HTTP/1.1  200 OK`, `HTTP/1.2 200 OK`, and
//! IIS's `HTTP/1.1 404.1 Not Found`.

const PREFIX: &[u8] = b"HTTP/1.";

/// How much of a status line has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StatusLine {
    /// This many bytes of the prefix.
    Prefix(u8),
    Minor,
    /// This many digits of the code.
    Code(u8),
    /// In what follows the code without a space.
    Tail,
    Done,
}

impl Default for StatusLine {
    fn default() -> Self {
        Self::Prefix(0)
    }
}

impl StatusLine {
    pub fn is_done(self) -> bool {
        self == Self::Done
    }

    /// Passes the next bytes of a response to `emit`. It only ever drops or replaces a byte, and
    /// leaves whatever it does not recognise for hyper to judge.
    pub fn mend(&mut self, mut input: &[u8], mut emit: impl FnMut(&[u8])) {
        while let ([byte, rest @ ..], false) = (input, self.is_done()) {
            let (next, output) = self.step(*byte);
            *self = next;
            output.inspect(|&byte| emit(&[byte]));
            input = rest;
        }
        emit(input);
    }

    fn step(self, byte: u8) -> (Self, Option<u8>) {
        match (self, byte) {
            (Self::Prefix(at), _) if PREFIX.get(usize::from(at)) == Some(&byte) => {
                (Self::Prefix(at + 1), Some(byte))
            }
            (Self::Prefix(at), b'0'..=b'9') if usize::from(at) == PREFIX.len() => {
                (Self::Minor, Some(byte.min(b'1')))
            }
            (Self::Minor, b'0'..=b'9') => (self, None),
            (Self::Minor, b' ') => (Self::Code(0), Some(byte)),
            (Self::Code(0..3), b' ') => (self, None),
            (Self::Code(digits @ 0..3), b'0'..=b'9') => (Self::Code(digits + 1), Some(byte)),
            (Self::Code(3), b'.') => (Self::Tail, None),
            (Self::Tail, b'\r' | b'\n') => (Self::Done, Some(byte)),
            (Self::Tail, _) => (self, None),
            _ => (Self::Done, Some(byte)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mends_in_pieces_of_any_size() {
        for (input, expected) in [
            ("HTTP/1.1 200 OK\r\nA:  1.2\r\n", "HTTP/1.1 200 OK\r\nA:  1.2\r\n"),
            ("HTTP/1.0 204\n\n", "HTTP/1.0 204\n\n"),
            ("HTTP/1.1   200  OK\r\n", "HTTP/1.1 200  OK\r\n"),
            ("HTTP/1.27 200 OK\r\n", "HTTP/1.1 200 OK\r\n"),
            ("HTTP/1.1 404.13 Not Found\r\nA: b", "HTTP/1.1 404\r\nA: b"),
            ("HTTP/1.1 2000 OK\r\n", "HTTP/1.1 2000 OK\r\n"),
            ("SSH-2.0  x\r\n", "SSH-2.0  x\r\n"),
        ] {
            for size in 1..=input.len() {
                let (mut line, mut output) = (StatusLine::default(), Vec::new());
                for piece in input.as_bytes().chunks(size) {
                    line.mend(piece, |bytes| output.extend_from_slice(bytes));
                }
                assert_eq!(output, expected.as_bytes(), "{input:?} in pieces of {size}");
            }
        }
    }
}
