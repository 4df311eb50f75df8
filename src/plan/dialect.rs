//! The SQL of a write, and of the questions before it, that each warehouse spells in its own way.

use super::change::{Matching, Term};
use super::hash::Typed;
use super::{BatchStats, Change, Keyed, Plan, Tuning, Unstaged};
use crate::warehouse::Column;

pub trait PlanDialect: Sync {
    /// The keyword, with its space, that makes a CTE run once. Empty if there is none.
    fn materialized(&self) -> &'static str;

    /// The ways to match the parts of a key. Each row of the batch falls under exactly one.
    fn matchings(&self, terms: &[Term], is_measured: bool) -> Vec<Matching>;

    /// The condition that one of the columns differs between two rows, to the last byte.
    fn differs(&self, columns: &[Compared]) -> String;

    /// One statement that updates the stored rows that meet a condition in `matches` and also
    /// `differs`, and inserts the rows of the batch that match none.
    fn merge(&self, change: &Change, keyed: &Keyed, matches: &[String], differs: &str) -> String;

    /// A value in a form that can be grouped, and that is equal on two rows when they hold the
    /// same. Floats are cut to nine digits.
    fn comparable(&self, value: &str, column: &Column) -> String;

    /// A 64-bit hash of the values, NULLs included, that differs when their content does.
    fn content_hash(&self, values: &[Typed]) -> String;

    /// An aggregate that counts distinct values faster than grouping does, if there is one. It may
    /// count too few, so it can show that there is no duplicate, but not that there is one.
    fn quick_count_distinct(&self, values: &[Typed]) -> Option<String>;

    /// A condition that `value` is among those of a small `select`, if the planner can push such a
    /// condition down into a view, where it cannot push a join.
    fn pushable_in(&self, value: &str, column: &Column, select: &str) -> Option<String>;

    /// The sum of an amount, if its type can be summed.
    fn sum(&self, column: &Column) -> Option<String>;

    /// A time as ISO text, whatever the session's settings.
    fn iso_text(&self, time: &str) -> String;

    /// A time with an offset, from its ISO text.
    fn instant(&self, text: &str) -> String;

    /// What follows `set data type …` so that a column keeps its exact values. May be empty.
    fn conversion(&self, column: &str, data_type: &str) -> String;

    /// One name for the types that dbt's driver cannot tell apart.
    fn type_family<'a>(&self, name: &'a str) -> &'a str;

    /// See the methods of `Tuning`. A warehouse with no planner settings gives nothing.
    fn query_settings(&self, tuning: Tuning) -> Vec<String>;

    fn start_tuning(&self, tuning: Tuning) -> Vec<String>;

    fn stop_tuning(&self, tuning: Tuning) -> Option<String>;

    /// A batch of any select, for queries that cannot stage it.
    fn unstaged(&self, select: &str) -> Unstaged;

    /// The same for a plan's batch, with the facts and the access path that need no measuring.
    fn unstaged_batch(&self, plan: &Plan) -> (Unstaged, BatchStats);
}

/// A column's value in a stored row and in a row of the batch.
pub struct Compared<'a> {
    pub column: &'a Column,
    pub stored: String,
    pub incoming: String,
}
