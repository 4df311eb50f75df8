//! Chooses how the stored rows that a batch may match are found, without a join to the whole table.
//!
//! | the table has | the access path |
//! | --- | --- |
//! | a key that counts up | `KeyRange`, or `ScannedPages` with no index on the key or the watermark |
//! | a unique index on the key | `RecentRowsFirst`, `RecentPagesFirst` or `HighKeysFirst` |
//! | another index on the key | `KeyRange`, which probes it, if the batch is small |
//! | none of these | `Bitmap` |

use super::bitmap;
use super::table_facts::{TableFacts, is_ranged};
use super::watermark_scan::WatermarkScan;
use crate::incremental::filter::FilterKind;
use crate::plan::AccessPath::{
    self, Bitmap, HighKeysFirst, KeyRange, NoRows, Plain, RecentPagesFirst, RecentRowsFirst,
    ScannedPages,
};
use crate::plan::layout::MappedColumn;
use crate::plan::{BatchStats, CandidateFilter, STORED};
use crate::warehouse::ValueKind;

/// A scan through a bitmap passes about this many rows in the time of one probe of an index.
const ROWS_PER_PROBE: u64 = 64;
/// If the batch holds more than one in this many of the table's rows, probing for its old keys
/// costs more than a scan.
const ROWS_PER_OLD_KEY: u64 = 16;
/// A range with up to this many values for each row of the batch is narrow enough.
const VALUES_PER_ROW: u64 = 8;
/// A bitmap is worth making if it lets at most about one row in this many pass.
const MIN_GAIN: u64 = 4;

/// The paths that narrow the table, the cheapest first.
const PREFERENCE: [AccessPath; 6] = [
    NoRows,
    ScannedPages,
    RecentPagesFirst,
    RecentRowsFirst,
    HighKeysFirst,
    Bitmap,
];

/// All that the choice depends on.
pub(super) struct Chooser<'a> {
    pub table: TableFacts<'a>,
    pub batch: &'a str,
    pub stats: &'a BatchStats,
    pub scan: Option<&'a WatermarkScan>,
    /// The scan noted every stored row that the batch can match.
    pub is_scan_complete: bool,
}

impl Chooser<'_> {
    /// The batch's stats, with the path that is chosen and its filter.
    pub fn stats_with_path(&self) -> BatchStats {
        let access_path = self.choose();
        if access_path == Plain {
            let BatchStats {
                rows,
                null_keys,
                is_too_wide_to_compare,
                ..
            } = *self.stats;
            return BatchStats {
                rows,
                null_keys,
                is_too_wide_to_compare,
                ..BatchStats::default()
            };
        }
        BatchStats {
            access_path,
            candidate_filter: self.filter(access_path),
            ..self.stats.clone()
        }
    }

    fn choose(&self) -> AccessPath {
        let is_possible = |path| path == KeyRange || self.filter(path).is_some();
        match self.table.plan.forced_path {
            Some(path) if is_possible(path) => path,
            Some(_) => Plain,
            None => PREFERENCE
                .into_iter()
                .find(|&path| self.pays(path) && is_possible(path))
                .unwrap_or(KeyRange),
        }
    }

    /// Whether a path is likely to be quicker than `KeyRange`. This changes no result.
    fn pays(&self, path: AccessPath) -> bool {
        let table_rows = self.table.plan.table.estimated_rows;
        match path {
            HighKeysFirst => {
                table_rows.is_some_and(|rows| self.stats.rows <= rows / ROWS_PER_OLD_KEY)
                    && !self.has_narrow_range()
            }
            Bitmap => {
                self.table.is_large()
                    && !self.has_narrow_range()
                    && self.bitmap_pays(table_rows.unwrap_or(0))
            }
            _ => true,
        }
    }

    fn bitmap_pays(&self, table_rows: u64) -> bool {
        let Self { table, stats, .. } = self;
        if stats.is_measured {
            let index_is_quicker =
                table.has_indexed_key() && stats.keys < table_rows / ROWS_PER_PROBE;
            !index_is_quicker && stats.keys <= table_rows.min(bitmap::MAX_BITS) / MIN_GAIN
        } else {
            let has_indexed_range = table
                .key_columns()
                .any(|mapped| is_ranged(mapped) && table.leads_index(mapped));
            !has_indexed_range && table.plan.filter.kind != FilterKind::None
        }
    }

    fn has_narrow_range(&self) -> bool {
        let Some(key) = self.table.lone_key() else {
            return false;
        };
        self.stats.bounds(&key.column.name).is_some_and(|bounds| {
            key.column.kind.is_instant()
                || bounds
                    .span
                    .is_some_and(|span| span / VALUES_PER_ROW <= self.stats.rows)
        })
    }

    /// The rows that a path reads. `None` where it would be wrong, or narrows nothing.
    fn filter(&self, path: AccessPath) -> Option<CandidateFilter> {
        let table = self.table;
        table.plan.rule.keyed()?;
        match path {
            NoRows if self.stats.is_empty => Some(rows_where("false", true)),
            ScannedPages if self.is_scan_complete => {
                let scan = self.scan?;
                // The key's range leaves fewer of the pages' rows than the scan's own condition.
                let range = table.key_columns().find_map(|mapped| self.range(mapped));
                Some(scan.pages_where(range.as_ref().unwrap_or(&scan.is_noted), true))
            }
            RecentPagesFirst if table.tries_recent_first() => self
                .scan
                .map(|scan| scan.pages_where(&scan.is_noted, false)),
            RecentRowsFirst => Some(rows_where(&self.range(table.indexed_time()?)?, false)),
            HighKeysFirst if table.has_unique_key() => Some(rows_where(&self.high_keys()?, false)),
            Bitmap => Some(rows_where(
                &bitmap::condition(table, self.batch, self.stats)?,
                true,
            )),
            _ => None,
        }
    }

    /// One old key among the new stretches the batch's range over the whole table, so this is
    /// only the range's upper end.
    fn high_keys(&self) -> Option<String> {
        let key = self
            .table
            .lone_key()
            .filter(|mapped| mapped.column.kind == ValueKind::Integer)?;
        let bounds = self.stats.bounds(&key.column.name)?;
        let rows = if self.stats.is_measured {
            self.stats.rows.to_string()
        } else {
            BatchStats::UNMEASURED_ROWS.into()
        };
        Some(format!(
            "{} between greatest({}, {high}::numeric - 2 * {rows})::bigint and {high}",
            self.stored(key),
            bounds.low,
            high = bounds.high
        ))
    }

    /// The condition that a stored row lies within the batch's values of a column.
    fn range(&self, mapped: &MappedColumn) -> Option<String> {
        Some(
            self.stats
                .bounds(&mapped.column.name)?
                .hold(&self.stored(mapped)),
        )
    }

    fn stored(&self, mapped: &MappedColumn) -> String {
        format!("{STORED}.{}", self.table.plan.layout.name(mapped))
    }
}

fn rows_where(condition: &str, is_complete: bool) -> CandidateFilter {
    CandidateFilter {
        before: String::new(),
        after: format!(" and {condition}"),
        is_complete,
    }
}
