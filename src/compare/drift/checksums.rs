//! A first pass on Postgres, which spares it from sorting or hashing millions of rows that have not drifted.
//!
//! Both sides are summed into cells, by day and by a hash of the key. Only the cells whose sums differ are compared
//! row by row. Snowflake needs no such help, and would pay twice for the select.

use jiff::Timestamp;

use super::Comparison;
use crate::plan::hash::columns_hash;
use crate::plan::{all, joined};
use crate::probe::timeline::{Between, epoch};
use crate::sql::Dialect;
use crate::warehouse::Reply;

/// With more differing cells than this, the rows are compared without a sieve.
const MAX_CELLS: usize = 20_000;
const CELLS_PER_DAY: u32 = 128;
const CELLS_WITHOUT_TIME: u32 = 16_384;

/// The default lets every row through.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BucketChecksums {
    /// The stored rows in the range, if they were counted.
    pub stored_rows: Option<u64>,
    cells: Option<Vec<f64>>,
}

impl BucketChecksums {
    /// `near` is the model's rows in the range.
    pub fn query(comparison: &Comparison, near: &str) -> Option<String> {
        if comparison.dialect() != Dialect::Postgres {
            return None;
        }
        // The second hash keeps two rows from trading values unseen within a sum.
        let hash = columns_hash(
            comparison.compared().map(|mapped| &mapped.column),
            Dialect::Postgres,
        );
        let side = |rows: &str, sign| {
            format!(
                "select {} as cell, {sign} as side, hashint8({hash}) as hash from {rows} as t",
                cell(comparison)
            )
        };
        Some(format!(
            "select case when differs then cell end, sum(sum(stored)) over ()\nfrom (\n  \
             select cell, (count(*) - sum(side)) / 2 as stored, sum(side) <> 0 or sum(side * (hash >> 1)) <> 0 as differs\n  \
             from ({}\n    union all {}) as sides group by cell) as cells\ngroup by 1 limit {}",
            side(&comparison.in_range(&comparison.stored()), -1),
            side(near, 1),
            MAX_CELLS + 1,
        ))
    }

    pub fn read(reply: &Reply) -> Self {
        let cells = (0..reply.rows.len()).filter_map(|row| reply.cell(row, 0)?.parse().ok());
        Self {
            stored_rows: Some(reply.count_or_zero(0, 1)),
            cells: (reply.rows.len() <= MAX_CELLS).then(|| cells.collect()),
        }
    }

    pub fn is_clean(&self) -> bool {
        self.cells.as_ref().is_some_and(Vec::is_empty)
    }

    /// The rows in the cells that differ.
    pub(super) fn apply(&self, comparison: &Comparison, rows: &str) -> String {
        let Some(cells) = &self.cells else {
            return rows.to_owned();
        };
        let listed = format!(
            "{} in (select unnest('{{{}}}'::float8[]))",
            cell(comparison),
            joined(cells.iter().map(f64::to_string), ",")
        );
        let days = comparison
            .time
            .as_ref()
            .zip(days(cells))
            .map(|(time, days)| time.within(days));
        format!(
            "(select * from {rows} as t where {})",
            all(days.into_iter().chain([listed]))
        )
    }
}

fn cell(comparison: &Comparison) -> String {
    let key = comparison
        .key
        .iter()
        .filter_map(|part| comparison.layout.column_of(part))
        .take(1);
    let hash = columns_hash(key.map(|mapped| &mapped.column), Dialect::Postgres);
    match &comparison.time {
        Some(time) => format!(
            "coalesce(floor({} / 86400), 'infinity') * {CELLS_PER_DAY} + ({hash} & {})",
            epoch(&time.sql(), Dialect::Postgres),
            CELLS_PER_DAY - 1
        ),
        None => format!("({hash} & {})::float8", CELLS_WITHOUT_TIME - 1),
    }
}

/// The days that the cells lie in, unless one holds rows with no time or one outside the common era.
fn days(cells: &[f64]) -> Option<Between> {
    let start = |cell: f64, later: f64| {
        let seconds = ((cell / f64::from(CELLS_PER_DAY)).floor() + later) * 86_400.0;
        Timestamp::from_second(seconds as i64)
            .ok()
            .filter(|_| seconds > -6e10)
    };
    let [first, last] = [f64::min, f64::max].map(|pick| cells.iter().copied().reduce(pick));
    Some(Between {
        from: Some(start(first?, 0.0)?),
        to: Some(start(last?, 1.0)?),
    })
}
