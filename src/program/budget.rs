//! Bounds on what a number or a path from a body can make one run of a program do.

use std::cell::Cell;

use jaq_json::{Error, Val};

use super::output;

/// The bytes that may be made of next to nothing: by repeating a string, or padding an array.
const MAX_FILLER: usize = 16 << 20;

/// A loop's state is checked each time that it may have grown by so many levels: far fewer than
/// would overflow the stack, and a prime, so that an inner loop does not take every check.
const LEVELS: usize = 4093;

thread_local! {
    static FILLER: Cell<usize> = const { Cell::new(0) };
    static UNCHECKED: Cell<usize> = const { Cell::new(0) };
}

/// Before each run.
pub fn reset() {
    FILLER.set(0);
    UNCHECKED.set(0);
}

pub fn fill(bytes: usize) -> Result<(), Error> {
    let spent = Some(FILLER.get().saturating_add(bytes)).filter(|&spent| spent <= MAX_FILLER);
    let too_much =
        || Error::str(format_args!("more than {MAX_FILLER} bytes of repeats and padding"));
    spent.map(|spent| FILLER.set(spent)).ok_or_else(too_much)
}

/// Hears that a value was put so many levels down.
pub fn nest(levels: usize) {
    // The steps themselves count for paths as short as programs spell them.
    UNCHECKED.set(UNCHECKED.get() + levels.saturating_sub(3));
}

/// `reduce` and `foreach` can nest their state once more for each element of a body.
pub fn step(state: &Val) -> Result<(), Error> {
    let is_due = UNCHECKED.get() + 1 >= LEVELS;
    UNCHECKED.set(if is_due { 0 } else { UNCHECKED.get() + 1 });
    if is_due { output::check_depth(state).map_err(Error::str) } else { Ok(()) }
}
