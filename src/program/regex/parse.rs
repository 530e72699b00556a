//! Parses a pattern into a tree.

use super::class::{self, Class, Item};
use crate::program::meter::{self, Stopped};

pub const UNBOUNDED: usize = usize::MAX;

/// This is Oniguruma's own limit.
const MAX_REPEATS: usize = 100_000;

const MAX_PATTERN: usize = 64 * 1024;
const MAX_DEPTH: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    /// jq refuses the pattern too.
    #[error("the regular expression has {0}")]
    Invalid(&'static str),
    /// jq may accept the pattern.
    #[error("the regular expression has {0}, which is not supported")]
    Unsupported(String),
    #[error("the run was stopped")]
    Stopped,
}

impl From<Stopped> for PatternError {
    fn from(_: Stopped) -> Self {
        Self::Stopped
    }
}

use PatternError::{Invalid, Unsupported};

type Parsed<T = Node> = Result<T, PatternError>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SyntaxOptions {
    pub ignores_case: bool,
    pub skips_space: bool,
    pub dot_matches_newline: bool,
    pub anchors_lines: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    Start,
    End,
    EndOfLastLine,
    StartOfLine,
    EndOfLine,
    StartOfSearch,
    WordBoundary(bool),
}

pub enum Node {
    Text(String),
    /// The text is folded, and matches in any case.
    FoldedText(String),
    Class(Class),
    Anchor(Anchor),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Repeat {
        body: Box<Node>,
        min: usize,
        max: usize,
        is_greedy: bool,
    },
    /// The first group has the number 1.
    Group(usize, Box<Node>),
    Atomic(Box<Node>),
    Look {
        body: Box<Node>,
        is_behind: bool,
        is_wanted: bool,
    },
    BackReference {
        group: usize,
        ignores_case: bool,
    },
}

pub struct Tree {
    pub root: Node,
    /// This has the name of each group, from the first on.
    pub names: Vec<Option<String>>,
    pub has_back_references: bool,
}

pub fn parse(pattern: &[u8], options: SyntaxOptions) -> Parsed<Tree> {
    if pattern.len() > MAX_PATTERN {
        return Err(Unsupported(format!("more than {MAX_PATTERN} bytes")));
    }
    let pattern = String::from_utf8_lossy(pattern);
    let mut parser =
        Parser { rest: &pattern, options, names: Vec::new(), depth: 0, last_referred: 0 };
    let root = parser.choice()?;
    match parser {
        _ if !parser.rest.is_empty() => Err(Invalid("a \")\" that closes nothing")),
        _ if parser.last_referred > parser.names.len() => Err(Invalid("a reference to no group")),
        _ => Ok(Tree { root, names: parser.names, has_back_references: parser.last_referred > 0 }),
    }
}

struct Parser<'a> {
    rest: &'a str,
    options: SyntaxOptions,
    names: Vec<Option<String>>,
    depth: usize,
    /// The highest group that a back reference names.
    last_referred: usize,
}

/// What an escape or a plain character stands for, inside brackets or outside.
enum Member {
    Character(char),
    Item(Item),
}

impl<'a> Parser<'a> {
    fn next(&mut self, missing: &'static str) -> Parsed<char> {
        meter::tick(2)?;
        let character = self.rest.chars().next().ok_or(Invalid(missing))?;
        self.rest = &self.rest[character.len_utf8()..];
        Ok(character)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// Returns the text before the next `end`, and skips both.
    fn until(&mut self, end: char) -> Parsed<&'a str> {
        let text;
        (text, self.rest) =
            self.rest.split_once(end).ok_or(Invalid("an unclosed name or comment"))?;
        Ok(text)
    }

    fn skip_comments(&mut self) -> Parsed<()> {
        loop {
            if self.eat("(?#") {
                while self.until(')')?.bytes().rev().take_while(|&it| it == b'\\').count() % 2 == 1
                {
                }
            } else if self.options.skips_space && self.eat("#") {
                self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
            } else if self.options.skips_space
                && self.rest.starts_with([' ', '\t', '\n', '\r', '\x0C'])
            {
                self.rest = &self.rest[1..];
            } else {
                return Ok(());
            }
        }
    }

    fn choice(&mut self) -> Parsed {
        let mut choices = vec![self.sequence()?];
        while self.eat("|") {
            choices.push(self.sequence()?);
        }
        Ok(if choices.len() == 1 { choices.remove(0) } else { Node::Choice(choices) })
    }

    fn sequence(&mut self) -> Parsed {
        let mut nodes = Vec::new();
        loop {
            self.skip_comments()?;
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                return Ok(if nodes.len() == 1 { nodes.remove(0) } else { Node::Sequence(nodes) });
            } else if self.quantifier()?.is_some() {
                return Err(Invalid("a repeat of nothing"));
            } else if self.eat(r"\Q") {
                let quoted;
                (quoted, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                let Some((last, _)) = quoted.char_indices().next_back() else { continue };
                nodes.push(self.text(&quoted[..last]));
                nodes.push(self.repeats(self.text(&quoted[last..]))?);
                continue;
            }

            let atom = self.atom()?;
            match (nodes.last_mut(), self.repeats(atom)?) {
                (Some(Node::Text(text)), Node::Text(more))
                | (Some(Node::FoldedText(text)), Node::FoldedText(more)) => text.push_str(&more),
                (_, node) => nodes.push(node),
            }
        }
    }

    fn repeats(&mut self, mut node: Node) -> Parsed {
        for _ in 0..4 {
            self.skip_comments()?;
            let Some((min, max)) = self.quantifier()? else { return Ok(node) };
            if may_be_anchor(&node) {
                return Err(Invalid("a repeat of an anchor"));
            }
            let is_greedy = !self.eat("?");
            node = Node::Repeat { body: node.into(), min, max, is_greedy };
            if is_greedy && self.eat("+") {
                node = Node::Atomic(node.into());
            }
        }
        Err(Unsupported("a long run of repeats".into()))
    }

    /// A brace that begins no count is a plain character.
    fn quantifier(&mut self) -> Parsed<Option<(usize, usize)>> {
        for (sign, counts) in [("*", (0, UNBOUNDED)), ("+", (1, UNBOUNDED)), ("?", (0, 1))] {
            if self.eat(sign) {
                return Ok(Some(counts));
            }
        }
        let Some(inside) = self.rest.strip_prefix('{') else { return Ok(None) };
        let end = inside.find(|it: char| !it.is_ascii_digit() && it != ',').unwrap_or(inside.len());
        let (min, max) = inside[..end].split_once(',').unwrap_or((&inside[..end], &inside[..end]));
        if min.is_empty() || max.contains(',') || !inside[end..].starts_with('}') {
            return Ok(None);
        }
        self.rest = &inside[end + 1..];

        let count = |text: &str| text.parse().ok().filter(|&it| it <= MAX_REPEATS);
        match (count(min), if max.is_empty() { Some(UNBOUNDED) } else { count(max) }) {
            (Some(min), Some(max)) if min <= max => Ok(Some((min, max))),
            _ => Err(Invalid("a count that is too large, or less than the one before it")),
        }
    }

    fn text(&self, text: &str) -> Node {
        match self.options.ignores_case {
            true => Node::FoldedText(text.chars().flat_map(class::fold).collect()),
            false => Node::Text(text.into()),
        }
    }

    fn atom(&mut self) -> Parsed {
        let SyntaxOptions { anchors_lines, dot_matches_newline, .. } = self.options;
        Ok(match self.next("no end")? {
            '(' => self.group()?,
            '[' => self.brackets()?,
            '.' => any_character(dot_matches_newline),
            '^' => Node::Anchor(if anchors_lines { Anchor::StartOfLine } else { Anchor::Start }),
            '$' => {
                Node::Anchor(if anchors_lines { Anchor::EndOfLine } else { Anchor::EndOfLastLine })
            }
            '\\' => self.escape()?,
            character => self.text(character.encode_utf8(&mut [0; 4])),
        })
    }

    fn escape(&mut self) -> Parsed {
        Ok(match self.next("a backslash at its end")? {
            'A' => Node::Anchor(Anchor::Start),
            'z' => Node::Anchor(Anchor::End),
            'Z' => Node::Anchor(Anchor::EndOfLastLine),
            'G' => Node::Anchor(Anchor::StartOfSearch),
            letter @ ('b' | 'B') => Node::Anchor(Anchor::WordBoundary(letter == 'b')),
            letter @ ('N' | 'O') => any_character(letter == 'O'),
            letter @ ('w' | 'W') => Node::Class(Class::new(vec![Item::Word], letter == 'W', false)),
            digit @ '1'..='9' if !self.rest.starts_with(|it: char| it.is_ascii_digit()) => {
                self.back_reference(digit as usize - '0' as usize)
            }
            'k' if self.eat("<") => {
                let name = self.until('>')?;
                let groups = (1..).zip(&self.names).filter(|(_, own)| own.as_deref() == Some(name));
                meter::tick(self.names.len() / 8)?;
                let [(group, _)] = Vec::from_iter(groups)[..] else {
                    return Err(Unsupported("a reference to no single earlier name".into()));
                };
                self.back_reference(group)
            }
            letter => match self.escaped_member(letter)? {
                Member::Character(character) => self.text(character.encode_utf8(&mut [0; 4])),
                Member::Item(item) => Node::Class(Class::new(vec![item], false, false)),
            },
        })
    }

    fn back_reference(&mut self, group: usize) -> Node {
        self.last_referred = self.last_referred.max(group);
        Node::BackReference { group, ignores_case: self.options.ignores_case }
    }

    /// Reads the rest of an escape that means the same inside brackets as outside.
    fn escaped_member(&mut self, letter: char) -> Parsed<Member> {
        let unsupported = || Unsupported(format!("this use of \"\\{letter}\""));
        let named =
            |name| Item::named(name).map(|it| Member::Item(it.negated_if(letter.is_uppercase())));
        let member = match letter {
            'd' | 'D' => named("digit"),
            's' | 'S' => named("space"),
            'w' | 'W' => named("word"),
            'p' | 'P' if self.eat("{") => {
                let is_negated = self.eat("^") != (letter == 'P');
                Item::property(self.until('}')?).map(|it| Member::Item(it.negated_if(is_negated)))
            }
            'x' if self.eat("{") => {
                let code = u32::from_str_radix(self.until('}')?, 16).ok();
                code.and_then(char::from_u32).map(Member::Character)
            }
            'x' | '0' => {
                let radix = if letter == 'x' { 16 } else { 8 };
                let digits;
                (digits, self.rest) = self.rest.split_at(
                    self.rest.chars().take(2).take_while(|it| it.is_digit(radix)).count(),
                );
                let code = u8::from_str_radix(digits, radix).unwrap_or(0);
                code.is_ascii().then_some(Member::Character(code.into()))
            }
            _ if letter.is_ascii_alphanumeric() => "tnrfaeb"
                .find(letter)
                .map(|at| Member::Character(b"\t\n\r\x0C\x07\x1B\x08"[at].into())),
            _ => Some(Member::Character(letter)),
        };
        member.ok_or_else(unsupported)
    }

    fn brackets(&mut self) -> Parsed {
        let (is_negated, mut items) = (self.eat("^"), Vec::new());
        while items.is_empty() || !self.eat("]") {
            let member = self.member()?;
            items.push(match member {
                Member::Character(first) if !self.rest.starts_with("-]") && self.eat("-") => {
                    match self.member()? {
                        Member::Character(last) if first <= last => Item::Range(first, last),
                        _ => return Err(Invalid("a range with a wrong end")),
                    }
                }
                Member::Character(character) => Item::Range(character, character),
                Member::Item(item) => item,
            });
        }
        Ok(Node::Class(Class::new(items, is_negated, self.options.ignores_case)))
    }

    fn member(&mut self) -> Parsed<Member> {
        if let Some(after) = self.rest.strip_prefix("[:") {
            let end =
                after.find(|it: char| !it.is_alphabetic() && it != '^').unwrap_or(after.len());
            if let Some(rest) = after[end..].strip_prefix(":]") {
                let name = after[..end].strip_prefix('^').unwrap_or(&after[..end]);
                let item = Item::named(name).ok_or(Invalid("an unknown class"))?;
                self.rest = rest;
                return Ok(Member::Item(item.negated_if(name.len() < end)));
            }
        }
        match self.next("an unclosed \"[\"")? {
            '\\' => self.next("a backslash at its end").and_then(|it| self.escaped_member(it)),
            character => Ok(Member::Character(character)),
        }
    }

    fn group(&mut self) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(Unsupported(format!("more than {MAX_DEPTH} levels")));
        }
        for (sign, is_behind, is_wanted) in
            [("?=", false, true), ("?!", false, false), ("?<=", true, true), ("?<!", true, false)]
        {
            if self.eat(sign) {
                return Ok(Node::Look { body: self.inside(self.options)?, is_behind, is_wanted });
            }
        }

        let name = if self.eat("?>") {
            return Ok(Node::Atomic(self.inside(self.options)?));
        } else if self.eat("?:") {
            return Ok(*self.inside(self.options)?);
        } else if self.eat("?<") {
            Some(self.until('>')?)
        } else if self.eat("?'") {
            Some(self.until('\'')?)
        } else if self.eat("?") {
            return self.group_with_options();
        } else if self.rest.starts_with('*') {
            return Err(Unsupported("a group that begins with \"(*\"".into()));
        } else {
            None
        };
        if name.is_some_and(|it| {
            !it.starts_with(|first: char| class::is_word(first) && !first.is_numeric())
        }) {
            return Err(Invalid("a group with a wrong name"));
        }
        self.names.push(name.map(String::from));
        Ok(Node::Group(self.names.len(), self.inside(self.options)?))
    }

    /// Reads `(?i:…)`, or `(?i)`, which lasts to the end of the group around it.
    fn group_with_options(&mut self) -> Parsed {
        let (mut options, mut is_on) = (self.options, true);
        loop {
            match self.next("an unclosed \"(\"")? {
                'i' => options.ignores_case = is_on,
                'x' => options.skips_space = is_on,
                's' => options.dot_matches_newline = is_on,
                'm' => options.anchors_lines = is_on,
                '-' => is_on = false,
                ':' => return Ok(Node::Sequence(vec![*self.inside(options)?])),
                ')' => {
                    self.options = options;
                    return Ok(Node::Sequence(Vec::new()));
                }
                other => {
                    return Err(Unsupported(format!("a group that begins with \"(?{other}\"")));
                }
            }
        }
    }

    /// Reads the rest of a group.
    fn inside(&mut self, options: SyntaxOptions) -> Parsed<Box<Node>> {
        let outer = std::mem::replace(&mut self.options, options);
        self.depth += 1;
        let body = self.choice()?;
        (self.options, self.depth) = (outer, self.depth - 1);
        if self.eat(")") { Ok(body.into()) } else { Err(Invalid("an unclosed \"(\"")) }
    }
}

/// jq repeats no anchor, even if it is one of several choices.
fn may_be_anchor(node: &Node) -> bool {
    match node {
        Node::Choice(choices) => choices.iter().any(may_be_anchor),
        _ => matches!(node, Node::Anchor(_) | Node::Look { .. }),
    }
}

fn any_character(with_newline: bool) -> Node {
    let others = if with_newline { Vec::new() } else { vec![Item::Range('\n', '\n')] };
    Node::Class(Class::new(others, true, false))
}
