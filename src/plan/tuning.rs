//! Planner settings for highwater's own statements. The user's SQL never runs under them, unless
//! it is part of one of ours.

use crate::sql::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// For a query that scans and counts.
    Counting,
    /// For joining a staged batch to its table, through an index if there is one.
    Writing,
    /// For joins that no index serves, or of rows that are newer than the table's statistics. A
    /// wrong row estimate would make a nested loop quadratic there.
    NoNestedLoops,
}

impl Tuning {
    /// Settings for one read-only query, followed by the model's `own`, which win.
    pub fn for_query(self, dialect: Dialect, own: &[String]) -> Vec<String> {
        [&dialect.planner().query_settings(self), own].concat()
    }

    /// Statements that make the settings within a transaction, until `stop`.
    pub fn start(self, dialect: Dialect) -> Vec<String> {
        dialect.planner().start_tuning(self)
    }

    /// Gives the settings the values that `start` found, which may be the user's own.
    pub fn stop(self, dialect: Dialect) -> Option<String> {
        dialect.planner().stop_tuning(self)
    }
}
