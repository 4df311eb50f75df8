//! A first pass that spares the warehouse from sorting millions of rows that have not drifted.
//!
//! Both sides are summed into buckets, by day and by a hash of the key. Only the buckets whose sums
//! differ are compared row by row.

use jiff::Timestamp;

use super::comparison::{Comparison, RowFilter};
use crate::diagnostic::Result;
use crate::plan::hash::columns_hash;
use crate::plan::{all, joined};
use crate::probe::timeline::{Between, epoch};
use crate::warehouse::Reply;

/// With more differing buckets than this, all rows are compared.
const MAX_BUCKETS: usize = 20_000;
const BUCKETS_PER_DAY: u32 = 128;
const BUCKETS_WITHOUT_TIME: u32 = 16_384;

/// The default knows nothing, and lets every row through.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BucketChecksums {
    /// The stored rows in the range, if they were counted.
    pub stored_rows: Option<u64>,
    pub is_clean: bool,
    /// Passes the rows of the buckets that differ.
    pub filter: RowFilter,
}

impl BucketChecksums {
    /// Sums both sides, where the warehouse gains by it. `near` is the model's rows in the range.
    pub fn take(
        comparison: &Comparison,
        near: &str,
        read: impl FnOnce(&str) -> Result<Reply>,
    ) -> Result<Self> {
        let Some(query) = query(comparison, near) else {
            return Ok(Self::default());
        };
        let reply = read(&query)?;
        if reply.rows.is_empty() {
            return Ok(Self {
                stored_rows: Some(0),
                is_clean: true,
                ..Self::default()
            });
        }
        let buckets: Vec<f64> = (0..reply.rows.len())
            .filter_map(|row| reply.cell(row, 0)?.parse().ok())
            .collect();
        let is_complete = reply.rows.len() <= MAX_BUCKETS;
        Ok(Self {
            stored_rows: Some(reply.count(0, 1)?),
            is_clean: reply.rows.len() == 1 && reply.cell(0, 0).is_none(),
            filter: RowFilter(is_complete.then(|| in_buckets(comparison, &buckets))),
        })
    }
}

/// A row for each bucket that differs and one for all others, each with the number of stored rows.
///
/// ```sql
/// select case when differs then bucket end, sum(sum(stored)) over ()
/// from (select bucket, …, sum(side * hash) <> 0 as differs from … group by bucket) group by 1
/// ```
fn query(comparison: &Comparison, near: &str) -> Option<String> {
    let dialect = comparison.dialect();
    let hash = columns_hash(comparison.compared().map(|mapped| &mapped.column), dialect);
    let hash = dialect.compare_sql().checksum_term(&hash)?;
    let bucket = bucket(comparison);
    let side = |rows: &str, sign| {
        format!("select {bucket} as bucket, {sign} as side, {hash} as hash from {rows} as t")
    };
    Some(format!(
        "select case when differs then bucket end, sum(sum(stored)) over ()\nfrom (\n  \
         select bucket, (count(*) - sum(side)) / 2 as stored,\n    \
         sum(side) <> 0 or sum(side * hash) <> 0 as differs\n  \
         from ({}\n    union all {}) as sides group by bucket) as buckets\ngroup by 1 limit {}",
        side(&comparison.in_range(&comparison.stored()), -1),
        side(near, 1),
        MAX_BUCKETS + 1,
    ))
}

fn in_buckets(comparison: &Comparison, buckets: &[f64]) -> String {
    let listed = format!(
        "{} in (select unnest('{{{}}}'::float8[]))",
        bucket(comparison),
        joined(buckets.iter().map(f64::to_string), ",")
    );
    let days = comparison
        .time
        .as_ref()
        .zip(days(buckets))
        .map(|(time, days)| time.within(days));
    all(days.into_iter().chain([listed]))
}

fn bucket(comparison: &Comparison) -> String {
    let dialect = comparison.dialect();
    let key = comparison
        .key
        .iter()
        .filter_map(|part| comparison.layout.column_of(part))
        .take(1);
    let hash = columns_hash(key.map(|mapped| &mapped.column), dialect);
    match &comparison.time {
        Some(time) => format!(
            "coalesce(floor({} / 86400), 'infinity') * {BUCKETS_PER_DAY} + ({hash} & {})",
            epoch(&time.sql(), dialect),
            BUCKETS_PER_DAY - 1
        ),
        None => format!("({hash} & {})::float8", BUCKETS_WITHOUT_TIME - 1),
    }
}

/// The days of the buckets, unless one holds rows with no time or is outside the common era.
fn days(buckets: &[f64]) -> Option<Between> {
    let start = |bucket: f64, later: f64| {
        let seconds = ((bucket / f64::from(BUCKETS_PER_DAY)).floor() + later) * 86_400.0;
        if seconds > -6e10 {
            Timestamp::from_second(seconds as i64).ok()
        } else {
            None
        }
    };
    let [first, last] = [f64::min, f64::max].map(|pick| buckets.iter().copied().reduce(pick));
    Some(Between {
        from: Some(start(first?, 0.0)?),
        to: Some(start(last?, 1.0)?),
    })
}
