//! What a table's size and indexes offer for finding a batch's keys.

use crate::plan::Plan;
use crate::plan::layout::MappedColumn;
use crate::sql::expression;
use crate::warehouse::ValueKind;

/// A smaller table is read in less time than it takes to avoid reading it.
const LARGE_TABLE: u64 = 100_000;

#[derive(Clone, Copy)]
pub(super) struct TableFacts<'a> {
    pub plan: &'a Plan,
}

impl<'a> TableFacts<'a> {
    pub fn is_large(self) -> bool {
        self.plan
            .table
            .estimated_rows
            .is_some_and(|rows| rows >= LARGE_TABLE)
    }

    /// The parts of the key that are plain columns.
    pub fn key_columns(self) -> impl Iterator<Item = &'a MappedColumn> {
        let key = self
            .plan
            .rule
            .keyed()
            .into_iter()
            .flat_map(|keyed| &keyed.key);
        key.filter_map(|part| self.plan.layout.column_of(part))
    }

    /// The key, if it is one column.
    pub fn lone_key(self) -> Option<&'a MappedColumn> {
        let [only] = &self.plan.rule.keyed()?.key[..] else {
            return None;
        };
        self.plan.layout.column_of(only)
    }

    pub fn leads_index(self, mapped: &MappedColumn) -> bool {
        let mut indexes = self.plan.table.indexes.iter();
        indexes.any(|index| index.columns.first() == Some(&mapped.column.name))
    }

    /// Whether an index starts with a column of the key, so that the table can be probed row by
    /// row.
    pub fn has_indexed_key(self) -> bool {
        self.key_columns().any(|mapped| self.leads_index(mapped))
    }

    /// Whether a unique index shows that a key with no NULL matches one stored row at most.
    pub fn has_unique_key(self) -> bool {
        let exact = self.key_columns().filter(|mapped| mapped.has_same_type());
        let names: Vec<_> = exact.map(|mapped| mapped.column.name.clone()).collect();
        self.plan.layout.alterations.is_empty() && self.plan.table.is_unique_within(&names)
    }

    /// Whether recent rows are tried before the key's index. A lone key that counts up has its
    /// range for that.
    pub fn tries_recent_first(self) -> bool {
        self.has_unique_key() && !self.lone_key().is_some_and(is_ranged)
    }

    /// The time column, where its index finds the recent rows to try first.
    pub fn indexed_time(self) -> Option<&'a MappedColumn> {
        let time = self.plan.layout.column(self.plan.time_column.as_ref()?)?;
        (self.tries_recent_first() && self.leads_index(time)).then_some(time)
    }

    /// The expressions whose range in the batch can narrow a read of the table.
    pub fn bounded_columns(self) -> Vec<String> {
        let Plan {
            rule,
            grains,
            layout,
            ..
        } = self.plan;
        let key = rule.keyed().into_iter().flat_map(|keyed| &keyed.key);
        let column = |sql: &String| match expression::as_truncation(sql, layout.dialect) {
            Some((_, column)) => column.to_owned(),
            None => sql.clone(),
        };
        key.chain(grains.iter().flat_map(|grain| &grain.columns))
            .map(column)
            .chain(self.indexed_time().map(|time| layout.name(time)))
            .collect()
    }
}

/// Whether a column's values tend to rise as rows arrive.
pub(super) fn is_ranged(mapped: &MappedColumn) -> bool {
    mapped.column.kind == ValueKind::Integer || mapped.column.kind.is_instant()
}
