//! Where a table of a fixed size keeps a key.

/// A key that finds no place among this many counts as not fitting.
const MAX_PLACES: usize = 128;

/// Returns the places where a table of `size` entries may keep `key`, in the order to try them.
pub fn places(key: u64, size: usize) -> impl Iterator<Item = usize> + Clone {
    (0..size.min(MAX_PLACES)).map(move |step| (key as usize % size + step) % size)
}
