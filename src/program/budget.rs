//! Limits the work that a number or a path from a body can cause in one run of a program.

use std::cell::Cell;

use jaq_json::{Error, Val};

use super::output;

/// The most bytes that a run may make by repeating strings and padding arrays.
const MAX_FILLER: usize = 16 << 20;

/// A loop's state is checked each time that it may have grown by so many levels: far fewer than
/// would overflow the stack, and a prime, so that an inner loop does not take every check.
const LEVELS: usize = 4093;

thread_local! {
    static FILLER: Cell<usize> = const { Cell::new(0) };
    static UNCHECKED: Cell<usize> = const { Cell::new(0) };
}

/// Starts the budget of a new run.
pub fn reset() {
    FILLER.set(0);
    UNCHECKED.set(0);
}

pub fn fill(bytes: usize) -> Result<(), Error> {
    let spent = FILLER.get().saturating_add(bytes);
    if spent > MAX_FILLER {
        return Err(Error::str(format_args!(
            "more than {MAX_FILLER} bytes of repeats and padding"
        )));
    }
    FILLER.set(spent);
    Ok(())
}

/// Records that a value was stored `levels` deep.
pub fn nest(levels: usize) {
    // Paths as short as programs usually write are covered by the count of steps.
    UNCHECKED.set(UNCHECKED.get() + levels.saturating_sub(3));
}

/// `reduce` and `foreach` can nest their state once more for each element of a body.
pub fn step(state: &Val) -> Result<(), Error> {
    let is_due = UNCHECKED.get() + 1 >= LEVELS;
    UNCHECKED.set(if is_due { 0 } else { UNCHECKED.get() + 1 });
    if is_due { output::check_depth(state).map_err(Error::str) } else { Ok(()) }
}
