//! Sets of characters.

use std::sync::LazyLock;

use regex_syntax::hir::{Class as HirClass, HirKind};

use crate::program::meter;

/// Sorted ranges that do not overlap, each with its first and its last character.
type Ranges = Box<[(char, char)]>;

/// The classes that have a name of their own, as in `[[:alpha:]]` and `\p{Alpha}`.
const NAMED: [(&str, &str); 14] = [
    ("word", r"[\p{Alphabetic}\pM\p{Nd}\p{Pc}]"),
    ("digit", r"\p{Nd}"),
    ("space", r"\p{White_Space}"),
    ("alpha", r"\p{Alphabetic}"),
    ("alnum", r"[\p{Alphabetic}\p{Nd}]"),
    ("upper", r"\p{Uppercase}"),
    ("lower", r"\p{Lowercase}"),
    ("punct", r"[\pP\pS]"),
    ("blank", r"[\p{Zs}\t]"),
    ("cntrl", r"\p{Cc}"),
    ("graph", r"[^\p{White_Space}\p{Cc}\p{Cn}]"),
    ("print", r"[[^\p{White_Space}\p{Cc}\p{Cn}]\p{Zs}]"),
    ("xdigit", "[0-9A-Fa-f]"),
    ("ascii", r"[\x00-\x7F]"),
];

/// Making these must not pause, or the next run to need them would wait forever.
static NAMED_RANGES: LazyLock<[Ranges; 14]> =
    LazyLock::new(|| NAMED.map(|(_, class)| ranges_of(class).expect("Unicode has the properties")));

fn ranges_of(class: &str) -> Option<Ranges> {
    match regex_syntax::parse(class).ok()?.into_kind() {
        HirKind::Class(HirClass::Unicode(class)) => {
            Some(class.iter().map(|range| (range.start(), range.end())).collect())
        }
        HirKind::Literal(one) => {
            std::str::from_utf8(&one.0).ok()?.chars().map(|it| Some((it, it))).collect()
        }
        _ => None,
    }
}

fn is_within(ranges: &[(char, char)], character: char) -> bool {
    let after = ranges.partition_point(|&(_, last)| last < character);
    ranges.get(after).is_some_and(|&(first, _)| first <= character)
}

/// Whether `\w` matches. Outside brackets, Oniguruma also takes Latin-1's raised digits and fractions.
pub fn is_word(character: char) -> bool {
    match character {
        '\0'..='\x7F' => character.is_ascii_alphanumeric() || character == '_',
        _ => "²³¹¼½¾".contains(character) || is_within(&NAMED_RANGES[0], character),
    }
}

/// Returns the characters that stand for `character` where case is ignored.
pub fn fold(character: char) -> impl Iterator<Item = char> {
    // The dotless i has no other case, although its capital is I.
    let is_own = character == 'ı';
    let lower = character.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    lower.map(move |folded| if is_own { character } else { folded })
}

/// The letters that are neither the small nor the capital form of their own fold, such as the final sigma.
const THIRD_FORMS: &str = "\
    \u{B5}\u{17F}\u{1C5}\u{1C8}\u{1CB}\u{1F2}\u{345}\u{3C2}\u{3D0}\u{3D1}\u{3D5}\u{3D6}\
    \u{3F0}\u{3F1}\u{3F4}\u{3F5}\u{1C80}\u{1C81}\u{1C82}\u{1C83}\u{1C84}\u{1C85}\u{1C86}\
    \u{1C87}\u{1C88}\u{1E9B}\u{1FBE}\u{2126}\u{212A}\u{212B}";

/// A part of a class.
pub enum Item {
    Range(char, char),
    Named(usize),
    Property(Ranges),
    Word,
    Not(Box<Item>),
}

impl Item {
    pub fn named(name: &str) -> Option<Self> {
        NAMED.iter().position(|(own, _)| own.eq_ignore_ascii_case(name)).map(Self::Named)
    }

    /// Returns the item for `\p{name}`.
    pub fn property(name: &str) -> Option<Self> {
        meter::spend(meter::PORTION);
        let is_plain = name.len() <= 64
            && name.chars().all(|it| it.is_ascii_alphanumeric() || " _-".contains(it));
        // As a property, `Punct` lacks the symbols.
        let named = Self::named(name).filter(|_| !name.eq_ignore_ascii_case("punct"));
        named
            .or_else(|| is_plain.then(|| ranges_of(&format!(r"\p{{{name}}}")))?.map(Self::Property))
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(self.into()) } else { self }
    }

    fn has(&self, character: char) -> bool {
        match self {
            Self::Range(first, last) => (*first..=*last).contains(&character),
            Self::Named(number) => is_within(&NAMED_RANGES[*number], character),
            Self::Property(ranges) => is_within(ranges, character),
            Self::Word => is_word(character),
            Self::Not(item) => !item.has(character),
        }
    }
}

pub struct Class {
    items: Vec<Item>,
    is_negated: bool,
    ignores_case: bool,
    /// This has a bit for each character of ASCII.
    ascii: u128,
}

impl Class {
    pub fn new(mut items: Vec<Item>, is_negated: bool, ignores_case: bool) -> Self {
        for letter in THIRD_FORMS.chars().take_while(|_| ignores_case) {
            let mut ranges = items.iter().inspect(|_| meter::spend(1));
            if ranges.any(|item| matches!(item, Item::Range(..)) && item.has(letter)) {
                items.extend(only(fold(letter)).map(|folded| Item::Range(folded, folded)));
            }
        }
        let mut class = Self { items, is_negated, ignores_case, ascii: 0 };
        class.ascii = (0..128).map(|code| u128::from(class.search(char::from(code))) << code).sum();
        class
    }

    #[inline]
    pub fn has(&self, character: char) -> bool {
        if character.is_ascii() {
            (self.ascii >> character as u32) & 1 == 1
        } else {
            self.search(character)
        }
    }

    fn search(&self, character: char) -> bool {
        let has = |character| {
            self.items.iter().take_while(|_| meter::tick(1).is_ok()).any(|item| item.has(character))
        };
        let has_other_case = || {
            let folded = only(fold(character)).filter(|&it| it != 'ı');
            folded.into_iter().chain(folded.and_then(|it| only(it.to_uppercase()))).any(has)
        };
        (has(character) || self.ignores_case && has_other_case()) != self.is_negated
    }
}

fn only(mut characters: impl Iterator<Item = char>) -> Option<char> {
    characters.next().filter(|_| characters.next().is_none())
}
