//! Small queries about a table's recent rows, which tell what state its model is in.

use jiff::Timestamp;

use crate::incremental::Grain;
use crate::plan::{all, any_null, count_if, enclosed, list};
use crate::probe::timeline::{day_literal, epoch};
use crate::sql::Dialect;

/// How many of the watermark's last values its spacing is taken from.
const SPACED_VALUES: usize = 31;
/// How many of the newest rows are tried for them first.
const NEWEST_ROWS: usize = 2_000;

#[derive(Clone, Debug)]
pub struct Probe {
    pub table: String,
    /// The watermark's column, in quotes, if it holds times.
    pub time: Option<String>,
    /// Where the recent rows begin. Without it, all rows are recent.
    pub since: Option<Timestamp>,
    pub dialect: Dialect,
}

impl Probe {
    fn grouped(&self, grain: &Grain, figures: &str, having: &str) -> String {
        let recent = self
            .time
            .as_ref()
            .zip(self.since)
            .map(|(time, since)| format!("{time} >= {}", day_literal(since)));
        let never_null = if grain.nulls_collide {
            &[][..]
        } else {
            &grain.columns
        };
        let present = never_null
            .iter()
            .map(|part| format!("({part}) is not null"));
        let conditions = recent
            .into_iter()
            .chain(grain.condition.iter().map(|sql| enclosed(sql)))
            .chain(present);
        format!(
            "(select {figures} from {} as dbt_subquery where {} group by {} having {having}) as \
             repeated",
            self.table,
            all(conditions),
            list(&grain.columns)
        )
    }

    /// A scalar: how many values of a grain more than one recent row holds.
    pub fn repeats(&self, grain: &Grain) -> String {
        format!(
            "(select count(*) from {})",
            self.grouped(grain, "1 as one", "count(*) > 1")
        )
    }

    /// A scalar: whether each value of a grain is in one recent row. NULL if there are none.
    pub fn is_unique(&self, grain: &Grain) -> String {
        format!(
            "(select max(held) = 1 from {})",
            self.grouped(grain, "count(*) as held", "true")
        )
    }

    /// A scalar: how many values of a hash's `inputs` are stored both under that hash and under
    /// another key.
    pub fn twins(&self, inputs: &Grain, key: &str, hash: &str) -> String {
        let is_current = count_if(&format!("{key} = {}", enclosed(hash)));
        let having = format!("{is_current} between 1 and count(*) - 1");
        format!(
            "(select count(*) from {})",
            self.grouped(inputs, "1 as one", &having)
        )
    }

    /// The number of repeated values, their surplus rows, and the first and last time of any of
    /// their rows.
    pub fn repeats_in_detail(&self, grain: &Grain) -> String {
        let time = self.time.as_deref().unwrap_or("cast(null as date)");
        let figures = format!("count(*) as held, min({time}) as earliest, max({time}) as latest");
        format!(
            "select count(*), sum(held - 1), min(earliest), max(latest) from {}",
            self.grouped(grain, &figures, "count(*) > 1")
        )
    }

    /// The rows after `horizon` and the first of their times; the watermark of the other rows, and
    /// their number. Where none is after it, which an index can tell at once, nothing is counted.
    pub fn ahead(&self, horizon: Timestamp) -> Option<String> {
        let table = &self.table;
        let time = self.time.as_ref()?;
        let is_ahead = format!("{} > {}", epoch(time, self.dialect), horizon.as_second());
        Some(format!(
            "select {}, min(case when {is_ahead} then {time} end), max(case when not {is_ahead} \
             then {time} end), count(*) from {table} as t\n\
             where (select {} from {table} as t) > {}",
            count_if(&is_ahead),
            epoch(&format!("max({time})"), self.dialect),
            horizon.as_second(),
        ))
    }

    /// The `columns` of the row that holds the watermark.
    pub fn newest_row(&self, columns: &str) -> Option<String> {
        let table = &self.table;
        let time = self.time.as_ref()?;
        Some(format!(
            "select {columns} from {table} as t where {time} = (select max({time}) from {table} \
             as t) limit 1"
        ))
    }

    /// The last distinct times up to `last`, newest first. `is_quick` looks only among the newest
    /// rows.
    pub fn last_times(&self, last: Timestamp, is_quick: bool) -> Option<String> {
        let time = self.time.as_ref()?;
        let limit = if is_quick {
            format!(" order by 1 desc limit {NEWEST_ROWS}")
        } else {
            String::new()
        };
        let before = day_literal(crate::time::Period::Day.add(last, 2));
        Some(format!(
            "select distinct moment from (select {time} as moment from {} as t where {time} < \
             {before}{limit}) as newest order by 1 desc limit {SPACED_VALUES}",
            self.table
        ))
    }

    /// The rows of a select, and those of them that lie after the watermark.
    pub fn waiting(&self, select: &str) -> Option<String> {
        let table = &self.table;
        let time = self.time.as_ref()?;
        Some(format!(
            "select count(*), {} from {} as b cross join (select max({time}) as _hw_mark from \
             {table} as t) as m",
            count_if(&format!("b.{time} > _hw_mark")),
            enclosed(select)
        ))
    }
}

/// The stored rows that are older than any that the select gives, their first and last time, and
/// the select's first. Where it gives none, they all are. The two cases stand apart, so that an
/// index can serve the first.
pub fn history_query(table: &str, select: &str, time: &str) -> String {
    format!(
        "with _hw_first as (select min({time}) as _hw_start from {} as f)\n\
         select count(*), min({time}), max({time}), max(_hw_start) from _hw_first cross join (\n  \
         select {time} from {table} as t where {time} < (select _hw_start from _hw_first) union \
         all\n  \
         select {time} from {table} as t where (select _hw_start from _hw_first) is null) as older",
        enclosed(select)
    )
}

/// How many rows have a NULL in their key.
pub fn null_keys_query(rows: &str, key: &[String]) -> String {
    format!("select count(*) from {rows} as t where {}", any_null(key))
}

/// The rows, and those whose key is not what `hash` gives.
pub fn stale_keys_query(rows: &str, key: &str, hash: &str) -> String {
    format!(
        "select count(*), {} from {rows} as t",
        count_if(&format!("{key} <> {}", enclosed(hash)))
    )
}
