//! What a session does alike on both warehouses.

use highwater::sql::RelationKind;
use highwater::warehouse::{ReadOptions, ValueKind};

use crate::support::Database;

#[test]
fn cells_and_their_kinds_are_the_same() {
    let query = "select 1::int as i, 1.50::decimal(9,2) as n, true as b, 'é' as t, '2026-03-09'::date as d,
        '2026-03-09 22:00:00.00025'::timestamp as ts, '2026-03-09 22:00:00+00:00'::timestamptz as tz, null::int as z";
    for database in Database::each() {
        assert_eq!(
            database.rows(query),
            ["1|1.50|t|é|2026-03-09|2026-03-09 22:00:00.00025|2026-03-09 22:00:00+00|null"]
        );
        let columns = database
            .session()
            .describe(query, &ReadOptions::default())
            .unwrap();
        use ValueKind::*;
        let kinds: Vec<_> = columns.iter().map(|column| column.kind).collect();
        assert_eq!(
            kinds,
            [
                Integer,
                Decimal,
                Boolean,
                Text,
                Date,
                Timestamp,
                TimestampTz,
                Integer
            ]
        );
    }
}

#[test]
fn writes_are_counted_and_a_dropped_session_rolls_back() {
    for database in Database::each() {
        database.sql("create schema raw; create table raw.t (a int)");
        let session = database.session();
        let replies = session
            .execute("insert into raw.t values (1), (2), (3); delete from raw.t where a > 1")
            .unwrap();
        assert_eq!([replies[0].affected, replies[1].affected], [3, 2]);
        session.begin().unwrap();
        session.execute("delete from raw.t").unwrap();
        drop(session);
        assert_eq!(database.rows("select a from raw.t"), ["1"]);
    }
}

#[test]
fn the_catalog_finds_a_relation_by_its_exact_name() {
    for database in Database::each() {
        database.sql(
            "create schema raw; create table raw.a_b (id int, name varchar(20)); create view raw.axb as select 1 as n",
        );
        let session = database.session();
        let table = session
            .table(&database.relation("raw", "a_b"))
            .unwrap()
            .unwrap();
        assert_eq!((table.kind, table.columns.len()), (RelationKind::Table, 2));
        assert!(
            table.columns[1].data_type.ends_with("(20)")
                && table.columns[0].kind == ValueKind::Integer
        );
        assert_eq!(
            session
                .table(&database.relation("raw", "axb"))
                .unwrap()
                .unwrap()
                .kind,
            RelationKind::View
        );
        assert_eq!(
            session.table(&database.relation("raw", "a__")).unwrap(),
            None
        );
        assert_eq!(
            session.table(&database.relation("missing", "a_b")).unwrap(),
            None
        );
        assert_eq!(
            session
                .relations(&database.name, &[&table.relation.schema, "missing"])
                .unwrap()
                .len(),
            2
        );
    }
}

#[test]
fn a_reset_ends_temporary_tables_and_leaves_the_session_usable() {
    for database in Database::each() {
        database.sql("create schema raw; create table raw.t (a int)");
        let session = database.session();
        session
            .execute("create temporary table t as select 1 as left_behind")
            .unwrap();
        assert_eq!(
            session
                .query("select left_behind from t")
                .unwrap()
                .cell(0, 0),
            Some("1")
        );
        session.reset().unwrap();
        assert!(session.query("select left_behind from t").is_err());
        assert_eq!(
            session
                .query("select count(*) from raw.t")
                .unwrap()
                .cell(0, 0),
            Some("0")
        );
    }
}
