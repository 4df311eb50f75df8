//! What makes every run cost as much as the whole table.

use super::{Facts, Fault, fault};
use crate::plan::list;
use crate::sql::Dialect;
use crate::warehouse::Table;
use crate::words::elapsed;

/// A full build that takes less than this is simpler, and always right.
const WORTH_SECONDS: f64 = 300.0;

pub fn key_not_indexed(facts: &Facts) -> Option<Fault> {
    let table = indexable_table(facts)?;
    let columns = facts.key_columns();
    let is_plain = columns.len() == facts.settings.key.len()
        && columns.iter().all(|name| table.column(name).is_some());
    if !facts.matches_by_key() || !is_plain || is_indexed(table, &columns) {
        return None;
    }
    fault(
        facts.config_place("unique_key"),
        format!(
            "no index starts with {}, so every run scans the table for matches",
            facts.key()
        ),
        index(facts.dialect(), table, &columns),
    )
}

pub fn watermark_not_indexed(facts: &Facts) -> Option<Fault> {
    let table = indexable_table(facts)?;
    let column = [table.column(facts.filter.watermark.as_ref()?)?.name.clone()];
    if is_indexed(table, &column) {
        return None;
    }
    fault(
        facts.filter_place(),
        format!(
            "no index starts with {0}, so every run scans the table for max({0})",
            column[0]
        ),
        index(facts.dialect(), table, &column),
    )
}

pub fn source_not_indexed(facts: &Facts) -> Option<Fault> {
    let (table, column) = facts.measured.scanned.as_ref()?;
    fault(
        facts.filter_place(),
        format!("no index serves the filter on {column}, so every run reads all of {table}"),
        format!(
            "create index concurrently on {table} ({column}), and compare the bare column with the cutoff"
        ),
    )
}

pub fn not_worth_it(facts: &Facts) -> Option<Fault> {
    let keeps_history =
        facts.measured.history.is_some() || facts.node().config.flag("full_refresh") == Some(false);
    // Only the warehouse can show that a rebuild would lose nothing.
    let can_be_rebuilt =
        facts.measured.table.is_some() && !keeps_history && !facts.analysis.shape.reads_stored_rows;
    let seconds = facts
        .full_build_seconds
        .filter(|seconds| *seconds < WORTH_SECONDS && can_be_rebuilt)?;
    fault(
        facts.file_place(),
        format!("its last full build took {}", elapsed(seconds)),
        "materialized='table'",
    )
}

fn indexable_table<'a>(facts: &'a Facts) -> Option<&'a Table> {
    if !facts.dialect().capabilities().has_indexes {
        return None;
    }
    facts.measured.table.as_ref()
}

fn is_indexed(table: &Table, columns: &[String]) -> bool {
    table.indexes.iter().any(|index| {
        index
            .columns
            .first()
            .is_some_and(|first| columns.contains(first))
    })
}

/// The config takes effect at the next full build, and the statement now.
fn index(dialect: Dialect, table: &Table, columns: &[String]) -> String {
    let items = list(columns.iter().map(|name| format!("'{name}'")));
    let quoted = columns.iter().map(|name| dialect.quote(name));
    format!(
        "indexes=[{{'columns': [{items}]}}], and until the next full build: create index concurrently on {} ({})",
        table.relation.label(dialect),
        list(quoted)
    )
}
