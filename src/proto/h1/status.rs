//! Status lines, among them those that nginx reads and httparse refuses: `HTTP/1.1  200 OK`,
//! `HTTP/1.2 200 OK` and IIS's `HTTP/1.1 404.1 Not Found`.

use http::StatusCode;

use super::error::Error;

pub struct StatusLine<'a> {
    pub http_1_0: bool,
    pub status: StatusCode,
    pub reason: &'a [u8],
}

/// Reads the line at the start of `head`, and returns the lines after it too. `Incomplete` if more
/// bytes could make a status line of it.
#[inline(always)]
pub fn parse(head: &[u8]) -> Result<(StatusLine<'_>, &[u8]), Error> {
    if let Some(rest) = head.strip_prefix(b"HTTP/1.1 200 OK\r\n") {
        return Ok((StatusLine { http_1_0: false, status: StatusCode::OK, reason: b"OK" }, rest));
    }
    parse_any(head)
}

fn parse_any(head: &[u8]) -> Result<(StatusLine<'_>, &[u8]), Error> {
    let mut cursor = Scanner(head);

    for expected in b"HTTP/" {
        cursor.byte(|byte| byte == *expected)?;
    }
    let major = cursor.number(b'1')?;
    cursor.byte(|byte| byte == b'.')?;
    let minor = cursor.number(b'0')?;
    cursor.byte(|byte| byte == b' ')?;

    let mut code = 0;
    for _ in 0..3 {
        cursor.run(|byte| byte == b' ');
        code = code * 10 + u16::from(cursor.byte(|byte| byte.is_ascii_digit())? - b'0');
    }
    let status = StatusCode::from_u16(code).map_err(|_| Error::StatusLine)?;

    let reason = match cursor.run(|byte| byte != b'\n') {
        [b' ', reason @ ..] => reason,
        [] | [b'.' | b'\r', ..] => &[],
        _ => return Err(Error::StatusLine),
    };
    cursor.byte(|byte| byte == b'\n')?;

    Ok((StatusLine { http_1_0: major == b"1" && minor[0] == b'0', status, reason }, cursor.0))
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn byte(&mut self, fits: impl Fn(u8) -> bool) -> Result<u8, Error> {
        let (&byte, rest) = self.0.split_first().ok_or(Error::Incomplete)?;
        self.0 = rest;
        if fits(byte) { Ok(byte) } else { Err(Error::StatusLine) }
    }

    fn run(&mut self, fits: impl Fn(u8) -> bool) -> &'a [u8] {
        let run;
        (run, self.0) = self.0.split_at(self.0.iter().take_while(|&&byte| fits(byte)).count());
        run
    }

    /// Reads digits, of which the first must be at least `lowest`.
    fn number(&mut self, lowest: u8) -> Result<&'a [u8], Error> {
        Self(self.0).byte(|byte| (lowest..=b'9').contains(&byte))?;
        Ok(self.run(|byte| byte.is_ascii_digit()))
    }
}
