//! The functions that search with a regular expression.

use std::ops::Range;

use super::context::Context;
use crate::program::meter;
use crate::program::regex::{Matcher, PatternError, Regex, SearchOptions, SyntaxOptions};
use crate::program::value::{List, Object, Outcome, Shape, Signal, Value, operators, utf8};

/// The functions whose first argument is a pattern, each with the position of its flags.
pub const WITH_PATTERN: [(&str, usize); 8] = [
    ("test", 1),
    ("match", 1),
    ("capture", 1),
    ("scan", 1),
    ("splits", 1),
    ("split", 1),
    ("sub", 2),
    ("gsub", 2),
];

#[derive(Default)]
pub struct Flags {
    pub syntax: SyntaxOptions,
    search: SearchOptions,
    is_global: bool,
}

impl Flags {
    pub fn parse(flags: &Value) -> Outcome<Self> {
        let mut parsed = Self::default();
        let letters = if flags.is_null() { None } else { Some(flags.expect_string()?) };
        for (_, letter) in utf8::chars(letters.as_deref().unwrap_or_default()) {
            match letter {
                'g' => parsed.is_global = true,
                'i' => parsed.syntax.ignores_case = true,
                'x' => parsed.syntax.skips_space = true,
                'm' | 'p' => parsed.syntax.dot_matches_newline = true,
                's' => {}
                'n' => parsed.search.skips_empty = true,
                'l' => parsed.search.wants_longest = true,
                _ => return Err(Signal::expected("flags of \"gimnpslx\"", flags)),
            }
        }
        Ok(parsed)
    }
}

/// One match.
struct Found<'a> {
    regex: &'a Regex,
    matcher: &'a Matcher<'a>,
    text: &'a [u8],
    range: Range<usize>,
}

impl Found<'_> {
    /// As in jq, every group of an empty match is empty too, even one that looks ahead.
    fn group(&self, group: usize) -> Option<Range<usize>> {
        let range = self.matcher.group(group)?;
        Some(if self.range.is_empty() { self.range.clone() } else { range })
    }

    fn string(&self, group: usize) -> Outcome {
        Ok(self.group(group).map_or(Ok(Value::Null), |it| Value::copy_string(&self.text[it]))?)
    }

    /// Makes an object of the groups that have a name.
    fn captures(&self) -> Outcome {
        let mut object = Object::default();
        for (group, name) in (1..).zip(&self.regex.names) {
            if let Some(name) = name {
                *object.entry(&name.as_str().into())? = self.string(group)?;
            }
        }
        Ok(object.into())
    }
}

/// Calls `each` with the first match, or with all of them if the flags say so.
fn search(
    context: &Context,
    operands: &[Value],
    mut each: impl FnMut(Found) -> Outcome<()>,
) -> Outcome<()> {
    let [input, pattern, flags] = operands else { unreachable!("a search has three operands") };
    let (text, pattern, flags) =
        (input.expect_string()?, pattern.expect_string()?, Flags::parse(flags)?);
    let signal = |error| match error {
        PatternError::Invalid(_) => Signal::error(error),
        PatternError::Unsupported(_) => context.fail(error),
        PatternError::Stopped => Signal::Stop,
    };
    let regex = context.regex(&pattern, flags.syntax).map_err(signal)?;

    let (mut matcher, mut from) = (Matcher::new(&regex, &text, flags.search), 0);
    while matcher.search(from).map_err(signal)? {
        let Range { start, end } = matcher.group(0).expect("there is a match");
        // After an empty match jq goes on by one byte, so it finds that again within a character.
        from = end + usize::from(start == end);
        let whole =
            |at: usize| at + text[at..].iter().take_while(|&&it| !utf8::is_first_byte(it)).count();
        each(Found {
            regex: &regex,
            matcher: &matcher,
            text: &text,
            range: whole(start)..whole(end),
        })?;
        if !flags.is_global {
            break;
        }
    }
    Ok(())
}

/// Makes an array with one value for each match.
fn collect(
    context: &Context,
    operands: &[Value],
    mut make: impl FnMut(Found) -> Outcome,
) -> Outcome {
    let mut all = List::new();
    search(context, operands, |found| Ok(all.push(make(found)?)?)).map(|()| all.into())
}

pub fn test(context: &Context, operands: &mut [Value]) -> Outcome {
    // The signal ends the search at its first match.
    match search(context, operands, |_| Err(Signal::Empty)) {
        Err(Signal::Empty) => Ok(true.into()),
        other => other.map(|()| false.into()),
    }
}

pub fn matches(context: &Context, operands: &mut [Value]) -> Outcome {
    let whole = Shape::of(&["offset", "length", "string", "captures"])?;
    let group = Shape::of(&["offset", "length", "string", "name"])?;
    let empty_group = Shape::of(&["offset", "string", "length", "name"])?;
    // The characters before this byte have been counted.
    let (mut counted, mut offset) = (0, 0);

    collect(context, operands, |found| {
        let length = |range: Range<usize>| utf8::count_chars(&found.text[range]);
        offset += length(std::mem::replace(&mut counted, found.range.start)..found.range.start);
        let offset_of = |at: usize| {
            offset + length(counted..at.max(counted)) - length(at.min(counted)..counted)
        };

        let groups = (1..).zip(&found.regex.names).map(|(number, name)| -> Outcome {
            let (name, string) =
                (name.as_deref().map_or(Value::Null, Value::from), found.string(number)?);
            Ok(match found.group(number) {
                None => empty_group.object([Value::Integer(-1), string, 0usize.into(), name]),
                Some(it) if it.is_empty() => {
                    empty_group.object([offset_of(it.start).into(), string, 0usize.into(), name])
                }
                Some(it) => {
                    group.object([offset_of(it.start).into(), length(it).into(), string, name])
                }
            })
        });
        let groups = List::try_collect(groups)?.into();
        Ok(whole.object([
            offset.into(),
            length(found.range.clone()).into(),
            found.string(0)?,
            groups,
        ]))
    })
}

pub fn captures(context: &Context, operands: &mut [Value]) -> Outcome {
    collect(context, operands, |found| found.captures())
}

pub fn scan(context: &Context, operands: &mut [Value]) -> Outcome {
    collect(context, operands, |found| match found.regex.names.len() {
        0 => found.string(0),
        groups => List::try_collect((1..=groups).map(|group| found.string(group))).map(Value::from),
    })
}

/// Returns the text around the matches. With `has_captures`, each match lies between as its captures.
fn cut(context: &Context, operands: &[Value], has_captures: bool) -> Outcome {
    let (mut parts, mut from) = (List::new(), 0);
    search(context, operands, |found| {
        parts.push(Value::copy_string(&found.text[from..found.range.start])?)?;
        from = found.range.end;
        if has_captures { Ok(parts.push(found.captures()?)?) } else { Ok(()) }
    })?;
    parts.push(Value::copy_string(&operands[0].expect_string()?[from..])?)?;
    Ok(parts.into())
}

pub fn split(context: &Context, operands: &mut [Value]) -> Outcome {
    cut(context, operands, false)
}

pub fn split_with_captures(context: &Context, operands: &mut [Value]) -> Outcome {
    cut(context, operands, true)
}

/// Joins what `split_with_captures` has made. `replace` lists the replacements for one match. As in
/// jq, the first result takes the first replacement of each match, the second the second, and so on.
pub fn substitute(
    parts: Value,
    replace: impl Fn(Value) -> Outcome<List<Value>>,
) -> Outcome<List<Value>> {
    let (mut parts, mut results) = (parts.members(), List::<Value>::new());
    let append = |result: &mut Value, more| {
        meter::tick(2)?;
        operators::add(std::mem::take(result), more).map(|it| *result = it)
    };

    while let Some(gap) = parts.next() {
        let Some(captures) = parts.next() else {
            results.iter_mut().try_for_each(|result| append(result, gap.clone()))?;
            break;
        };
        for (number, replacement) in replace(captures)?.iter().enumerate() {
            if number == results.len() {
                results.push(Value::Null)?;
            }
            append(&mut results[number], gap.clone())?;
            append(&mut results[number], replacement.clone())?;
        }
    }
    Ok(results)
}
