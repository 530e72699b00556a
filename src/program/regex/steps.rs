//! Compiles the tree of a pattern into steps for the matcher.

use super::class::{Class, Item};
use super::parse::{self, Anchor, Node, PatternError, SyntaxOptions, UNBOUNDED};
use crate::program::meter;

/// A matcher has numbered registers. Group `n` has its start in register `2 * n`, and its end in the
/// next one. A step's number, such as `exit`, says where to go on.
pub enum Step {
    Text(String),
    FoldedText(String),
    /// Takes as many characters of the class as it can, and gives them back one by one.
    Run {
        class: Class,
        min: usize,
        max: usize,
    },
    Anchor(Anchor),
    /// Goes on, and tries the other step if that fails.
    Fork(usize),
    Jump(usize),
    /// Stores the position in a register.
    Mark(usize),
    /// Ends a group that began at the position in the register `mark`.
    Capture {
        group: usize,
        mark: usize,
    },
    ResetCount(usize),
    /// Decides whether to run the steps that follow once more.
    Loop {
        count: usize,
        min: usize,
        max: usize,
        is_greedy: bool,
        exit: usize,
    },
    /// Ends one turn of the loop at the step `head`.
    Again {
        count: usize,
        mark: usize,
        head: usize,
    },
    /// Each of these two matches the steps that follow by themselves, up to their `Done`.
    Atomic {
        exit: usize,
    },
    Look {
        behind: Option<usize>,
        is_wanted: bool,
        exit: usize,
    },
    BackReference {
        group: usize,
        ignores_case: bool,
    },
    Done,
}

pub struct Regex {
    pub(super) steps: Vec<Step>,
    pub(super) registers: usize,
    /// Every match has this text.
    pub(super) required: String,
    /// Whether the first step is a `Run` with no upper bound, and nothing later depends on its start.
    /// If a search fails there, it also fails from each later place within the run.
    pub(super) begins_with_run: bool,
    /// This has the name of each group, from the first on.
    pub names: Vec<Option<String>>,
}

impl Regex {
    pub fn new(pattern: &[u8], options: SyntaxOptions) -> Result<Self, PatternError> {
        let parse::Tree { root, names, has_back_references } = parse::parse(pattern, options)?;
        let (registers, required) = (2 * (names.len() + 1), required(&root).into());
        let mut regex =
            Self { steps: Vec::new(), registers, required, begins_with_run: false, names };
        regex.add(root);
        regex.steps.push(Step::Done);
        regex.begins_with_run =
            matches!(regex.first_step(), Step::Run { max: UNBOUNDED, .. }) && !has_back_references;
        Ok(regex)
    }

    /// Returns the first step that looks at the text.
    pub(super) fn first_step(&self) -> &Step {
        self.steps.iter().find(|step| !matches!(step, Step::Mark(_))).unwrap_or(&Step::Done)
    }

    fn register(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }

    /// Adds a step that is filled in later, and returns its number.
    fn reserve(&mut self) -> usize {
        self.steps.push(Step::Done);
        self.steps.len() - 1
    }

    fn add(&mut self, node: Node) {
        meter::spend(2);
        let step = match node {
            Node::Text(text) => Step::Text(text),
            Node::FoldedText(text) => Step::FoldedText(text),
            Node::Class(class) => Step::Run { class, min: 1, max: 1 },
            Node::Anchor(anchor) => Step::Anchor(anchor),
            Node::BackReference { group, ignores_case } => {
                Step::BackReference { group, ignores_case }
            }
            Node::Sequence(nodes) => return nodes.into_iter().for_each(|node| self.add(node)),
            Node::Choice(choices) => return self.add_choice(choices),
            Node::Group(group, body) => {
                let mark = self.register();
                self.steps.push(Step::Mark(mark));
                self.add(*body);
                Step::Capture { group, mark }
            }
            Node::Atomic(body) => return self.add_alone(*body, |exit| Step::Atomic { exit }),
            Node::Look { body, is_behind, is_wanted } => {
                let behind = is_behind.then(|| most_characters(&body));
                return self.add_alone(*body, |exit| Step::Look { behind, is_wanted, exit });
            }
            Node::Repeat { body, min, max, is_greedy } => match (*body, is_greedy) {
                (Node::Class(class), true) => Step::Run { class, min, max },
                (Node::Text(text), true) if text.chars().count() == 1 => {
                    let items = text.chars().map(|it| Item::Range(it, it)).collect();
                    Step::Run { class: Class::new(items, false, false), min, max }
                }
                (body, _) => {
                    let (count, mark) = (self.register(), self.register());
                    self.steps.push(Step::ResetCount(count));
                    let head = self.reserve();
                    self.steps.push(Step::Mark(mark));
                    self.add(body);
                    self.steps[head] =
                        Step::Loop { count, min, max, is_greedy, exit: self.steps.len() + 1 };
                    Step::Again { count, mark, head }
                }
            },
        };
        self.steps.push(step);
    }

    fn add_choice(&mut self, mut choices: Vec<Node>) {
        let (last, mut jumps) = (choices.pop(), Vec::new());
        for choice in choices {
            let fork = self.reserve();
            self.add(choice);
            jumps.push(self.reserve());
            self.steps[fork] = Step::Fork(self.steps.len());
        }
        last.into_iter().for_each(|choice| self.add(choice));
        jumps.into_iter().for_each(|jump| self.steps[jump] = Step::Jump(self.steps.len()));
    }

    fn add_alone(&mut self, body: Node, head: impl FnOnce(usize) -> Step) {
        let number = self.reserve();
        self.add(body);
        self.steps.push(Step::Done);
        self.steps[number] = head(self.steps.len());
    }
}

impl Drop for Regex {
    fn drop(&mut self) {
        while self.steps.pop().is_some() {
            meter::spend(1);
        }
    }
}

/// Returns the longest text that every match of `node` has.
fn required(node: &Node) -> &str {
    match node {
        Node::Text(text) => text,
        Node::Sequence(nodes) => nodes.iter().map(required).max_by_key(|it| it.len()).unwrap_or(""),
        Node::Group(_, body) | Node::Atomic(body) | Node::Repeat { body, min: 1.., .. } => {
            required(body)
        }
        _ => "",
    }
}

fn most_characters(node: &Node) -> usize {
    meter::spend(1);
    match node {
        Node::Text(text) | Node::FoldedText(text) => text.chars().count(),
        Node::Class(_) => 1,
        Node::Anchor(_) | Node::Look { .. } => 0,
        Node::Sequence(nodes) => nodes.iter().map(most_characters).fold(0, usize::saturating_add),
        Node::Choice(nodes) => nodes.iter().map(most_characters).max().unwrap_or(0),
        Node::Repeat { body, max, .. } => most_characters(body).saturating_mul(*max),
        Node::Group(_, body) | Node::Atomic(body) => most_characters(body),
        Node::BackReference { .. } => UNBOUNDED,
    }
}
