//! How much a table holds: its rows, its distinct keys and the time that they span.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::diagnostic::Result;
use crate::incremental::Grain;
use crate::plan::{any_null, count_if, list};
use crate::sql::Dialect;
use crate::time::parse_instant;
use crate::warehouse::{Column, Reply, ValueKind};

/// A refresh's report shows the sums of this many columns.
const MAX_SUMS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSummary {
    pub rows: u64,
    /// Counted only where the rows alone cannot settle a loss.
    pub keys: Option<u64>,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// The totals of its first amounts, by column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sums: Vec<(String, String)>,
}

pub struct SummaryQuery {
    pub sql: String,
    summed: Vec<String>,
}

impl SummaryQuery {
    /// `time_column` is a catalog name, and is passed over unless `columns` has it as a time.
    ///
    /// ```sql
    /// select count(*), min(day), max(day), sum(amount) from t
    /// ```
    pub fn new(
        rows: &str,
        columns: &[Column],
        time_column: Option<&str>,
        dialect: Dialect,
    ) -> Self {
        let time = columns
            .iter()
            .find(|column| Some(column.name.as_str()) == time_column && column.kind.is_instant());
        let span = ["min", "max"].map(|end| {
            time.map_or("null".into(), |time| {
                dialect
                    .planner()
                    .iso_text(&format!("{end}({})", dialect.quote(&time.name)))
            })
        });
        let is_amount =
            |column: &&Column| matches!(column.kind, ValueKind::Decimal | ValueKind::Float);
        let summed = |column: &Column| {
            Some((
                dialect.display_name(&column.name),
                dialect.planner().sum(column)?,
            ))
        };
        let (summed, sums): (Vec<_>, Vec<_>) = columns
            .iter()
            .filter(is_amount)
            .filter_map(summed)
            .take(MAX_SUMS)
            .unzip();
        let sql = format!(
            "select count(*), {} from {rows} as t",
            list(span.into_iter().chain(sums))
        );
        Self { sql, summed }
    }

    pub fn read(&self, reply: &Reply) -> Result<TableSummary> {
        let [first, last] = [1, 2].map(|column| reply.cell(0, column).and_then(parse_instant));
        let sums = self
            .summed
            .iter()
            .zip(3..)
            .filter_map(|(name, at)| Some((name.clone(), reply.cell(0, at)?.to_owned())));
        Ok(TableSummary {
            rows: reply.count(0, 0)?,
            keys: None,
            first,
            last,
            sums: sums.collect(),
        })
    }
}

/// Counts a grain's distinct values. Each row whose NULL collides with nothing counts as one.
pub fn distinct_keys_query(rows: &str, grain: &Grain) -> String {
    let alone = if grain.nulls_collide {
        "0".into()
    } else {
        count_if(&any_null(&grain.columns))
    };
    format!(
        "select sum(greatest(n, 1)) from (select {alone} as n from {rows} as t group by {}) as held",
        list(&grain.columns)
    )
}
