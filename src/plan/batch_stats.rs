//! Facts about a batch that let Postgres look at less of the table.

use std::collections::BTreeSet;

use super::candidate_filter::CandidateFilter;
use super::watermark_scan::WatermarkScan;
use super::{Keyed, Layout, Plan, UNSTAGED_BATCH, any_null, count_if, hash, list, under};
use crate::sql::Dialect;
use crate::warehouse::{Reply, ValueKind};

/// These stand for the facts of a batch that is not staged, in a query that has the CTE of `BatchStats::unmeasured`.
pub(crate) const UNMEASURED_ROWS: &str = "(select _hw_rows from _hw_profile)";
/// No key repeats, or holds a NULL.
pub(crate) const UNMEASURED_IS_SIMPLE: &str = "(select _hw_is_simple from _hw_profile)";

/// A batch up to this size is joined within `work_mem`.
const MAX_UNSPILLED_BYTES: u64 = 16 << 20;
/// A join that spills writes both of its sides, and may sort them.
const SPILLED_COPIES: u64 = 4;

/// The default knows nothing, and assumes the worst.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchStats {
    /// The batch is staged and analysed, and its statements run under `WRITE_TUNING`.
    pub is_measured: bool,
    pub is_empty: bool,
    pub rows: u64,
    /// Its distinct keys, or a few less.
    pub keys: u64,
    /// No two rows of the batch share a key.
    pub has_unique_keys: bool,
    /// The parts of the key, by position, that are NULL in no row.
    pub never_null: Vec<usize>,
    /// Rows with a NULL in the key.
    pub null_keys: u64,
    /// The survey noted every stored row that the batch can match.
    pub is_scan_complete: bool,
    /// Joining whole rows would write more to disk than `temp_file_limit` allows, so matches are written uncompared,
    /// as in dbt.
    pub is_too_wide_to_compare: bool,
    pub candidate_filter: Option<CandidateFilter>,
    bounds: Vec<Bounds>,
}

/// The least and greatest value of a column, as SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    column: String,
    pub low: String,
    pub high: String,
    /// How far apart they are, if they are integers and have been measured.
    pub span: Option<u64>,
}

/// The query that measures a batch, and the reading of its reply.
pub struct BatchStatsQuery<'a> {
    plan: &'a Plan,
    batch: &'a str,
    watermark_scan: Option<&'a WatermarkScan>,
    bounded: Vec<(String, String)>,
    /// The reply to the last is the one to read.
    pub statements: Vec<String>,
}

impl Bounds {
    /// The condition that a value lies within them.
    pub(crate) fn hold(&self, value: &str) -> String {
        format!("{value} between {} and {}", self.low, self.high)
    }
}

impl BatchStats {
    pub fn query<'a>(
        plan: &'a Plan,
        batch: &'a str,
        watermark_scan: Option<&'a WatermarkScan>,
    ) -> BatchStatsQuery<'a> {
        let (layout, keyed, columns) = (&plan.layout, plan.rule.keyed(), plan.bounded_columns());
        let bounded = boundable(layout, &columns);
        let mut figures = vec![
            "count(*)".to_owned(),
            keyed.map_or("0".into(), |keyed| count_if(&any_null(&keyed.key))),
            keyed.map_or("0".into(), |keyed| count_keys(layout, keyed, batch)),
            watermark_scan
                .and_then(|watermark_scan| watermark_scan.covers.clone())
                .unwrap_or_else(|| "false".into()),
            format!(
                "pg_size_bytes(current_setting('temp_file_limit')) between 0 and {SPILLED_COPIES} * pg_relation_size('{batch}') and pg_relation_size('{batch}') > {MAX_UNSPILLED_BYTES}"
            ),
        ];
        figures.extend(
            keyed
                .iter()
                .flat_map(|keyed| &keyed.key)
                .map(|part| format!("count({part}) = count(*)")),
        );
        for (name, _) in &bounded {
            // JSON prints times in ISO form, whatever the session's DateStyle.
            let name = layout.dialect.quote(name);
            figures.extend(["min", "max"].map(|end| format!("to_json({end}({name})) #>> '{{}}'")));
        }
        let mut statements = sampling(layout, batch, &columns);
        statements.push(format!("select {} from {batch}", list(figures)));
        BatchStatsQuery {
            plan,
            batch,
            watermark_scan,
            bounded,
            statements,
        }
    }

    /// For a batch that is not staged, whose facts are subqueries. Gives the CTE that they read, too.
    pub(crate) fn unmeasured(
        plan: &Plan,
        watermark_scan: Option<&WatermarkScan>,
    ) -> (Self, Option<String>) {
        let layout = &plan.layout;
        if layout.dialect != Dialect::Postgres {
            return (Self::default(), None);
        }
        let mut figures = vec!["count(*) as _hw_rows".to_owned()];
        figures.extend(plan.rule.keyed().map(|keyed| {
            let (keys, null_keys) = (
                count_keys(layout, keyed, UNSTAGED_BATCH),
                count_if(&any_null(&keyed.key)),
            );
            format!("{keys} = count(*) and {null_keys} = 0 as _hw_is_simple")
        }));
        let mut stats = Self::default();
        for (index, (column, _)) in boundable(layout, &plan.bounded_columns())
            .into_iter()
            .enumerate()
        {
            let [low, high] = ["min", "max"].map(|end| {
                figures.push(format!(
                    "{end}({}) as _hw_{end}{index}",
                    layout.dialect.quote(&column)
                ));
                format!("(select _hw_{end}{index} from _hw_profile)")
            });
            stats.bounds.push(Bounds {
                column,
                low,
                high,
                span: None,
            });
        }
        stats.candidate_filter = plan.candidate_filter(UNSTAGED_BATCH, &stats, watermark_scan);
        (
            stats,
            Some(format!(
                "_hw_profile as materialized (select {} from {UNSTAGED_BATCH})",
                list(figures)
            )),
        )
    }

    pub fn bounds(&self, column: &str) -> Option<&Bounds> {
        self.bounds.iter().find(|bounds| bounds.column == column)
    }
}

impl BatchStatsQuery<'_> {
    pub fn read(&self, reply: &Reply) -> BatchStats {
        const FIRST_PART: usize = 5;
        let keyed = self.plan.rule.keyed();
        let parts = keyed.map_or(0, |keyed| keyed.key.len());
        let bounds = self
            .bounded
            .iter()
            .enumerate()
            .filter_map(|(index, (column, data_type))| {
                let at = FIRST_PART + parts + 2 * index;
                let (low, high) = (reply.cell(0, at)?, reply.cell(0, at + 1)?);
                let span = low
                    .parse::<i64>()
                    .ok()
                    .zip(high.parse().ok())
                    .map(|(low, high)| low.abs_diff(high));
                let [low, high] = [low, high].map(|text| {
                    format!("cast({} as {data_type})", Dialect::Postgres.literal(text))
                });
                Some(Bounds {
                    column: column.clone(),
                    low,
                    high,
                    span,
                })
            });
        let [rows, null_keys, keys] = std::array::from_fn(|column| reply.count_or_zero(0, column));
        // A lone NULL matches nothing, so it may repeat, but it has been counted as a key.
        let repeated_nulls = if keyed.is_some_and(|keyed| keyed.nulls_match || keyed.key.len() > 1)
        {
            0
        } else {
            null_keys.saturating_sub(1)
        };
        // A rehearsal has no reply, and shows the usual case.
        let holds = |column| reply.cell(0, column) != Some("f");
        let mut stats = BatchStats {
            is_measured: true,
            is_empty: reply.cell(0, 0) == Some("0"),
            rows,
            keys,
            null_keys,
            has_unique_keys: keyed.is_some() && keys + repeated_nulls == rows,
            is_scan_complete: holds(3)
                && self
                    .watermark_scan
                    .is_some_and(|watermark_scan| watermark_scan.covers.is_some()),
            never_null: (0..parts).filter(|part| holds(FIRST_PART + part)).collect(),
            is_too_wide_to_compare: reply.flag(0, 4),
            candidate_filter: None,
            bounds: bounds.collect(),
        };
        stats.candidate_filter =
            self.plan
                .candidate_filter(self.batch, &stats, self.watermark_scan);
        stats
    }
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

/// The columns, with their types, that print exactly and sort alike in the batch and the table.
/// Snowflake prunes by a join's range itself.
fn boundable(layout: &Layout, expressions: &[String]) -> Vec<(String, String)> {
    let mut columns = Vec::new();
    for mapped in expressions
        .iter()
        .filter_map(|expression| layout.column_of(expression))
    {
        let Some(source) = mapped
            .source
            .as_ref()
            .filter(|_| layout.dialect == Dialect::Postgres)
        else {
            continue;
        };
        let is_exact = match mapped.column.kind {
            ValueKind::Integer => source.kind == ValueKind::Integer && source.data_type != "oid",
            kind => kind.is_instant() && mapped.has_same_type(),
        };
        let column = (source.name.clone(), source.data_type.clone());
        if is_exact && !columns.contains(&column) {
            columns.push(column);
        }
    }
    columns
}

/// Without statistics a small batch looks like a thousand rows, and the planner scans a table that it could probe.
fn sampling(layout: &Layout, batch: &str, expressions: &[String]) -> Vec<String> {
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
