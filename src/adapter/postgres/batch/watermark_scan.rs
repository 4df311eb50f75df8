//! One scan of a table with no index on its watermark, in place of two: the model's own `max()`,
//! and the search for the batch's keys.
//!
//! A sample gives a floor for the watermark, and one for each part of the key that has an order.
//! The scan notes the pages that hold a row above any floor. However the sample falls, the highest
//! watermark is in those rows or is the floor itself, and a batch whose keys lie above a floor can
//! match no other row. A poor sample costs only time.

use super::table_facts::{TableFacts, is_ranged};
use crate::adapter::postgres::DIALECT;
use crate::adapter::postgres::settings::under;
use crate::incremental::filter::redirect;
use crate::plan::{AccessPath, CandidateFilter, aliased, count_if, joined, numbered};
use crate::sql::Relation;

const SAMPLED_ROWS: f64 = 20_000.0;
/// The floors lie this share of the table below the window, for keys that arrive a little out of
/// order.
const SLACK: f64 = 0.005;
/// A window that seems to hold more of the table than this is not worth noting.
const WIDEST_WINDOW: f64 = 0.25;

pub struct WatermarkScan {
    /// Selects by name, to be held in this order.
    parts: [(&'static str, String); 2],
    /// The model's select, which takes its watermark from them.
    pub select: String,
    /// The table or CTE of pages, each with the `_hw_first` and `_hw_last` address that was noted
    /// in it.
    pub pages: String,
    /// The condition that a stored row was noted.
    pub is_noted: String,
    /// An aggregate of the batch: whether every stored row that shares a key with it was noted.
    pub covers: Option<String>,
}

/// What the floors are estimated from.
struct Sample<'a> {
    pub table: &'a Relation,
    pub estimated_rows: u64,
    /// The quoted names of the watermark, and then of the key's columns that are to have a floor.
    pub columns: Vec<String>,
    /// How far the model looks back, where the watermark is a time.
    pub window_seconds: Option<i64>,
}

impl WatermarkScan {
    /// A scan for a plan in which the model's own `max()` would read the whole table, and no index
    /// would then find the batch. `is_staged` says that its parts will be temporary tables, and not
    /// CTEs.
    pub fn plan(facts: TableFacts, is_staged: bool) -> Option<Self> {
        let plan = facts.plan;
        let watermark = plan.layout.column(plan.filter.watermark.as_ref()?)?;
        let is_wanted = match plan.forced_path {
            Some(path) => matches!(
                path,
                AccessPath::ScannedPages | AccessPath::RecentPagesFirst
            ),
            None => facts.is_large() && !facts.leads_index(watermark),
        };
        // Altering a column moves the rows.
        let has_stable_addresses = plan.table.is_plain
            && plan.table.has_row_addresses
            && plan.layout.alterations.is_empty();
        if !is_wanted || !has_stable_addresses || !is_ranged(watermark) {
            return None;
        }
        // Only a batch that has been measured can show that its keys lie above a floor.
        let has_key_floors = is_staged && !facts.has_indexed_key();
        let key: Vec<_> = facts
            .key_columns()
            .filter(|mapped| has_key_floors && is_ranged(mapped) && mapped.has_same_type())
            .collect();
        if key.is_empty() && !facts.tries_recent_first() {
            return None;
        }
        let sample = Sample {
            table: &plan.table.relation,
            estimated_rows: plan.table.estimated_rows.unwrap_or(0).max(1),
            columns: [watermark]
                .into_iter()
                .chain(key)
                .map(|mapped| plan.layout.name(mapped))
                .collect(),
            window_seconds: if watermark.column.kind.is_instant() {
                plan.filter.window.seconds
            } else {
                None
            },
        };
        Self::new(
            &sample,
            &plan.select,
            if is_staged { "pg_temp._hw_" } else { "_hw_" },
        )
    }

    /// The rows in the noted pages that meet a condition.
    pub fn pages_where(&self, condition: &str, is_complete: bool) -> CandidateFilter {
        CandidateFilter {
            before: format!(
                "select noted.* from {} as _hw_page, lateral (\n  ",
                self.pages
            ),
            // The offset keeps it a loop over the pages.
            after: format!(
                " and ctid between _hw_page._hw_first and _hw_page._hw_last and {condition} offset 0) as noted"
            ),
            is_complete,
        }
    }

    /// `prefix` turns a part's name into that of its table or CTE. `None` if the select has no bare
    /// `max()` to save.
    fn new(sample: &Sample, select: &str, prefix: &str) -> Option<Self> {
        let table = sample.table;
        let mark = sample.columns.first()?;
        let floors = format!("{prefix}floors");
        let pages = format!("{prefix}pages");
        let highest = format!(
            "(select _hw_mark as {mark} from {pages} union all select _hw_floor0 from {floors})"
        );
        let select = redirect(select, table, &DIALECT.stored_name(mark), &highest, DIALECT)?;

        let above = |value: fn(&String) -> String| {
            let columns = sample.columns.iter().enumerate();
            columns
                .map(|(at, column)| {
                    format!("{} > (select _hw_floor{at} from {floors})", value(column))
                })
                .collect()
        };
        let (rows, batch): (Vec<_>, Vec<_>) = (
            above(String::clone),
            above(|column| format!("min({column})")),
        );
        // The planner takes this form for a rare condition, and so shares the scan among workers.
        let is_noted = format!("case when {} then 1 end = 1", joined(rows, " or "));
        // The first four bytes of an address are its page. The table's end, where most noted rows
        // lie, counts as one.
        let scan = format!(
            "select min(ctid) as _hw_first, max(ctid) as _hw_last, max({mark}) as _hw_mark from {table}\n\
             where {is_noted}\ngroup by case when ctid < (select _hw_end from {floors}) then substr(tidsend(ctid), 1, 4) end"
        );
        let covers =
            (batch.len() > 1).then(|| format!("({}) is true", joined(&batch[1..], " or ")));
        Some(Self {
            parts: [("floors", sample.floors_query()), ("pages", scan)],
            select,
            pages,
            is_noted,
            covers,
        })
    }

    /// What must be sent before the select. `stage` gives the statements that fill a temporary
    /// table.
    pub fn statements(&self, stage: impl Fn(&str, &str) -> Vec<String>) -> Vec<String> {
        // Compiling adds a quarter to the time, and sorting the noted rows a twentieth. `jit`
        // itself is left as a hook set it.
        let settings = [("jit_above_cost", "-1"), ("enable_sort", "off")];
        let staging = self
            .parts
            .iter()
            .flat_map(|(name, select)| stage(name, select));
        // Without statistics a few pages are estimated at thousands, and joined in the slower
        // order.
        under(
            &settings,
            staging
                .chain([format!("analyze {} (_hw_first)", self.pages)])
                .collect(),
        )
    }

    /// The same as CTEs.
    pub fn ctes(&self) -> impl Iterator<Item = String> {
        self.parts
            .iter()
            .map(|(name, select)| format!("_hw_{name} as materialized ({select})"))
    }
}

impl Sample<'_> {
    /// Estimates the share of the table that lies in the model's window, and adds `SLACK`. Each
    /// column's floor is the percentile of the sample that leaves that share above it.
    ///
    /// ```sql
    /// select percentile_disc(0.985) within group (order by updated_at) as _hw_floor0, … from _hw_sample
    /// ```
    fn floors_query(&self) -> String {
        let table = self.table;
        let names = numbered("_hw_v", self.columns.len());
        let in_window = self.window_seconds.map_or("false".into(), |seconds| {
            format!("_hw_v0 >= (select max(_hw_v0) from _hw_sample) - interval '{seconds} seconds'")
        });
        let floor = |name: &str| {
            format!("percentile_disc((select level from _hw_level)) within group (order by {name})")
        };
        let mut floors: Vec<_> = names.iter().map(|name| floor(name)).collect();
        // The sample may hold no watermark.
        floors[0] = format!(
            "coalesce({}, (select max({}) from {table}))",
            floors[0], self.columns[0]
        );
        format!(
            "with _hw_sample as materialized (select ctid as _hw_address, {} from {table} tablesample system ({:.6}) repeatable (0)),\n\
             _hw_level as materialized (\n  \
             select 1 - {SLACK} - case when share <= {WIDEST_WINDOW} then share else 0 end as level\n  \
             from (select {}::float8 / greatest(count(*), 1) as share from _hw_sample) as counted)\n\
             select {}, {} as _hw_end from _hw_sample",
            aliased(&self.columns, &names),
            (100.0 * SAMPLED_ROWS / self.estimated_rows as f64).min(100.0),
            count_if(&in_window),
            aliased(&floors, &numbered("_hw_floor", floors.len())),
            floor("_hw_address"),
        )
    }
}
