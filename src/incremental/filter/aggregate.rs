//! Whether a filter cuts through the groups or the window partitions that are computed from its rows.

use std::ops::Range;

use super::Filter;
use super::items::Item;
use super::outline::Outline;
use super::sources::Target;
use crate::sql::token::TokenKind;
use crate::sql::{Dialect, Relation, token};
use crate::time::Period;

/// The aggregates that come out wrong from only the later rows of a group.
const TOTALS: [&str; 8] = [
    "sum",
    "count",
    "avg",
    "count_if",
    "median",
    "array_agg",
    "string_agg",
    "listagg",
];
const OTHER_AGGREGATES: [&str; 4] = ["min", "max", "any_value", "max_by"];
const DAY_MAKERS: [&str; 3] = ["date", "to_date", "current_date"];
const TRUNCATIONS: [&str; 4] = ["date_trunc", "trunc", "time_slice", "date_bin"];
/// Stands for a unit that is not understood: any cutoff rounded to it passes, and no group of it is judged.
const UNKNOWN_PERIOD: Period = Period::Year;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The groups are periods, and the cutoff is not the start of one.
    Period(Period),
    /// The groups have nothing to do with the filtered column.
    Group,
    Partition,
}

/// What the SQL around a filter shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// `None` also where a join or a look at the stored rows may make up for the cut.
    pub cut: Option<Cut>,
    /// Some select groups its input, or totals it over a window.
    pub has_totals: bool,
    /// It reads the model's table for more than the watermark.
    pub reads_stored_rows: bool,
    /// It reads no table, as a model does that only declares one for hooks to fill.
    pub is_placeholder: bool,
}

pub fn shape(sql: &str, filter: &Filter, this: &Relation, dialect: Dialect) -> Shape {
    let outline = Outline::new(sql, this, dialect);
    let inputs =
        || (0..outline.selects.len()).filter(|&select| !outline.is_about_own_table(select));
    let has_totals = inputs().any(|select| {
        outline.selects[select].is_grouped
            || window_partitions(&outline, outline.selects[select].list.clone())
                .next()
                .is_some()
    });
    let own = outline.selects.iter().filter(|select| {
        select
            .sources
            .iter()
            .any(|source| source.target == Target::OwnTable)
    });
    let is_watermark = |select: &&super::outline::Select| {
        select.is_about_own_table
            && !select.is_grouped
            && select.list.clone().any(|at| outline.calls(at, &["max"]))
    };
    let reads_stored_rows = own.clone().any(|select| !is_watermark(&select));
    let cut = (!reads_stored_rows)
        .then(|| cut(&outline, filter, own.count()))
        .flatten();
    let mut sources = outline.selects.iter().flat_map(|select| &select.sources);
    let is_placeholder = sources.all(|source| matches!(source.target, Target::Query(_)));
    Shape {
        cut,
        has_totals,
        reads_stored_rows,
        is_placeholder,
    }
}

fn cut(outline: &Outline, filter: &Filter, watermarks: usize) -> Option<Cut> {
    let bytes = filter.predicate.clone()?;
    let holds = |span: &Range<usize>| outline.bytes(span.clone()).contains(&bytes.start);
    let mut select =
        (0..outline.selects.len()).rfind(|&select| holds(&outline.selects[select].span))?;
    let first = &outline.selects[select];
    let before = outline
        .outermost(first.span.clone())
        .take_while(|&at| outline.bytes(at..at + 1).start < bytes.start);
    let clause = before
        .filter(|&at| outline.is_keyword(at, &["where", "having", "qualify"]))
        .last()?;
    if !outline.is(clause, &["where"]) {
        return None;
    }
    let predicate = outline
        .text(0..first.span.end)
        .get(bytes.start - outline.bytes(0..1).start..)?
        .get(..bytes.len())?;
    let truncation = unit_in(
        &format!(
            "{predicate} {}",
            filter.cutoff_sql.as_deref().unwrap_or_default()
        ),
        outline.dialect,
    );

    // The names that the filtered column goes by, each with the period that it is cut down to.
    let mut names = vec![(filter.input_column.clone()?, None)];
    let own_name = first
        .span
        .clone()
        .filter(|&at| bytes.contains(&outline.bytes(at..at + 1).start))
        .filter_map(|at| outline.name(at));
    names.extend(own_name.take(3).map(|name| (name, None)));
    // The columns that hold a total over a partition that is cut.
    let mut totals: Vec<String> = Vec::new();
    loop {
        let current = &outline.selects[select];
        if current.sources.len() != 1 || outline.is(current.list.start, &["distinct"]) {
            return None;
        }
        let known: Vec<String> = names.iter().map(|(name, _)| name.clone()).collect();
        let items = outline.items(select);
        let is_aggregate = |item: &&Item| {
            item.expression
                .clone()
                .any(|at| outline.calls(at, &TOTALS) || outline.calls(at, &OTHER_AGGREGATES))
        };
        let derived = items.iter().filter(|item| {
            !is_aggregate(item) && outline.mentions(item.expression.clone(), &known)
        });
        let derived: Vec<_> = derived
            .map(|item| {
                (
                    item.name.clone().unwrap_or_default(),
                    period_of(outline, item, &names),
                )
            })
            .collect();
        if current.is_grouped {
            let group_by = outline
                .outermost(current.span.clone())
                .find(|&at| outline.is_keyword(at, &["group"]))?;
            return match &derived[..] {
                _ if !current.list.clone().any(|at| outline.calls(at, &TOTALS)) => None,
                [] => (!outline.mentions(group_by..current.span.end, &known)).then_some(Cut::Group),
                [(name, Some(period))] => {
                    is_unaligned(filter, name, *period, truncation).then_some(Cut::Period(*period))
                }
                _ => None,
            };
        }
        names.retain(|(name, _)| derived.iter().all(|(new, _)| new != name));
        names.extend(derived);
        let known: Vec<String> = names.iter().map(|(name, _)| name.clone()).collect();
        let is_cut = |item: &&Item| {
            window_partitions(outline, item.expression.clone())
                .any(|partition| !outline.mentions(partition, &known))
                || (outline.mentions(item.expression.clone(), &totals)
                    && !item.expression.clone().any(|at| outline.is(at, &["over"])))
        };
        let made: Vec<_> = items
            .iter()
            .filter(is_cut)
            .map(|item| item.name.clone().unwrap_or_default())
            .collect();
        totals.retain(|_| {
            items
                .iter()
                .any(|item| outline.is(item.expression.end - 1, &["*"]))
        });
        totals.extend(made);
        if current.group.is_none() {
            // A second watermark is how a model trims the rows that only fed the window.
            return (watermarks <= 1 && !totals.is_empty()).then_some(Cut::Partition);
        }
        let reads_it = |other: &usize| {
            outline.selects[*other].sources.iter().any(|source| {
                current
                    .group
                    .is_some_and(|open| source.target == Target::Query(open))
            })
        };
        select = (0..outline.selects.len())
            .filter(reads_it)
            .find(|&other| outline.selects[other].span.end > current.span.end)?;
    }
}

/// The period that an item cuts the filtered column down to.
fn period_of(outline: &Outline, item: &Item, names: &[(String, Option<Period>)]) -> Option<Period> {
    let inherited = names
        .iter()
        .find(|(name, _)| outline.mentions(item.expression.clone(), std::slice::from_ref(name)));
    unit_in(outline.text(item.expression.clone()), outline.dialect).or(inherited?.1)
}

fn is_unaligned(filter: &Filter, bucket: &str, period: Period, truncation: Option<Period>) -> bool {
    let rank = |period| Period::ALL.iter().position(|&other| other == period);
    if period == UNKNOWN_PERIOD
        || truncation.is_some_and(|truncation| rank(truncation) >= rank(period))
    {
        return false;
    }
    let Some(window) = filter.window.seconds else {
        return false;
    };
    if filter.watermark.as_deref() != Some(bucket) {
        // The column may hold whole days already, which only its type would show.
        return period != Period::Day
            || filter
                .input_column
                .as_ref()
                .is_some_and(|name| !has_date_word(name));
    }
    match period {
        Period::Hour => window % 3_600 != 0,
        Period::Day => window % 86_400 != 0,
        Period::Week => window % 604_800 != 0,
        Period::Month | Period::Year => window > 0 && !filter.window.text.contains("month"),
    }
}

fn has_date_word(column: &str) -> bool {
    column
        .to_ascii_lowercase()
        .split('_')
        .any(|word| ["date", "day", "dt"].contains(&word))
}

/// The longest period that some SQL truncates a time to.
fn unit_in(sql: &str, dialect: Dialect) -> Option<Period> {
    let tokens: Vec<_> = token::code(sql, dialect).collect();
    let unit_at = |at: usize| {
        let token = &tokens[at];
        let is_cast_or_call = tokens.get(at + 1).is_some_and(|next| next.is("("))
            || at
                .checked_sub(1)
                .is_some_and(|before| tokens[before].is_any(&["::", "as"]))
            || token.is("current_date");
        if token.is_any(&TRUNCATIONS) {
            // `trunc` takes the unit last, and the others first.
            let later = tokens
                .iter()
                .skip(at + 2)
                .filter(|unit| !token.is("trunc") || unit.kind == TokenKind::Text);
            return Some(
                later
                    .take(1)
                    .find_map(|unit| Period::named(unit.text.trim_matches('\'')))
                    .unwrap_or(UNKNOWN_PERIOD),
            );
        }
        (token.is_any(&DAY_MAKERS) && is_cast_or_call).then_some(Period::Day)
    };
    let units: Vec<_> = (0..tokens.len()).filter_map(unit_at).collect();
    Period::ALL
        .into_iter()
        .rfind(|period| units.contains(period))
}

/// The `partition by` of each total over a window in a span. It is empty where there is none.
fn window_partitions<'a>(
    outline: &'a Outline,
    span: Range<usize>,
) -> impl Iterator<Item = Range<usize>> + 'a {
    let totals = span.filter(|&at| outline.calls(at, &["sum", "count", "avg"]));
    totals
        .map(|at| outline.partner(at + 1) + 1)
        .filter(|&over| outline.calls(over, &["over"]))
        .map(|over| {
            let close = outline.partner(over + 1);
            over + 2
                ..outline
                    .outermost(over + 2..close)
                    .find(|&at| outline.is(at, &["order"]))
                    .unwrap_or(close)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::incremental::filter::{Input, analyse};

    fn cut_of(sql: &str) -> Option<Cut> {
        let (this, dialect) = (&Relation::new("shop", "a", "m"), Dialect::Postgres);
        let filter = analyse(Input {
            incremental_sql: sql,
            full_sql: Some("select 1"),
            queries: &[],
            this,
            dialect,
        });
        shape(sql, &filter, this, dialect).cut
    }

    #[test]
    fn a_cutoff_inside_a_group_is_a_cut() {
        for (sql, cut) in [
            (
                "select ts::date as day, count(*) n from e where ts >= (select max(day) - interval '6 hours' from a.m) group by 1",
                Cut::Period(Period::Day),
            ),
            (
                "select ts::date as day, sum(v) v, max(ts) last from e where ts > (select max(last) from a.m) group by 1",
                Cut::Period(Period::Day),
            ),
            (
                "select date_trunc('month', ts) mo, sum(v) from e where ts >= current_date - 3 group by 1",
                Cut::Period(Period::Month),
            ),
            (
                "with s as (select * from e where ts > (select max(ts) from a.m)) select u, sum(v) v, max(ts) ts from s group by u",
                Cut::Group,
            ),
            (
                "select id, ts, sum(v) over (order by ts) total from e where ts > (select max(ts) from a.m)",
                Cut::Partition,
            ),
        ] {
            assert_eq!(cut_of(sql), Some(cut), "{sql}");
        }
    }

    #[test]
    fn whole_groups_are_no_cut() {
        for sql in [
            "select ts::date as day, count(*) n from e where ts >= (select max(day) - interval '2 days' from a.m) group by 1",
            "select ts::date as day, count(*) n from e where ts::date >= (select max(day) - interval '6 hours' from a.m) group by 1",
            "select trunc(ts, 'day') as day, sum(v) from e where ts >= (select max(day) - interval '3 days' from a.m) group by 1",
            "select date_trunc('minute', ts) as slot, sum(v) from e where ts >= (select max(slot) - interval '1 hour' from a.m) group by 1",
            "select day, sum(v) from e where day >= (select max(day) from a.m) group by day",
            "select u, sum(v), max(ts) ts from e where u in (select u from e where ts > (select max(ts) from a.m)) group by u",
            "with c as (select distinct u from e where ts > (select max(ts) from a.m)) select u, sum(v) from c join e using (u) group by u",
            "select u, sum(v), max(ts) ts from e group by u having max(ts) > (select max(ts) from a.m)",
            "with s as (select *, sum(v) over (order by ts) visit from e where ts > (select max(ts) from a.m)) select id, ts from s",
            "select u, max(ts) ts from e where ts > (select max(ts) from a.m) group by u",
            "select *, row_number() over (partition by id order by ts desc) from e where ts > (select max(ts) from a.m)",
            "select u, sum(v) + coalesce((select v from a.m where m.u = e.u), 0) from e where ts > (select max(ts) from a.m) group by u",
        ] {
            assert_eq!(cut_of(sql), None, "{sql}");
        }
    }
}
