//! Response heads that nginx reads and hyper refuses: `HTTP/1.1  200 OK`, `HTTP/1.2 200 OK`, IIS's
//! `HTTP/1.1 404.1 Not Found`, HTTP/1.0 with chunks, and lines that end in CR CR LF.

use memchr::{memchr, memchr_iter};

const PREFIX: &[u8] = b"HTTP/";
const USUAL: &[u8] = b"HTTP/1.1 200 OK\r\n";
const CONTENT_LENGTH: &[u8] = b"content-length:";

/// Mends a head as it passes. It only ever drops or replaces bytes, and leaves whatever it does not
/// recognise for hyper to judge.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Head {
    state: State,
    interim: bool,
    /// The bytes so far, with those of interim responses.
    pub size: usize,
    /// HTTP/1.0, which hyper is not told: the connection must not be reused.
    pub old: bool,
    /// Whether there was a `Content-Length`, which hyper hides if there are also chunks.
    pub has_length: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// After this many bytes of the prefix.
    Prefix(u8),
    /// After the first digit of the major version, which was a 1 or not.
    Major(bool),
    Dot(bool),
    Minor,
    /// After this many digits of the code.
    Code(u8),
    Reason,
    /// In what follows the code without a space.
    Tail,
    /// After this many bytes of a header line, which so far spell `Content-Length` or not.
    Line(u8, bool),
    Done,
}

const NEW_LINE: State = State::Line(0, true);

impl Default for State {
    fn default() -> Self {
        Self::Prefix(0)
    }
}

impl Head {
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Passes the next bytes of a response to `emit`.
    pub fn mend(&mut self, mut input: &[u8], mut emit: impl FnMut(&[u8])) {
        if let Some(sound) = (self.size == 0).then(|| Self::sound(input)).flatten() {
            *self = sound;
        }
        while !input.is_empty() && !self.is_done() {
            let taken = match self.state {
                State::Line(column, is_length) => self.line(input, column, is_length, &mut emit),
                _ => {
                    self.status(input[0]).inspect(|&byte| emit(&[byte]));
                    1
                }
            };
            self.size += taken;
            input = &input[taken..];
        }
        emit(input);
    }

    /// The usual head, which comes whole and has nothing to mend.
    fn sound(input: &[u8]) -> Option<Self> {
        let lines = input.strip_prefix(USUAL)?;
        let (mut start, mut has_length) = (0, false);

        for end in memchr_iter(b'\n', lines) {
            match &lines[start..end] {
                [.., b'\r', b'\r'] => return None,
                [] | [b'\r'] => {
                    let size = USUAL.len() + end + 1;
                    return Some(Self { state: State::Done, size, has_length, ..Self::default() });
                }
                line => {
                    let name = line.get(..CONTENT_LENGTH.len());
                    has_length |= name.is_some_and(|it| it.eq_ignore_ascii_case(CONTENT_LENGTH));
                }
            }
            start = end + 1;
        }
        None
    }

    /// What to emit for a byte of the status line.
    fn status(&mut self, byte: u8) -> Option<u8> {
        use State::{Code, Done, Dot, Major, Minor, Prefix, Reason, Tail};

        let (state, output) = match (self.state, byte) {
            (Prefix(at), _) if PREFIX.get(usize::from(at)) == Some(&byte) => {
                (Prefix(at + 1), Some(byte))
            }
            (Prefix(5), b'1'..=b'9') => (Major(byte == b'1'), Some(b'1')),
            (Major(_), b'0'..=b'9') => (Major(false), None),
            (Major(first), b'.') => (Dot(first), Some(byte)),
            (Dot(first), b'0'..=b'9') => {
                self.old = first && byte == b'0';
                (Minor, Some(b'1'))
            }
            (Minor, b'0'..=b'9') | (Code(0..3), b' ') => (self.state, None),
            (Minor, b' ') => (Code(0), Some(byte)),
            (Code(digits @ 0..3), b'0'..=b'9') => {
                if digits == 0 {
                    self.interim = byte == b'1';
                }
                (Code(digits + 1), Some(byte))
            }
            (Code(3) | Reason | Tail, b'\n') => (NEW_LINE, Some(byte)),
            (Code(3), b' ') => (Reason, Some(byte)),
            (Code(3), b'.' | b'\r') | (Tail, _) => (Tail, None),
            (Reason, _) => (Reason, Some(byte).filter(|byte| !byte.is_ascii_control())),
            _ => (Done, Some(byte)),
        };
        self.state = state;
        output
    }

    /// Passes on a header line, or what there is of it, without the CRs at its end.
    fn line(
        &mut self,
        input: &[u8],
        column: u8,
        is_length: bool,
        emit: &mut impl FnMut(&[u8]),
    ) -> usize {
        let end = memchr(b'\n', input);
        let mut text = &input[..end.unwrap_or(input.len())];
        while let [rest @ .., b'\r'] = text {
            text = rest;
        }
        emit(text);

        let expected = CONTENT_LENGTH.get(usize::from(column)..).unwrap_or_default();
        let is_length =
            is_length && text.iter().zip(expected).all(|(a, b)| a.eq_ignore_ascii_case(b));
        let column = u8::try_from(usize::from(column) + text.len()).unwrap_or(u8::MAX);
        self.has_length |=
            is_length && usize::from(column) >= CONTENT_LENGTH.len() && !self.interim;

        let Some(end) = end else {
            self.state = State::Line(column, is_length);
            return input.len();
        };
        emit(b"\n");
        self.state = match column {
            0 if self.interim => State::default(),
            0 => State::Done,
            _ => NEW_LINE,
        };
        end + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that the size of the pieces makes no difference.
    fn mend(input: &str) -> (String, bool, bool) {
        let in_pieces = |size| {
            let (mut head, mut output) = (Head::default(), Vec::new());
            for piece in input.as_bytes().chunks(size) {
                head.mend(piece, |bytes| output.extend_from_slice(bytes));
            }
            (String::from_utf8(output).unwrap(), head.old, head.has_length)
        };

        let bytewise = in_pieces(1);
        for size in 2..=input.len() {
            let found = in_pieces(size);
            let untouched = (input.to_owned(), bytewise.1, bytewise.2);
            let sound = input.as_bytes().starts_with(USUAL) && !input.contains("\r\r");
            assert!(found == bytewise || sound && found == untouched, "{found:?} in {size}s");
        }
        bytewise
    }

    #[test]
    fn mends_heads_and_leaves_bodies() {
        for (input, expected) in [
            ("HTTP/1.1 200 OK\r\nA:  1.2\r\r\n\r\n\r\r\n", "HTTP/1.1 200 OK\nA:  1.2\n\n\r\r\n"),
            ("HTTP/1.0 204\n\n", "HTTP/1.1 204\n\n"),
            ("HTTP/1.1   200  O\x01K\r\n", "HTTP/1.1 200  OK\n"),
            ("HTTP/20.27 201 Made\r\n", "HTTP/1.1 201 Made\n"),
            ("HTTP/1.1 404.13 Not Found\r\nA: b", "HTTP/1.1 404\nA: b"),
            ("HTTP/1.1 100\r\n\r\nHTTP/1.1  204\r\n\r\n", "HTTP/1.1 100\n\nHTTP/1.1 204\n\n"),
            ("HTTP/1.1 2000 OK\r\n", "HTTP/1.1 2000 OK\r\n"),
            ("SSH-2.0  x\r\n", "SSH-2.0  x\r\n"),
        ] {
            assert_eq!(mend(input).0, expected);
        }
    }

    #[test]
    fn notes_what_hyper_will_not_tell() {
        for (input, old, has_length) in [
            ("HTTP/1.0 200 OK\r\nCONTENT-LENGTH: 0\r\n\r\n", true, true),
            (
                "HTTP/2.0 204\r\nContent-Lengthy: 0\r\nContent\r\n\r\nContent-Length: 0",
                false,
                false,
            ),
            ("HTTP/1.1 200 OK\r\nA: b\ncontent-Length: 0\r\n\r\n", false, true),
            ("HTTP/1.1 200 OK\r\nContent-Lengthy: 0\r\n\nContent-Length: 0\r\n\r\n", false, false),
            ("HTTP/1.1 103\r\nContent-Length: 0\r\n\r\nHTTP/1.1 204\r\n\r\n", false, false),
        ] {
            let (_, found_old, found_length) = mend(input);
            assert_eq!((found_old, found_length), (old, has_length), "{input:?}");
        }
    }
}
