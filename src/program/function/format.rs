//! The formats, such as `@csv` and `@base64`.

use base64::engine::general_purpose::{GeneralPurposeConfig, STANDARD};
use base64::engine::{DecodePaddingMode, GeneralPurpose};
use base64::{Engine, alphabet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::string::{to_json, to_string};
use crate::program::meter::{self, Stopped};
use crate::program::value::utf8::{self, Needle};
use crate::program::value::{Kind, List, Outcome, Signal, Value};

type Format = fn(Value) -> Outcome;

pub const FORMATS: [(&str, Format); 10] = [
    ("@text", to_string),
    ("@json", to_json),
    ("@html", html),
    ("@uri", uri),
    ("@urid", decode_uri),
    ("@csv", |row| table_row(row, b",", b"\"", &[(b'"', "\"\"")])),
    ("@tsv", |row| {
        table_row(
            row,
            b"\t",
            b"",
            &[(b'\t', r"\t"), (b'\r', r"\r"), (b'\n', r"\n"), (b'\\', r"\\")],
        )
    }),
    ("@sh", shell),
    ("@base64", base64),
    ("@base64d", decode_base64),
];

/// Applies the format whose name has no `@`.
pub fn by_name(value: Value, name: Value) -> Outcome {
    let found =
        name.string().and_then(|name| FORMATS.iter().find(|it| it.0.as_bytes()[1..] == *name));
    found.ok_or_else(|| Signal::expected("the name of a format", &name))?.1(value)
}

/// Appends `text` with its `escapes`. Every such format also writes NUL as `\0`.
fn escape(out: &mut List<u8>, text: &[u8], escapes: &[(u8, &str)]) -> Result<(), Stopped> {
    let escape_of =
        |byte: u8| escapes.iter().chain(&[(0, r"\0")]).find(|it| it.0 == byte).map(|it| it.1);
    for part in
        utf8::pieces(text).flat_map(|piece| piece.split_inclusive(|&it| escape_of(it).is_some()))
    {
        let escape = part.last().and_then(|&last| escape_of(last));
        meter::tick(1 + part.len() / 8)?;
        out.extend(&part[..part.len() - usize::from(escape.is_some())])?;
        out.extend(escape.unwrap_or("").as_bytes())?;
    }
    Ok(())
}

fn html(value: Value) -> Outcome {
    let escapes =
        [(b'&', "&amp;"), (b'<', "&lt;"), (b'>', "&gt;"), (b'\'', "&apos;"), (b'"', "&quot;")];
    let mut out = List::new();
    escape(&mut out, &to_string(value)?.expect_string()?, &escapes)?;
    Ok(out.into())
}

/// Joins scalars, with quotes around the strings among them. `None` is a blank cell.
fn join(
    cells: impl Iterator<Item = Option<Value>>,
    separator: &[u8],
    quote: &[u8],
    escapes: &[(u8, &str)],
) -> Outcome {
    let mut out = List::new();
    for (position, cell) in cells.enumerate() {
        out.extend(if position > 0 { separator } else { b"" })?;
        let Some(cell) = cell else { continue };
        match cell.kind() {
            Kind::Array | Kind::Object => return Err(Signal::expected("a scalar", &cell)),
            Kind::String => {
                out.extend(quote)?;
                escape(&mut out, &cell.expect_string()?, escapes)?;
                out.extend(quote)?;
            }
            _ => out.extend(&to_json(cell)?.expect_string()?)?,
        }
    }
    Ok(out.into())
}

fn table_row(row: Value, separator: &[u8], quote: &[u8], escapes: &[(u8, &str)]) -> Outcome {
    let is_blank = |cell: &Value| cell.is_null() || cell.float().is_some_and(f64::is_nan);
    let cells = row.expect_array()?.members().map(|cell| Some(cell).filter(|it| !is_blank(it)));
    join(cells, separator, quote, escapes)
}

fn shell(words: Value) -> Outcome {
    let words = if words.kind() == Kind::Array { words } else { [words].into() };
    join(words.members().map(Some), b" ", b"'", &[(b'\'', r"'\''")])
}

fn uri(value: Value) -> Outcome {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let (text, mut out) = (to_string(value)?, List::new());
    for piece in utf8::pieces(&text.expect_string()?) {
        meter::tick(piece.len() / 8)?;
        percent_encode(piece, RESERVED).try_for_each(|part| out.extend(part.as_bytes()))?;
    }
    Ok(out.into())
}

fn decode_uri(value: Value) -> Outcome {
    let (value, mut out) = (to_string(value)?, List::new());
    let (text, invalid) =
        (value.expect_string()?, || Signal::expected("percent-encoded UTF-8", &value));
    let (percent, mut from) = (Needle::new(b"%"), 0);
    while let Some(at) = percent.find(&text, from)? {
        let escape = text.get(at..at + 3).filter(|it| it[1..].iter().all(u8::is_ascii_hexdigit));
        out.extend(&text[from..at])?;
        percent_decode(escape.ok_or_else(invalid)?).try_for_each(|byte| out.push(byte))?;
        from = at + 3;
    }
    out.extend(&text[from..])?;
    if utf8::is_valid(&out) { Ok(out.into()) } else { Err(invalid()) }
}

pub fn encode_base64(bytes: &[u8]) -> Result<List<u8>, Stopped> {
    let mut out = List::with_capacity(bytes.len().div_ceil(3) * 4)?;
    bytes
        .chunks(3 * 4096)
        .try_for_each(|piece| out.extend(STANDARD.encode(piece).as_bytes()))
        .map(|()| out)
}

fn base64(value: Value) -> Outcome {
    Ok(encode_base64(&to_string(value)?.expect_string()?)?.into())
}

/// As in jq, the text ends at its first `=`.
fn decode_base64(value: Value) -> Outcome {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::RequireNone),
    );
    let (value, mut out) = (to_string(value)?, List::new());
    let text = value.expect_string()?;
    for piece in text[..Needle::new(b"=").find(&text, 0)?.unwrap_or(text.len())].chunks(4 * 4096) {
        out.extend(&LENIENT.decode(piece).map_err(|_| Signal::expected("base64", &value))?)?;
    }
    Ok(utf8::repair(&out)?.into())
}
