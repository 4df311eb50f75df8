//! The SQL that compares a table with its model's full select, repairs it, and removes its
//! duplicates. No I/O.

pub mod dedupe;
pub mod drift;
