//! The selects that want nothing of the model's own table but the highest value of one column.

use std::ops::Range;

use super::outline::{Outline, Select};
use super::sources::Target;
use crate::sql::{Dialect, Relation};

/// What may stand before a bracket beside the `max()`. Any other function may be an aggregate.
#[rustfmt::skip]
const SCALARS: [&str; 14] = [
    "select", "cast", "coalesce", "date", "date_trunc", "greatest", "least", "make_interval", "now", "nullif",
    "timestamp", "timezone", "to_date", "to_timestamp",
];

/// `sql` with those selects reading `stand_in`, which must have the same highest value in a column of that name.
/// `None` if there is no such select.
pub fn redirect(
    sql: &str,
    this: &Relation,
    column: &str,
    stand_in: &str,
    dialect: Dialect,
) -> Option<String> {
    let outline = Outline::new(sql, this, dialect);
    let mut tables: Vec<_> = outline
        .selects
        .iter()
        .filter_map(|select| table_of_mark(&outline, select, column))
        .collect();
    tables.sort_by_key(|(bytes, _)| bytes.start);
    let (mut redirected, mut copied) = (String::new(), 0);
    for (bytes, alias) in &tables {
        redirected += &format!(
            "{}{stand_in} as {}",
            &sql[copied..bytes.start],
            dialect.quote(alias)
        );
        copied = bytes.end;
    }
    (!tables.is_empty()).then(|| redirected + &sql[copied..])
}

/// The bytes that name the table, and its alias.
fn table_of_mark(
    outline: &Outline,
    select: &Select,
    column: &str,
) -> Option<(Range<usize>, String)> {
    let [source] = &select.sources[..] else {
        return None;
    };
    let alias = source.alias.clone()?;
    let reads_every_row = source.aliased_span == select.from && select.from.end == select.span.end;
    if source.target != Target::OwnTable || !reads_every_row {
        return None;
    }
    let (mut at, mut has_max) = (select.list.start, false);
    while at < select.list.end {
        if outline.calls(at, &["max"]) {
            let close = outline.partner(at + 1);
            let is_qualified =
                close == at + 5 && outline.name(at + 2)? == alias && outline.is(at + 3, &["."]);
            if !(close == at + 3 || is_qualified) || outline.name(close - 1)? != column {
                return None;
            }
            (at, has_max) = (close, true);
        } else if outline.is(at, &["select", "table", "over", "."])
            || (outline.is(at, &["("])
                && outline.name(at - 1).is_some()
                && !outline.is_before(at, &SCALARS))
        {
            return None;
        }
        at += 1;
    }
    has_max.then(|| (outline.bytes(source.aliased_span.clone()), alias))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redirected(sql: &str) -> Option<String> {
        redirect(
            sql,
            &Relation::new("shop", "a", "m"),
            "at",
            "few",
            Dialect::Postgres,
        )
    }

    #[test]
    fn each_bare_maximum_reads_the_stand_in() {
        for (sql, expected) in [
            (
                "select * from e where at > (select max(at) from a.m)",
                r#"select * from e where at > (select max(at) from few as "m")"#,
            ),
            (
                r#"with w as (select COALESCE(MAX(T."at"), '1900-01-01') - interval '2 days' as w from "shop"."a"."m" T) select 1"#,
                r#"with w as (select COALESCE(MAX(T."at"), '1900-01-01') - interval '2 days' as w from few as "t") select 1"#,
            ),
            (
                "select (select max(at) from a.m), (select count(*) from a.m), (select max(m.at)::date from a.m)",
                r#"select (select max(at) from few as "m"), (select count(*) from a.m), (select max(m.at)::date from few as "m")"#,
            ),
        ] {
            assert_eq!(redirected(sql).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_select_that_may_want_more_of_the_table_is_left() {
        for select in [
            "max(at) from a.other",
            "max(other) from a.m",
            "max(e.at) from a.m",
            "max(at - delay) from a.m",
            "max(at), max(id) from a.m",
            "max(at) - count(*) * interval '1 ms' from a.m",
            "least(max(at), median(at)) from a.m",
            "max(at) + (select 1) from a.m",
            "max(at) + m.count from a.m",
            "mine.max(at) from a.m",
            "max(at) filter (where ok) from a.m",
            "max(at) over () from a.m",
            "max(at) over w from a.m window w as ()",
            "max(at) from a.m where shop = 1",
            "max(at) from a.m group by shop",
            "max(at) from a.m having count(*) > 9",
            "max(at) from a.m join s using (id)",
            "max(at) from a.m, s",
            "max(at) from only a.m",
            "max(at) from a.m tablesample system (1)",
            "max(at) from a.m as t (id, at)",
            "at from a.m order by at desc limit 1",
            "1 from a.m",
        ] {
            assert_eq!(
                redirected(&format!("select * from e where at > (select {select})")),
                None,
                "{select}"
            );
        }
    }
}
