//! Whether bytes are JSON (RFC 8259). Every body in a report is checked, and with large ones that is
//! most of the module's work; this takes little over half the time that serde_json takes to skip a value.

/// Whether `bytes` are one value, with any space around it.
pub fn is_valid(bytes: &[u8]) -> bool {
    document(bytes).is_some() && std::str::from_utf8(bytes).is_ok()
}

/// Each function below takes its part from the start of `text`, and returns the rest.
fn document(mut text: &[u8]) -> Option<()> {
    // The bracket that would end the innermost container, and those of the ones around it.
    let (mut closer, mut outer) = (None, Vec::new());

    loop {
        text = match token(text)? {
            (b'"', rest) => string(rest)?,
            (b'-', rest) => number(rest)?,
            (b't', rest) => rest.strip_prefix(b"rue")?,
            (b'f', rest) => rest.strip_prefix(b"alse")?,
            (b'n', rest) => rest.strip_prefix(b"ull")?,
            // In ASCII, each closing bracket is two after its opening one.
            (opener @ (b'{' | b'['), rest) => match token(rest)? {
                (next, rest) if next == opener + 2 => rest,
                _ => {
                    outer.extend(closer.replace(opener + 2));
                    text = if opener == b'{' { key(rest)? } else { rest };
                    continue;
                }
            },
            (_, rest) => number(&text[text.len() - rest.len() - 1..])?,
        };

        text = loop {
            let Some(expected) = closer else { return token(text).is_none().then_some(()) };
            match token(text)? {
                (b',', rest) if expected == b'}' => break key(rest)?,
                (b',', rest) => break rest,
                (bracket, rest) if bracket == expected => (closer, text) = (outer.pop(), rest),
                _ => return None,
            }
        };
    }
}

/// The next byte that is not space.
#[inline(always)]
fn token(mut text: &[u8]) -> Option<(u8, &[u8])> {
    loop {
        let (&byte, rest) = text.split_first()?;
        if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
            return Some((byte, rest));
        }
        text = rest;
    }
}

/// With its colon.
#[inline(always)]
fn key(text: &[u8]) -> Option<&[u8]> {
    let (b'"', rest) = token(text)? else { return None };
    let (b':', rest) = token(string(rest)?)? else { return None };
    Some(rest)
}

/// From after the opening quote.
#[inline(always)]
fn string(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        while let Some((word, rest)) = text.split_first_chunk() {
            match special(u64::from_le_bytes(*word)) {
                0 => text = rest,
                found => {
                    text = &text[found.trailing_zeros() as usize / 8..];
                    break;
                }
            }
        }

        text = match text {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', rest @ ..] => escape(rest)?,
            [b' '..=0xff, rest @ ..] => rest,
            _ => return None,
        };
    }
}

/// The lowest bit that is set lies in the first of eight bytes that is a quote, a backslash or a
/// control character.
fn special(word: u64) -> u64 {
    let each = |byte| u64::from_le_bytes([byte; 8]);
    let below = |word: u64, limit| word.wrapping_sub(each(limit));
    // Flipping one bit makes 0x20 of a quote, and leaves control characters below that.
    (below(word ^ each(0x02), 0x21) | below(word ^ each(b'\\'), 1)) & !word & each(0x80)
}

/// From after the backslash.
fn escape(text: &[u8]) -> Option<&[u8]> {
    match text.split_first()? {
        (b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest) => Some(rest),
        (b'u', rest) => rest.get(..4)?.iter().all(u8::is_ascii_hexdigit).then(|| &rest[4..]),
        _ => None,
    }
}

/// From after any minus sign.
#[inline(always)]
fn number(text: &[u8]) -> Option<&[u8]> {
    let mut text = text.strip_prefix(b"0").or_else(|| digits(text))?;
    if let [b'.', rest @ ..] = text {
        text = digits(rest)?;
    }
    match text {
        [b'e' | b'E', b'+' | b'-', rest @ ..] | [b'e' | b'E', rest @ ..] => digits(rest),
        _ => Some(text),
    }
}

/// One or more.
#[inline(always)]
fn digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &text[count..])
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;
    use crate::fixtures::{damage, document, for_seeds, splice};

    fn agree(bytes: &[u8]) -> bool {
        let parse = |text| serde_json::from_str::<IgnoredAny>(text).is_ok();
        let valid = std::str::from_utf8(bytes).is_ok_and(parse);
        assert_eq!(is_valid(bytes), valid, "{}", bytes.escape_ascii());
        valid
    }

    #[test]
    fn agrees_with_serde_on_damaged_documents_and_loose_tokens() {
        let tokens = r#"{ } [ ] , : " "a" \ \u 00e9 \ud800 0 1 - + . e E true false null"#;
        let tokens: Vec<_> = tokens.split(' ').chain([" ", "\n", "\x0c"]).collect();
        let mut valid = 0;

        for_seeds(20_000, |rng| {
            let sound = format!("{:#}", document(rng, 3));
            assert!(agree(sound.as_bytes()));
            valid += usize::from(agree(&damage(rng, sound)));
            valid += usize::from(agree(splice(rng, &tokens, 6).as_bytes()));
        });
        assert!((2000..20_000).contains(&valid), "{valid}");
    }

    #[test]
    fn agrees_on_every_byte_at_every_place_in_a_string() {
        for (byte, at) in (0..=255).flat_map(|byte| (1..20).map(move |at| (byte, at))) {
            let mut text = Vec::from(r##""! #[]!!  ##]]é  !!""##);
            text[at] = byte;
            agree(&text);
        }
    }

    #[test]
    fn any_depth_is_read() {
        assert!(agree(format!("{}0{}", r#"[{"":"#.repeat(99_999), "}]".repeat(99_999)).as_bytes()));
    }
}
