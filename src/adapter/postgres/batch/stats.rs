//! Measures a batch, so that Postgres can read less of the table.

use std::collections::BTreeSet;

use super::access_path::Chooser;
use super::table_facts::TableFacts;
use super::watermark_scan::WatermarkScan;
use crate::adapter::postgres::settings::under;
use crate::adapter::postgres::{DIALECT, hash};
use crate::diagnostic::Result;
use crate::plan::{
    BatchStats, Bounds, Keyed, Layout, Plan, UNSTAGED_BATCH, Unstaged, any_null, count_if, list,
};
use crate::warehouse::{Column, Reply, ValueKind};

/// A batch up to this size is joined within `work_mem`.
const MAX_UNSPILLED_BYTES: u64 = 16 << 20;
/// A join that spills writes both of its sides, and may sort them.
const SPILLED_COPIES: u64 = 4;

/// The columns of the reply, after its three counts.
const IS_SCAN_COMPLETE: usize = 3;
const IS_TOO_WIDE: usize = 4;
/// From here, a flag for each part of the key, and then two bounds for each bounded column.
const FIRST_PART: usize = 5;

/// The query that measures a staged batch, and the reading of its reply.
pub(super) struct StatsQuery<'a> {
    pub table: TableFacts<'a>,
    pub batch: &'a str,
    pub scan: Option<&'a WatermarkScan>,
}

impl StatsQuery<'_> {
    /// The reply to the last is the one to read.
    ///
    /// ```sql
    /// analyze batch (id);
    /// select count(*), count(… id is null …), count(distinct id), …, min(id), max(id) from batch
    /// ```
    pub fn statements(&self) -> Vec<String> {
        let Self { table, batch, scan } = self;
        let layout = &table.plan.layout;
        let keyed = table.plan.rule.keyed();
        let size = format!("pg_relation_size('{batch}')");
        let mut figures = vec![
            "count(*)".to_owned(),
            keyed.map_or("0".into(), |keyed| count_if(&any_null(&keyed.key))),
            keyed.map_or("0".into(), |keyed| count_keys(layout, keyed, batch)),
            scan.and_then(|scan| scan.covers.clone())
                .unwrap_or_else(|| "false".into()),
            format!(
                "pg_size_bytes(current_setting('temp_file_limit')) \
                 between 0 and {SPILLED_COPIES} * {size} and {size} > {MAX_UNSPILLED_BYTES}"
            ),
        ];
        let key = keyed.iter().flat_map(|keyed| &keyed.key);
        figures.extend(key.map(|part| format!("count({part}) = count(*)")));
        for column in boundable(*table) {
            let name = DIALECT.quote(&column.name);
            figures.extend(
                ["min", "max"].map(|end| DIALECT.planner().iso_text(&format!("{end}({name})"))),
            );
        }
        let mut statements = analyze(*table, batch);
        statements.push(format!("select {} from {batch}", list(figures)));
        statements
    }

    pub fn read(&self, reply: &Reply) -> Result<BatchStats> {
        let keyed = self.table.plan.rule.keyed();
        let parts = keyed.map_or(0, |keyed| keyed.key.len());
        let [rows, null_keys, keys] = reply.counts(0, 0)?;
        // A lone NULL matches nothing, so it may repeat, but it has been counted as one key.
        let nulls_may_repeat = parts == 1 && keyed.is_some_and(|keyed| !keyed.nulls_match);
        let repeated_nulls = if nulls_may_repeat {
            null_keys.saturating_sub(1)
        } else {
            0
        };
        // Statements that are only recorded show the usual case.
        let holds = |column| reply.is_unsent || reply.flag(0, column);
        let positions = (FIRST_PART + parts..).step_by(2);
        let stats = BatchStats {
            is_measured: true,
            is_empty: rows == 0 && !reply.is_unsent,
            rows,
            keys,
            null_keys,
            has_unique_keys: keyed.is_some() && keys + repeated_nulls == rows,
            never_null: (0..parts).filter(|part| holds(FIRST_PART + part)).collect(),
            is_too_wide_to_compare: reply.flag(0, IS_TOO_WIDE),
            bounds: boundable(self.table)
                .into_iter()
                .zip(positions)
                .filter_map(|(column, at)| read_bounds(reply, at, column))
                .collect(),
            ..BatchStats::default()
        };
        let chooser = Chooser {
            table: self.table,
            batch: self.batch,
            stats: &stats,
            scan: self.scan,
            is_scan_complete: holds(IS_SCAN_COMPLETE)
                && self.scan.is_some_and(|scan| scan.covers.is_some()),
        };
        Ok(chooser.stats_with_path())
    }
}

/// `None` if the column is NULL in every row.
fn read_bounds(reply: &Reply, at: usize, column: &Column) -> Option<Bounds> {
    let low = reply.cell(0, at)?;
    let high = reply.cell(0, at + 1)?;
    let typed = |text| format!("cast({} as {})", DIALECT.literal(text), column.data_type);
    let integers = low.parse::<i64>().ok().zip(high.parse().ok());
    Some(Bounds {
        column: column.name.clone(),
        low: typed(low),
        high: typed(high),
        span: integers.map(|(low, high)| low.abs_diff(high)),
    })
}

/// A batch that is not staged. Its facts are subqueries of the CTE `_hw_stats`.
pub fn unstaged(plan: &Plan) -> (Unstaged, BatchStats) {
    let table = TableFacts { plan };
    let mut figures = vec!["count(*) as _hw_rows".to_owned()];
    if let Some(keyed) = plan.rule.keyed() {
        let keys = count_keys(&plan.layout, keyed, UNSTAGED_BATCH);
        let null_keys = count_if(&any_null(&keyed.key));
        figures.push(format!(
            "{keys} = count(*) and {null_keys} = 0 as _hw_is_simple"
        ));
    }
    let mut stats = BatchStats::default();
    for (index, column) in boundable(table).into_iter().enumerate() {
        let [low, high] = ["min", "max"].map(|end| {
            figures.push(format!(
                "{end}({}) as _hw_{end}{index}",
                DIALECT.quote(&column.name)
            ));
            format!("(select _hw_{end}{index} from _hw_stats)")
        });
        stats.bounds.push(Bounds {
            column: column.name.clone(),
            low,
            high,
            span: None,
        });
    }
    let scan = WatermarkScan::plan(table, false);
    let select = scan.as_ref().map_or(&plan.select, |scan| &scan.select);
    let mut ctes: Vec<_> = scan.iter().flat_map(WatermarkScan::ctes).collect();
    ctes.extend(DIALECT.planner().unstaged(select).ctes);
    ctes.push(format!(
        "_hw_stats as materialized (select {} from {UNSTAGED_BATCH})",
        list(figures)
    ));
    let chooser = Chooser {
        table,
        batch: UNSTAGED_BATCH,
        stats: &stats,
        scan: scan.as_ref(),
        is_scan_complete: false,
    };
    (Unstaged { ctes }, chooser.stats_with_path())
}

/// The batch's distinct keys, as an aggregate of it. It may count too few, and never too many.
fn count_keys(layout: &Layout, keyed: &Keyed, batch: &str) -> String {
    let typed = |part: &String| Some((part.clone(), layout.column_of(part)?.source.as_ref()?));
    let values: Option<Vec<_>> = keyed.key.iter().map(typed).collect();
    values
        .and_then(|values| hash::count_distinct(&values))
        .unwrap_or_else(|| {
            format!(
                "(select count(*) from (select from {batch} group by {}) as keys)",
                list(&keyed.key)
            )
        })
}

/// The batch's columns that are worth bounding, print exactly, and sort as the table's do.
fn boundable<'a>(table: TableFacts<'a>) -> Vec<&'a Column> {
    let mut columns = Vec::new();
    for expression in table.bounded_columns() {
        let Some(mapped) = table.plan.layout.column_of(&expression) else {
            continue;
        };
        let Some(source) = &mapped.source else {
            continue;
        };
        let is_exact = match mapped.column.kind {
            ValueKind::Integer => source.kind == ValueKind::Integer && source.data_type != "oid",
            kind => kind.is_instant() && mapped.has_same_type(),
        };
        if is_exact && !columns.contains(&source) {
            columns.push(source);
        }
    }
    columns
}

/// Without statistics a small batch is estimated at a thousand rows, and the planner scans a table
/// that it could probe.
fn analyze(table: TableFacts, batch: &str) -> Vec<String> {
    let layout = &table.plan.layout;
    let expressions = table.bounded_columns();
    let columns = expressions
        .iter()
        .filter_map(|sql| layout.column_of(sql))
        .filter(|mapped| mapped.source.is_some());
    let names: BTreeSet<_> = columns.map(|mapped| layout.name(mapped)).collect();
    if names.is_empty() {
        return Vec::new();
    }
    under(
        &[("default_statistics_target", "1")],
        vec![format!("analyze {batch} ({})", list(names))],
    )
}
