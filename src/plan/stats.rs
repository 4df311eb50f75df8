//! What is known of a batch's rows, and so which stored rows need not be read.

use super::AccessPath;

/// The default knows nothing, and assumes the worst.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchStats {
    /// The batch is staged and analysed, so the planner knows its size.
    pub is_measured: bool,
    pub is_empty: bool,
    pub rows: u64,
    /// Its distinct keys, or a few less.
    pub keys: u64,
    /// No two rows of the batch share a key.
    pub has_unique_keys: bool,
    /// The parts of the key, by position, that are NULL in no row.
    pub never_null: Vec<usize>,
    /// Rows with a NULL in the key.
    pub null_keys: u64,
    /// Joining whole rows would write more to disk than the server allows, so matches are written
    /// uncompared, as in dbt.
    pub is_too_wide_to_compare: bool,
    pub bounds: Vec<Bounds>,
    pub access_path: AccessPath,
    pub candidate_filter: Option<CandidateFilter>,
}

impl BatchStats {
    /// These stand for the facts of a batch that is not staged: its row count, and whether no key
    /// repeats or holds a NULL. A warehouse that uses them defines the CTE `_hw_stats`.
    pub const UNMEASURED_ROWS: &str = "(select _hw_rows from _hw_stats)";
    pub const UNMEASURED_IS_SIMPLE: &str = "(select _hw_is_simple from _hw_stats)";

    pub fn bounds(&self, column: &str) -> Option<&Bounds> {
        self.bounds.iter().find(|bounds| bounds.column == column)
    }
}

/// The least and greatest value of a column, as SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    pub column: String,
    pub low: String,
    pub high: String,
    /// How far apart they are, if they are integers and have been measured.
    pub span: Option<u64>,
}

impl Bounds {
    /// The condition that a value lies within them.
    pub fn hold(&self, value: &str) -> String {
        format!("{value} between {} and {}", self.low, self.high)
    }
}

/// The stored rows that an access path looks among. It serves keys with no NULL.
#[derive(Clone, Debug, PartialEq)]
pub struct CandidateFilter {
    /// SQL to put before and after a select from the table that ends in its `where` clause.
    pub before: String,
    pub after: String,
    /// No other row can match. Otherwise a unique index is probed for each key that is not found.
    pub is_complete: bool,
}

impl CandidateFilter {
    pub fn narrow(&self, select: &str) -> String {
        format!("{}{select}{}", self.before, self.after)
    }
}
