//! Bounds on the depth, work and sizes of one rendering, so that a runaway template is refused.

use std::cell::Cell;

use super::fail;
use crate::diagnostic::{Diagnostic, Result};

/// Limits the nesting of macro calls and of values. Python's own recursion limit is lower.
const MAX_DEPTH: usize = 250;
const MAX_STEPS: usize = 20_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_ITEMS: usize = 1_000_000;
const BYTES_PER_STEP: usize = 64;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static STEPS: Cell<usize> = const { Cell::new(0) };
    /// Sticky, so that exceeding the limit inside `==` or `Display`, which cannot return an error,
    /// still ends the rendering.
    static WENT_TOO_DEEP: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` one level deeper. The outermost call resets the budget of steps.
pub fn nested<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }

    let outer = Restore(DEPTH.replace(DEPTH.get() + 1));
    if outer.0 == 0 {
        STEPS.set(0);
        WENT_TOO_DEEP.set(false);
    } else if outer.0 >= MAX_DEPTH {
        WENT_TOO_DEEP.set(true);
    }
    spend(1)?;
    let result = with_stack(work)?;
    spend(0).map(|()| result)
}

/// Runs `work` with room for its frames, on a new stack if this one is nearly full.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, work)
}

pub fn spend(steps: usize) -> Result<()> {
    if DEPTH.get() == 0 {
        return Ok(());
    }
    STEPS.set(STEPS.get().saturating_add(steps));
    if WENT_TOO_DEEP.get() {
        Err(Diagnostic::project(format!(
            "macro calls or values are nested over {MAX_DEPTH} deep"
        ))
        .hint("look for a macro that calls itself without end, or a list that holds itself"))
    } else if STEPS.get() > MAX_STEPS {
        Err(Diagnostic::project(format!(
            "rendering takes over {} million steps",
            MAX_STEPS / 1_000_000
        ))
        .hint("look for a loop that runs far more often than was meant"))
    } else {
        Ok(())
    }
}

/// Charges for the bytes that an infallible operation processes. If that exhausts the budget, the
/// next step fails.
pub fn count_bytes(bytes: usize) {
    spend(bytes / BYTES_PER_STEP).ok();
}

/// Checks the size of a text that is read or made, and charges for it.
pub fn spend_text(bytes: usize) -> Result<()> {
    check_text_size(bytes)?;
    spend(bytes / BYTES_PER_STEP)
}

pub fn check_text_size(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return fail(format!(
            "rendering makes a text of over {} MiB",
            MAX_TEXT_BYTES >> 20
        ));
    }
    Ok(())
}

/// Checks the size of a collection that is read or made, and charges for it.
pub fn spend_items(count: usize) -> Result<()> {
    check_item_count(count)?;
    spend(count)
}

pub fn check_item_count(count: usize) -> Result<()> {
    if count > MAX_ITEMS {
        return fail(format!(
            "rendering makes a collection of over {MAX_ITEMS} items"
        ));
    }
    Ok(())
}
