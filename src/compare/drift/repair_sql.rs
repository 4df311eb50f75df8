//! The statements that give a table the rows that a comparison found it to lack.

use super::{Comparison, Paired};
use crate::plan::{BATCH, BatchStats, Change, Keyed, Rule, STORED, all, list};
use crate::probe::timeline::TimeColumn;

pub struct RepairSql<'a> {
    pub comparison: &'a Comparison,
    pub paired: &'a Paired,
    /// Rows that the model no longer gives may go.
    pub deletes: bool,
    /// The catalog names of the columns that an update leaves as they are.
    pub preserved: &'a [String],
}

impl RepairSql<'_> {
    /// Without `deletes`, a key that would lose a row is left alone: which of its rows changed cannot be told.
    fn keys(&self, condition: &str) -> String {
        let is_allowed = if self.deletes {
            "true"
        } else {
            "_hw_gone = _hw_changed"
        };
        format!(
            "(select * from {} as k where {is_allowed} and {condition})",
            self.paired.keys
        )
    }

    /// The rows to write: all that the model gives for each key that is mended.
    pub fn batch_select(&self) -> String {
        self.comparison
            .having_keys(&self.paired.fresh, &self.keys("true"))
    }

    /// The rows to insert, update and delete, and the number of keys that the batch holds more than once.
    pub fn count_query(&self, batch: &str) -> String {
        format!(
            "select sum(_hw_come - _hw_changed), sum(_hw_changed), sum(_hw_gone - _hw_changed),\n  \
             (select count(*) from (select 1 as one from {batch} as b where {} group by {} having count(*) > 1) as repeated)\n\
             from {} as k",
            all(self.lone_key().map(|part| format!("({part}) is not null"))),
            list(self.comparison.groups()),
            self.keys("true"),
        )
    }

    fn lone_key(&self) -> Option<&String> {
        self.comparison
            .key
            .first()
            .filter(|_| self.comparison.key.len() == 1)
    }

    /// With `in_place`, which needs a batch of unique keys, changed rows are updated and not replaced.
    pub fn statements(&self, batch: &str, in_place: bool) -> Vec<String> {
        let comparison = self.comparison;
        let replaced = match (in_place, self.lone_key()) {
            (false, _) => self.keys("true"),
            (true, Some(_)) => self.keys("(_hw_gone > _hw_changed or _hw_k0 is null)"),
            (true, None) => self.keys("_hw_gone > _hw_changed"),
        };
        // A period that stands in for a key may reach past the range.
        let range = comparison.key.is_empty().then(|| comparison.range());
        let deletes = comparison.key_matchings().into_iter().map(|matching| {
            format!(
                "delete from {} as {STORED}\nusing {replaced} as {BATCH}\nwhere {} and exists (select 1 from {replaced} as {BATCH} where {})",
                comparison.table,
                all([&matching.condition].into_iter().chain(&range)),
                matching.rows,
            )
        });
        let written = comparison
            .layout
            .written()
            .map(|mapped| mapped.column.name.clone());
        let updates = Some(
            written
                .filter(|name| !self.preserved.contains(name))
                .collect(),
        );
        let keyed = Keyed {
            updates,
            ..Keyed::replacing(comparison.key.clone())
        };
        let rule = if in_place {
            Rule::Keyed(keyed)
        } else {
            Rule::Append
        };
        let (layout, table) = (&comparison.layout, &comparison.table);
        deletes
            .chain(
                Change {
                    layout,
                    rule: &rule,
                    table,
                    batch,
                    stats: &BatchStats::default(),
                }
                .statements(false),
            )
            .collect()
    }

    /// Whether the batch would raise the watermark.
    pub fn overtakes_query(&self, batch: &str, watermark: &TimeColumn) -> String {
        let (column, table) = (watermark.sql(), &self.comparison.table);
        format!(
            "select (select max({column}) from {batch} as b), (select max({column}) from {table} as t)"
        )
    }
}

impl Comparison {
    /// Counts the model's rows outside the range whose watermark lies within `waiting`.
    pub fn waiting_outside_query(&self, fresh: &str, waiting: &str) -> String {
        format!(
            "select count(*) from {fresh} as t where {waiting} and not coalesce({}, false)",
            self.range()
        )
    }
}
