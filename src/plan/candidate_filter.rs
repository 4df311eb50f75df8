//! Finding the stored rows that a batch may match, on Postgres, without joining it to the whole table.
//!
//! | the table has | the rows are found by |
//! | --- | --- |
//! | a key that counts up | its range in the batch, among the pages that a survey noted if there is no index |
//! | a unique index on the key | trying the recent rows first, and probing the index for the rest |
//! | another index on the key | probing it, if the batch is small |
//! | none of these | a parallel scan, through a bitmap of the batch's keys |

use super::batch_stats::UNMEASURED_ROWS;
use super::layout::MappedColumn;
use super::watermark_scan::{Terrain, WatermarkScan};
use super::{BatchStats, Plan, STORED, bitmap, hash};
use crate::incremental::filter::FilterKind;
use crate::sql::{Dialect, expression};
use crate::warehouse::ValueKind;

/// A smaller table is read in less time than it takes to spare it.
const LARGE_TABLE: u64 = 100_000;
/// A scan through a bitmap passes about this many rows in the time of one probe of an index.
const ROWS_PER_PROBE: u64 = 64;
/// With a larger share of the table than one row in this many, a batch of old keys would cost more to probe than to scan for.
const ROWS_PER_OLD_KEY: u64 = 16;
/// A range with up to this many values for each row of the batch is narrow enough.
const VALUES_PER_ROW: u64 = 8;
/// A bitmap is worth making if it lets at most about one row in this many pass.
const MIN_GAIN: u64 = 4;

/// The stored rows to look among.
#[derive(Clone, Debug, PartialEq)]
pub struct CandidateFilter {
    /// A condition on the table's own rows. It is for keys with no NULL.
    condition: String,
    /// The survey's pages, if those are all that need be read.
    pages: Option<String>,
    /// No other row can match. Otherwise a unique index holds the key, and is probed for each that is not found.
    pub(crate) is_complete: bool,
}

impl CandidateFilter {
    /// Narrows a select from the table, which must end in its `where` clause.
    pub(crate) fn narrow(&self, select: &str) -> String {
        let condition = &self.condition;
        let Some(pages) = &self.pages else {
            return format!("{select} and {condition}");
        };
        // The offset keeps it a loop over the pages.
        format!(
            "select noted.* from {pages} as _hw_page, lateral (\n  \
             {select} and ctid between _hw_page._hw_first and _hw_page._hw_last and {condition} offset 0) as noted"
        )
    }
}

impl Plan {
    /// The expressions whose range in the batch narrows the look at the table.
    pub(crate) fn bounded_columns(&self) -> Vec<String> {
        let key = self.rule.keyed().into_iter().flat_map(|keyed| &keyed.key);
        let grains = self.grains.iter().flat_map(|grain| &grain.columns);
        let column = |sql: &String| {
            expression::as_truncation(sql, self.layout.dialect)
                .map_or(sql.as_str(), |(_, column)| column)
                .to_owned()
        };
        key.chain(grains)
            .map(column)
            .chain(self.indexed_window().map(|time| self.layout.name(time)))
            .collect()
    }

    /// A survey of the table, where the model's own `max()` would scan it and no index would then find the batch.
    /// `is_staged` says that its parts will be temporary tables, and not CTEs.
    pub fn watermark_scan(&self, is_staged: bool) -> Option<WatermarkScan> {
        let watermark = self
            .layout
            .column(self.filter.watermark.as_ref()?)
            .filter(|mapped| is_ranged(mapped))?;
        // Altering a column moves the rows.
        if !self.is_large()
            || !self.table.is_plain
            || !self.table.has_row_addresses
            || self.leads_index(watermark)
            || !self.layout.alterations.is_empty()
        {
            return None;
        }
        // Only a batch that has been measured can show that it lies above a floor.
        let floored = self
            .key_slots()
            .filter(|mapped| is_staged && !self.has_indexed_key() && is_ranged(mapped));
        let key: Vec<_> = floored.filter(|mapped| mapped.has_same_type()).collect();
        if key.is_empty() && !self.tries_recent_first() {
            return None;
        }
        let terrain = Terrain {
            table: &self.table.relation,
            estimated_rows: self.table.estimated_rows?,
            columns: [watermark]
                .into_iter()
                .chain(key)
                .map(|mapped| self.layout.name(mapped))
                .collect(),
            window_seconds: self
                .filter
                .window
                .seconds
                .filter(|_| watermark.column.kind.is_instant()),
        };
        WatermarkScan::new(
            &terrain,
            &self.select,
            if is_staged { "pg_temp._hw_" } else { "_hw_" },
        )
    }

    /// `None` leaves it to the key's range and the planner.
    pub(crate) fn candidate_filter(
        &self,
        batch: &str,
        stats: &BatchStats,
        watermark_scan: Option<&WatermarkScan>,
    ) -> Option<CandidateFilter> {
        self.rule
            .keyed()
            .filter(|_| self.layout.dialect == Dialect::Postgres)?;
        let complete = |condition| CandidateFilter {
            condition,
            pages: None,
            is_complete: true,
        };
        if stats.is_empty {
            return Some(complete("false".into()));
        }
        let surveyed =
            watermark_scan.and_then(|watermark_scan| self.surveyed_rows(stats, watermark_scan));
        let recent = || {
            self.recent_rows(stats).map(|condition| CandidateFilter {
                condition,
                pages: None,
                is_complete: false,
            })
        };
        surveyed
            .or_else(recent)
            .or_else(|| self.bitmap(batch, stats).map(complete))
    }

    fn surveyed_rows(
        &self,
        stats: &BatchStats,
        watermark_scan: &WatermarkScan,
    ) -> Option<CandidateFilter> {
        // The key's range leaves fewer of the pages' rows than the floors do.
        let range = self
            .key_slots()
            .find_map(|mapped| self.range(mapped, stats))
            .filter(|_| stats.is_scan_complete);
        (stats.is_scan_complete || self.tries_recent_first()).then(|| CandidateFilter {
            condition: range.unwrap_or_else(|| watermark_scan.is_noted.clone()),
            pages: Some(watermark_scan.pages.clone()),
            is_complete: stats.is_scan_complete,
        })
    }

    /// The condition for the rows to try first, which an index can serve.
    fn recent_rows(&self, stats: &BatchStats) -> Option<String> {
        if let Some(time) = self.indexed_window() {
            return self.range(time, stats);
        }
        // One old key among the new stretches the range over the whole table, so only its upper end is read.
        let key = self
            .lone_key()
            .filter(|mapped| mapped.column.kind == ValueKind::Integer && self.is_key_proven())?;
        let is_few = stats.rows <= self.table.estimated_rows? / ROWS_PER_OLD_KEY;
        let bounds = stats
            .bounds(&key.column.name)
            .filter(|_| is_few && !self.has_narrow_range(stats))?;
        let rows = if stats.is_measured {
            stats.rows.to_string()
        } else {
            UNMEASURED_ROWS.into()
        };
        let (stored, low, high) = (self.stored(key), &bounds.low, &bounds.high);
        Some(format!(
            "{stored} between greatest({low}, {high}::numeric - 2 * {rows})::bigint and {high}"
        ))
    }

    fn has_narrow_range(&self, stats: &BatchStats) -> bool {
        self.lone_key().is_some_and(|key| {
            stats.bounds(&key.column.name).is_some_and(|bounds| {
                key.column.kind.is_instant()
                    || bounds
                        .span
                        .is_some_and(|span| span / VALUES_PER_ROW <= stats.rows)
            })
        })
    }

    /// The condition of a bitmap, where the table must be scanned and few of its rows can match.
    fn bitmap(&self, batch: &str, stats: &BatchStats) -> Option<String> {
        let has_narrow_range = self.has_narrow_range(stats);
        let table_rows = self.table.estimated_rows.unwrap_or(0);
        let (is_served_by_index, is_much_of_table) = match stats.is_measured {
            true => (
                self.has_indexed_key() && stats.keys < table_rows / ROWS_PER_PROBE,
                stats.keys > table_rows.min(bitmap::MAX_BITS) / MIN_GAIN,
            ),
            false => (
                self.key_slots()
                    .any(|mapped| is_ranged(mapped) && self.leads_index(mapped)),
                self.filter.kind == FilterKind::None,
            ),
        };
        let key: Vec<_> = self
            .key_slots()
            .filter(|mapped| mapped.has_same_type() && hash::is_quick(&mapped.column))
            .collect();
        let is_possible = !key.is_empty() && self.layout.alterations.is_empty();
        (is_possible
            && self.is_large()
            && !has_narrow_range
            && !is_served_by_index
            && !is_much_of_table)
            .then(|| {
                bitmap::condition(
                    &key,
                    &self.table.relation.to_string(),
                    batch,
                    stats.is_measured.then_some(stats.keys),
                )
            })
    }

    /// Whether a unique index shows that a key with no NULL matches one stored row at most, and can find it.
    fn is_key_proven(&self) -> bool {
        let names: Vec<_> = self
            .key_slots()
            .filter(|mapped| mapped.has_same_type())
            .map(|mapped| mapped.column.name.clone())
            .collect();
        self.layout.alterations.is_empty() && self.table.is_unique_within(&names)
    }

    /// Whether an index starts with a column of the key, so that the table can be probed row by row.
    pub fn has_indexed_key(&self) -> bool {
        self.key_slots().any(|mapped| self.leads_index(mapped))
    }

    /// Whether the rows recent in time are tried before the key's index. A lone key that counts up has its range for that.
    fn tries_recent_first(&self) -> bool {
        self.is_key_proven() && !self.lone_key().is_some_and(is_ranged)
    }

    /// The time column, where its index finds the recent rows to try first.
    fn indexed_window(&self) -> Option<&MappedColumn> {
        let time = self.layout.column(self.time_column.as_ref()?)?;
        (self.tries_recent_first() && self.leads_index(time)).then_some(time)
    }

    fn key_slots(&self) -> impl Iterator<Item = &MappedColumn> {
        self.rule
            .keyed()
            .into_iter()
            .flat_map(|keyed| &keyed.key)
            .filter_map(|part| self.layout.column_of(part))
    }

    fn lone_key(&self) -> Option<&MappedColumn> {
        self.key_slots()
            .next()
            .filter(|_| self.rule.keyed().is_some_and(|keyed| keyed.key.len() == 1))
    }

    /// The condition that a stored row lies within the batch's values of a column.
    fn range(&self, mapped: &MappedColumn, stats: &BatchStats) -> Option<String> {
        Some(
            stats
                .bounds(&mapped.column.name)?
                .hold(&self.stored(mapped)),
        )
    }

    fn leads_index(&self, mapped: &MappedColumn) -> bool {
        self.table
            .indexes
            .iter()
            .any(|index| index.columns.first() == Some(&mapped.column.name))
    }

    fn is_large(&self) -> bool {
        self.table
            .estimated_rows
            .is_some_and(|rows| rows >= LARGE_TABLE)
    }

    fn stored(&self, mapped: &MappedColumn) -> String {
        format!("{STORED}.{}", self.layout.name(mapped))
    }
}

fn is_ranged(mapped: &MappedColumn) -> bool {
    mapped.column.kind == ValueKind::Integer || mapped.column.kind.is_instant()
}
