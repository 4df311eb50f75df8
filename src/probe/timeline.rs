//! A column that places rows in time, read in UTC whatever the session's zone.

use jiff::Timestamp;
use serde::Serialize;

use crate::diagnostic::Result;
use crate::plan::all;
use crate::sql::Dialect;
use crate::time::{Period, parse_instant, short_instant};
use crate::warehouse::{Column, Reply, ValueKind};

/// How a warehouse spells times.
pub trait TimeSql: Sync {
    fn timestamp_type(&self, is_zoned: bool) -> &'static str;

    /// A timestamp with a zone as one without, in UTC.
    fn in_utc(&self, zoned: &str) -> String;

    /// The Monday of a time's week.
    fn week_start(&self, time: &str) -> String;

    /// The seconds since 1970.
    fn epoch(&self, time: &str) -> String;
}

/// From `from` up to, and not including, `to`. Either end may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Between {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Between {
    pub fn is_everything(self) -> bool {
        self == Self::default()
    }

    /// `from 2026-03-01 up to 2026-03-04`.
    pub fn label(self) -> String {
        let ends = [("from", self.from), ("up to", self.to)];
        crate::plan::joined(
            ends.iter()
                .filter_map(|(word, at)| Some(format!("{word} {}", short_instant((*at)?)))),
            " ",
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimeColumn {
    /// As the catalog holds it.
    pub name: String,
    is_zoned: bool,
    dialect: Dialect,
}

impl TimeColumn {
    /// `None` unless the column holds dates or timestamps.
    pub fn of(column: &Column, dialect: Dialect) -> Option<Self> {
        let is_zoned = column.kind == ValueKind::TimestampTz;
        column.kind.is_instant().then(|| Self {
            name: column.name.clone(),
            is_zoned,
            dialect,
        })
    }

    pub fn label(&self) -> String {
        self.dialect.display_name(&self.name)
    }

    pub fn sql(&self) -> String {
        self.dialect.quote(&self.name)
    }

    /// The start of each row's period, as a timestamp without a zone.
    pub fn period_start(&self, period: Period) -> String {
        let column = self.sql();
        let sql = self.dialect.time_sql();
        let utc = if self.is_zoned {
            sql.in_utc(&column)
        } else {
            format!("cast({column} as {})", sql.timestamp_type(false))
        };
        match period {
            Period::Week => sql.week_start(&utc),
            _ => format!("date_trunc('{}', {utc})", period.name()),
        }
    }

    /// An instant that can be compared with the bare column, so that an index or pruning applies.
    pub fn literal(&self, at: Timestamp) -> String {
        let offset = if self.is_zoned { "+00:00" } else { "" };
        let data_type = self.dialect.time_sql().timestamp_type(self.is_zoned);
        format!(
            "cast('{}{offset}' as {data_type})",
            at.strftime("%Y-%m-%d %H:%M:%S%.f")
        )
    }

    pub fn within(&self, between: Between) -> String {
        let ends = [(">=", between.from), ("<", between.to)];
        all(ends.iter().filter_map(|(operator, at)| {
            Some(format!(
                "{} {operator} {}",
                self.sql(),
                self.literal((*at)?)
            ))
        }))
    }

    /// Each period's start and its number of rows.
    pub fn counts_query(&self, rows: &str, period: Period, between: Between) -> String {
        let start = self.period_start(period);
        let within = self.within(between);
        format!("select {start}, count(*) from {rows} as t where {within} group by 1")
    }

    /// Oldest first, without the rows that have no time.
    pub fn read_counts(reply: &Reply) -> Result<Vec<(Timestamp, u64)>> {
        let mut counts = Vec::new();
        for row in 0..reply.rows.len() {
            if let Some(start) = reply.cell(row, 0).and_then(parse_instant) {
                counts.push((start, reply.count(row, 1)?));
            }
        }
        counts.sort();
        Ok(counts)
    }
}

/// The seconds since 1970 of any date or timestamp. One with no zone is taken as UTC.
pub fn epoch(time: &str, dialect: Dialect) -> String {
    dialect.time_sql().epoch(time)
}

/// A day as text, which compares with a time column of any type. It is exact only to within a
/// zone's offset.
pub fn day_literal(at: Timestamp) -> String {
    format!("'{}'", at.strftime("%Y-%m-%d"))
}

/// For each of some tables with its time column: the position, the days since 1970, and the rows of
/// that day.
pub fn daily_counts_query(
    tables: &[(String, String)],
    since: Timestamp,
    dialect: Dialect,
) -> String {
    let since = day_literal(Period::Day.add(since, -1));
    let selects = tables.iter().enumerate().map(|(position, (table, column))| {
        let day = format!("floor({} / 86400)", epoch(column, dialect));
        format!("select {position}, {day}, count(*) from {table} as t where {column} >= {since} group by 2")
    });
    crate::plan::joined(selects, "\nunion all ")
}

/// How long after their events the rows since `since` were loaded. Each row of the reply is one of:
/// `0` and the count, median, 99th percentile and greatest delay; `1`, a delay in whole hours and
/// its rows; `2`, a day of loading since 1970, its rows and its 99th percentile.
pub fn delays_query(
    rows: &str,
    event: &TimeColumn,
    load: &TimeColumn,
    since: Option<Timestamp>,
) -> String {
    let [happened, loaded] = [event, load].map(|column| epoch(&column.sql(), column.dialect));
    let percentile = |share| format!("percentile_disc({share}) within group (order by delay)");
    let median = percentile("0.5");
    let p99 = percentile("0.99");
    format!(
        "with delays as (\n  select greatest({loaded} - {happened}, 0) as delay, floor({loaded} \
         / 86400) as loaded_on from {rows} as t\n  \
         where {recent} and abs({loaded}) < 1e12 and abs({happened}) < 1e12)\n\
         select 0, count(*), {median}, {p99}, max(delay) from delays\n\
         union all select 1, least(floor(delay / 3600), 24 * 366), count(*), 0, 0 from delays \
         group by 2\n\
         union all select 2, loaded_on, count(*), {p99}, 0 from delays group by 2",
        recent = load.within(Between {
            from: since,
            to: None
        }),
    )
}

/// A cell that holds any number, rounded up.
pub fn whole(reply: &Reply, row: usize, column: usize) -> Option<i64> {
    reply
        .cell(row, column)?
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite())
        .map(|number| number.ceil() as i64)
}
