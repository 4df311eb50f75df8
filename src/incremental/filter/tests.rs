//! Filters as people write them. `OWN` stands for the model's own table.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::sql::Dialect::{Postgres, Snowflake};

fn read(dialect: Dialect, sql: &str, full_sql: Option<&str>, queries: &[(&str, &str)]) -> Filter {
    let own = |sql: &str| sql.replace("OWN", "shop.marts.orders");
    let this = Relation::new(
        dialect.fold("shop"),
        dialect.fold("marts"),
        dialect.fold("orders"),
    );
    let queries: Vec<_> = queries
        .iter()
        .map(|(sql, cell)| (own(sql), Some((*cell).to_owned())))
        .collect();
    analyse(Input {
        incremental_sql: &own(sql),
        full_sql,
        queries: &queries,
        this: &this,
        dialect,
    })
}

fn summary(filter: &Filter) -> String {
    format!(
        "{}: {}",
        filter
            .watermark
            .as_deref()
            .unwrap_or(&format!("{:?}", filter.kind)),
        filter.window.text
    )
}

fn check_conditions(dialect: Dialect, cases: &[(&str, &str)]) {
    for (condition, expected) in cases {
        let sql = format!("select * from raw.sales s where {condition}");
        assert_eq!(
            summary(&read(dialect, &sql, Some("select * from raw.sales s"), &[])),
            *expected,
            "{condition}"
        );
    }
}

#[test]
fn postgres_conditions() {
    check_conditions(
        Postgres,
        &[
            ("at > (select max(synced) from OWN)", "synced: none"),
            (
                "(select max(o.at) - interval '1 day 12 hours' from OWN o) <= s.at",
                "at: 36 hours",
            ),
            (
                "at >= (select max(at) from OWN where shop = 'a') - 4 * interval '5 minutes'",
                "at: 20 minutes",
            ),
            (
                "at >= (select max(at) + ((-2) * interval '1 week') from OWN)",
                "at: 14 days",
            ),
            (
                "at >= (select max(at) - (3 || ' days')::interval from OWN)",
                "at: 3 days",
            ),
            (
                "at >= (select max(at) - make_interval(hours => 5) from OWN)",
                "at: 5 hours",
            ),
            (
                "at >= (select max(at) - interval '2' day - '01:00'::interval from OWN)",
                "at: 49 hours",
            ),
            (
                "at >= date_trunc('month', (select max(at) from OWN) - interval '2 months')",
                "at: 2 months",
            ),
            (
                "at + interval '1 hour' > (select max(at) from OWN)",
                "at: 1 hour",
            ),
            ("at::date > (select max(made) - 2 from OWN)", "made: 2 days"),
            (
                "d >= (select max(sale_date) - 2 from OWN)",
                "sale_date: 2 days",
            ),
            ("id > (select max(id) - 100 from OWN)", "id: 100 back"),
            (
                "(doc->>'at')::timestamp > (select max(\"At\") from OWN)",
                "At: none",
            ),
            (
                "at between (select max(at) - interval '1 day' from OWN) and now()",
                "at: 1 day",
            ),
            ("not (at <= (select max(at) from OWN))", "at: none"),
            (
                "at > (select at from OWN order by at desc limit 1)",
                "at: none",
            ),
            (
                "at > (select least(max(at), now()) - interval '1 day' from OWN)",
                "at: 1 day",
            ),
            (
                "at > (select least(max(at), now() - interval '1 day') from OWN)",
                "at: unknown",
            ),
            (
                "at > (select case when count(*) = 0 then '2000-01-01' else max(at) end from OWN)",
                "at: none",
            ),
            (
                "at > (select max(at) from OWN) - (select lag from settings)",
                "at: unknown",
            ),
            (
                "at > now() - interval '3 days' and at > (select max(at) from OWN)",
                "at: none",
            ),
            (
                "at > (select max(m) from (select max(at) m from base union all select max(at) from OWN) u)",
                "at: none",
            ),
            (
                "at > greatest((select max(at) from OWN), (select max(at) from base))",
                "at: unknown",
            ),
            (
                "id > (select min(id) from blocks where at > now() - interval '4 days')",
                "Unknown: unknown",
            ),
            ("at >= current_date - 7", "Clock: 7 days"),
            ("now() - at < interval '2 hours'", "Clock: 2 hours"),
            (
                "not exists (select 1 from OWN o where o.id = s.id and o.at >= s.at)",
                "AntiJoin: new rows",
            ),
            ("at < (select max(at) from OWN)", "Unknown: unknown"),
            ("at > (select min(at) from OWN)", "Unknown: unknown"),
            (
                "at > (select max(at) from shop.staging.orders)",
                "Unknown: unknown",
            ),
            (
                "at > (select max(coalesce(changed, made)) from OWN)",
                "Unknown: unknown",
            ),
            (
                "at > '2026-01-01' -- at > (select max(at) from OWN)",
                "Unknown: unknown",
            ),
            ("now() > (select max(at) from OWN)", "Unknown: unknown"),
        ],
    );
}

#[test]
fn snowflake_conditions() {
    check_conditions(
        Snowflake,
        &[
            (
                "v:at::timestamp_ntz >= (select dateadd('hh', -3, max(at)) from OWN)",
                "AT: 3 hours",
            ),
            (
                "at >= timeadd(day, -1 * '2', (select max(to_date(at)) from OWN)) qualify x:from > 1",
                "AT: 2 days",
            ),
            (
                "at >= (select nvl(max(at)::date - 1, current_date() - 90) from OWN)",
                "AT: 1 day",
            ),
            ("day >= (select max(day) + 1 from OWN)", "DAY: none"),
            (
                "at >= (select max(at) - interval '1 hour, 30 minutes' from OWN)",
                "AT: 90 minutes",
            ),
            (
                "at > dateadd(day, -4, convert_timezone('UTC', sysdate()))",
                "Clock: 4 days",
            ),
            ("datediff('day', at, current_date) <= 5", "Clock: 5 days"),
        ],
    );
}

#[test]
fn a_joined_cutoff_is_followed_through_ctes() {
    let sql = "with stored as (select * from OWN), other as (select 1), \
               mark as (select coalesce(max(synced), '2000-01-01') - interval '1 day' since from stored), \
               named as (select id, loaded as at from raw.sales), \
               fresh as (select named.* from named cross join mark m where at >= since) select * from fresh";
    let filter = read(Postgres, sql, None, &[]);
    assert_eq!(
        (summary(&filter).as_str(), filter.window.seconds),
        ("synced: 1 day", Some(86_400))
    );
    assert_eq!(
        (
            filter.input_relation.as_deref(),
            filter.input_column.as_deref()
        ),
        (Some("raw.sales"), Some("loaded"))
    );
    assert_eq!(
        (filter.inclusive, filter.has_fallback, filter.cte.as_deref()),
        (true, true, Some("fresh"))
    );
    assert_eq!(
        &sql.replace("OWN", "shop.marts.orders")[filter.predicate.unwrap()],
        "at >= since"
    );
    assert_eq!(
        filter.cutoff_sql.unwrap(),
        "with stored as (select * from shop.marts.orders),\n\
         mark as (select coalesce(max(synced), '2000-01-01') - interval '1 day' since from stored)\n\
         select since\nfrom mark m"
    );
}

#[test]
fn a_watermark_for_each_key_has_no_one_cutoff() {
    for sql in [
        "select * from sales s join (select shop, max(at) top from OWN group by 1) o on o.shop = s.shop and s.at > o.top",
        "select * from sales s where at > (select max(at) from OWN o where o.shop = s.shop)",
    ] {
        let filter = read(Postgres, sql, None, &[]);
        assert_eq!(
            (summary(&filter).as_str(), filter.cutoff_sql),
            ("at: none", None),
            "{sql}"
        );
    }
}

#[test]
fn the_commonest_column_and_its_narrowest_window_are_shown() {
    let branch = |column, days| {
        format!("select 1 from t where x > (select max({column}) - interval '{days} d' from OWN)")
    };
    let sql = [branch("made", 1), branch("at", 9), branch("at", 2)].join(" union all ");
    assert_eq!(summary(&read(Postgres, &sql, None, &[])), "at: 2 days");
}

#[test]
fn what_both_branches_share_is_no_filter() {
    let sql = "select * from sales where at > now() - interval '1 year'";
    assert_eq!(read(Postgres, sql, Some(sql), &[]).kind, FilterKind::None);
    let anti_join = "select s.* from sales s left join OWN o using (id) where o.id is null";
    assert_eq!(
        read(Postgres, anti_join, Some(sql), &[]).kind,
        FilterKind::AntiJoin
    );
}

#[test]
fn a_pasted_literal_is_traced_to_its_query() {
    let query = "select max(at) - interval '1 hour' from OWN";
    for (answer, literal, expected) in [
        (
            "2026-03-09 22:00:07.5+05:30",
            "'2026-03-09 22:00:07.500000+05:30'",
            "at: 1 hour",
        ),
        (
            "2026-03-09 22:00:07",
            "'2026-03-09'::date - 1",
            "at: 25 hours",
        ),
        (
            "2026-03-09 22:00:07",
            "'2026-03-09 20:00:07'",
            "at: 3 hours",
        ),
        ("2026-03-09 22:00:07", "'2026-03-01'", "Unknown: unknown"),
        ("4000-07-15 04:05:06", "'4000-07-13'", "at: 49 hours"),
    ] {
        let sql = format!("select * from sales where at > {literal}");
        assert_eq!(
            summary(&read(
                Postgres,
                &sql,
                Some("select * from sales"),
                &[(query, answer)]
            )),
            expected,
            "{literal}"
        );
    }
    let ids = [("select max(id) from OWN", "7001000000000")];
    assert_eq!(
        summary(&read(
            Postgres,
            "select 1 from t where id > 7000999999950",
            None,
            &ids
        )),
        "id: 50 back"
    );
}

#[test]
fn a_filter_may_be_in_a_table_made_while_rendering() {
    let made = [(
        "create temporary table batch as select * from sales where at >= (select max(at) from OWN)",
        "",
    )];
    let filter = read(Snowflake, "select * from batch", None, &made);
    assert_eq!(
        (summary(&filter).as_str(), filter.predicate),
        ("AT: none", None)
    );
}

#[test]
fn tangled_sql_is_given_up_on() {
    let doubling: String = (1..200)
        .map(|n| {
            format!(
                ", c{n} as (select coalesce(x, x) x from c{0} a, c{0} b)",
                n - 1
            )
        })
        .collect();
    for sql in [
        format!(
            "with c0 as (select min(x) x from OWN){doubling} select 1 from t, c199 where a > x"
        ),
        format!(
            "select 1 from OWN, t where a > {}1{}",
            "(select ".repeat(5_000),
            ")".repeat(5_000)
        ),
        format!("select 1 from OWN, t where a > 1{}", " + 1".repeat(5_000)),
    ] {
        assert_eq!(read(Postgres, &sql, None, &[]).kind, FilterKind::Unknown);
    }
}

#[rustfmt::skip]
const PIECES: [&str; 44] = [
    "select", "from", "where", "with", "as", "on", "left join", "union", "group by", "order by", "case", "when", "end", "and",
    "not", "between", "in", "(", "(", ")", ")", "[", ",", ".", ";", "*", ">", "<", "=", "-", "::", "a", "b", "é", "1", "'x'",
    "OWN", "max(a)", "now()", "interval '1 day'", "(select max(a) from OWN)", "select a from t where a >", "with b as (", "'",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_gives_a_consistent_filter(parts in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..24)) {
        let sql = parts.join(" ").replace("OWN", "shop.marts.orders");
        for dialect in [Postgres, Snowflake] {
            let filter = read(dialect, &sql, Some("select 1"), &[(&sql, "1")]);
            prop_assert_eq!(filter.watermark.is_some(), filter.kind == FilterKind::Watermark);
            prop_assert!(filter.watermark.is_none() || sql.contains("orders"));
            prop_assert!(filter.predicate.is_none_or(|bytes| sql.get(bytes).is_some()));
        }
    }

    #[test]
    fn a_window_is_read_back_however_it_is_written(hours in 1..999_i64, spelling in 0..4_usize, gap in "( |\n|/\\* \\) \\*/ |-- >\n)") {
        let cutoff = [
            format!("( select max ( at ) - interval '{hours}h' from OWN )"),
            format!("dateadd ( hour , - {hours} , ( select max ( at ) from OWN ) )"),
            format!("( select m from ( select max ( at ) as m from OWN ) ) - {hours} * interval '60min'"),
            format!("( ( select coalesce ( timeadd ( minute , -60 * {hours} , max ( at ) ) , 0 ) from OWN ) )"),
        ];
        let sql = format!("select * from t where at > {} order by 1", cutoff[spelling]).replace(' ', &format!(" {gap}"));
        prop_assert_eq!(read(Snowflake, &sql, None, &[]).window.seconds, Some(hours * 3_600));
    }
}
