//! What a session promises, on a real Postgres.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use highwater::demo::Server;
use highwater::diagnostic::Kind;
use highwater::sql::RelationKind;
use highwater::warehouse::{Cancel, ReadOptions, Sent, Session, ValueKind, Warehouse};
use parking_lot::Mutex;

use crate::support::postgres::PgBouncer;
use crate::support::{Cut, Database, Proxy, quiet};

const IS_SLEEPING: &str = "select count(*) > 0 from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";

fn session_with(database: &Database, keys: &[(&str, &str)]) -> Arc<dyn Session> {
    quiet(database.credentials_with(keys))
        .session(&Cancel::default())
        .unwrap()
}

fn with_settings(settings: &[&str]) -> ReadOptions {
    ReadOptions {
        settings: settings.iter().map(ToString::to_string).collect(),
        timeout: None,
    }
}

#[test]
fn a_script_gives_one_typed_reply_for_each_statement() {
    let database = Database::new();
    let script = "create table t (a int); insert into t values (1), (2); commit; select a, null::date, 1.50 from t; -- end";
    let replies = database.session().execute(script).unwrap();
    assert_eq!(
        replies
            .iter()
            .map(|reply| reply.affected)
            .collect::<Vec<_>>(),
        [0, 2, 0, 2]
    );
    let kinds: Vec<_> = replies[3].fields.iter().map(|field| field.kind).collect();
    assert_eq!(
        kinds,
        [ValueKind::Integer, ValueKind::Date, ValueKind::Decimal]
    );
    assert_eq!(
        replies[3].rows[1],
        [Some("2".into()), None, Some("1.50".into())]
    );
}

#[test]
fn no_way_of_writing_gets_through_a_read() {
    let database = Database::new();
    database.sql(
        "create table t as select 1 as a; create sequence s;
         create function wipe() returns int language sql as 'delete from t returning 1'",
    );
    let session = database.session();
    let lexed_otherwise = r"select 'a\''; commit; delete from t; --'";
    for (settings, query) in [
        (&[][..], "commit; delete from t"),
        (&[], "select wipe()"),
        (&[], "select nextval('s')"),
        (
            &[],
            "select set_config('transaction_read_only', 'off', true), wipe()",
        ),
        (&["set transaction_read_only = off"], "select wipe()"),
        (&["reset transaction_read_only"], "select nextval('s')"),
        (&["set a.b = 1; commit"], "select wipe()"),
        (&["set standard_conforming_strings = off"], lexed_otherwise),
    ] {
        assert!(
            session.read(query, &with_settings(settings)).is_err(),
            "{query}"
        );
        assert_eq!(
            database.rows("select count(*), (select is_called from s) from t"),
            ["1|f"],
            "{query}"
        );
    }
    assert_eq!(
        session
            .read("select ';' -- ;\n;", &ReadOptions::default())
            .unwrap()
            .cell(0, 0),
        Some(";")
    );
}

#[test]
fn settings_and_the_time_limit_hold_for_one_read() {
    let database = Database::new();
    let session = database.session();
    let zone = |options| {
        session
            .read("show timezone", &options)
            .unwrap()
            .cell(0, 0)
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        zone(with_settings(&["set timezone = 'Asia/Tokyo'"])),
        "Asia/Tokyo"
    );
    assert_eq!(zone(ReadOptions::default()), "UTC");
    let hurried = ReadOptions {
        timeout: Some(Duration::from_millis(20)),
        ..Default::default()
    };
    assert_eq!(
        session
            .read("select pg_sleep(60)", &hurried)
            .unwrap_err()
            .kind,
        Kind::Timeout
    );
    assert_eq!(
        session.query("show statement_timeout").unwrap().cell(0, 0),
        Some("0")
    );
}

#[test]
fn a_failed_read_leaves_the_transaction_usable_and_a_failed_statement_does_not() {
    let database = Database::new();
    let session = database.session();
    session.begin().unwrap();
    session.execute("create table t (a int)").unwrap();
    session
        .describe("select nothing from t", &ReadOptions::default())
        .unwrap_err();
    session.execute("insert into t values (1)").unwrap();
    session.commit().unwrap();

    session.begin().unwrap();
    session.execute("not sql").unwrap_err();
    session.execute("insert into t values (2)").unwrap();
    session.execute("select 1 / 0").unwrap_err();
    session.commit().unwrap_err();
    assert_eq!(database.rows("table t"), ["1"]);
}

#[test]
fn a_replica_can_be_read() {
    let replica = Server::start(&[("standby.signal", "")]).unwrap();
    let session = quiet(replica.credentials("postgres"))
        .session(&Cancel::default())
        .unwrap();
    let options = with_settings(&["set work_mem = '8MB'"]);
    assert!(
        session
            .read("select pg_is_in_recovery()", &options)
            .unwrap()
            .flag(0, 0)
    );
    assert_eq!(
        session.describe("select 1", &options).unwrap()[0].data_type,
        "integer"
    );
    assert!(
        !session
            .relations("postgres", &["information_schema"])
            .unwrap()
            .is_empty()
    );
    session.reset().unwrap();
}

#[test]
fn the_catalog_and_describe_name_types_alike() {
    let database = Database::new();
    database.sql(
        "create schema raw; create type raw.light as enum ('red'); create domain raw.day as date;
         create table raw.t (id int generated always as identity primary key, \"A b\" varchar(20), lights raw.light[],
             day raw.day, twice numeric(9,2) generated always as (id * 2) stored);
         create index by_text on raw.t (day, lower(\"A b\")) include (id); create unique index part on raw.t (day) where id > 0;
         create table raw.child (parent int references raw.t on delete cascade); comment on table raw.t is 'hello';
         create view raw.v as select 1; insert into raw.t default values; analyze raw.t",
    );
    let session = database.session();
    let table = session
        .table(&database.relation("raw", "t"))
        .unwrap()
        .unwrap();
    let described = session
        .describe("select * from raw.t -- all", &ReadOptions::default())
        .unwrap();
    for columns in [&table.columns, &described] {
        let types: Vec<_> = columns
            .iter()
            .map(|column| column.data_type.as_str())
            .collect();
        assert_eq!(
            types,
            [
                "integer",
                "character varying(20)",
                "raw.light[]",
                "raw.day",
                "numeric(9,2)"
            ]
        );
        assert_eq!(
            [columns[2].kind, columns[3].kind],
            [ValueKind::Array, ValueKind::Date]
        );
    }
    assert!(table.is_plain && table.columns[0].has_default && table.columns[4].is_generated);
    let indexes: Vec<_> = table
        .indexes
        .iter()
        .map(|index| (index.columns.join(" "), index.is_unique))
        .collect();
    assert_eq!(
        indexes,
        [
            ("day lower(\"A b\"::text)".to_owned(), false),
            ("id".to_owned(), true)
        ]
    );
    let key = &table.referenced_by[0];
    assert!(
        key.cascades
            && key.from.name == "child"
            && key.from_columns == ["parent"]
            && key.to_columns == ["id"]
    );
    assert_eq!(
        session.table(&database.relation("missing", "t")).unwrap(),
        None
    );

    let listed = session
        .relations(&database.name, &["raw", "missing"])
        .unwrap();
    assert_eq!(
        (listed[1].rows, listed[1].comment.as_deref()),
        (Some(1), Some("hello"))
    );
    assert_eq!(
        (listed.len(), listed[2].kind, listed[2].rows),
        (3, RelationKind::View, None)
    );
}

#[test]
fn dates_come_out_in_iso_and_go_in_as_the_server_reads_them() {
    let database = Database::new();
    database.sql(&format!(
        "alter database {} set datestyle = 'German, DMY'",
        database.name
    ));
    let session = session_with(&database, &[]);
    let query = "select '01/02/2026'::date";
    assert_eq!(session.query(query).unwrap().cell(0, 0), Some("2026-02-01"));
    assert_eq!(
        session
            .read(query, &ReadOptions::default())
            .unwrap()
            .cell(0, 0),
        Some("2026-02-01")
    );
}

#[test]
fn errors_keep_row_values_out_of_the_message_and_the_log() {
    let database = Database::new();
    database.sql("create table t (a text primary key); insert into t values ('private')");
    let log = Arc::new(Mutex::new(Vec::<Sent>::new()));
    let sink = log.clone();
    let warehouse = Warehouse::new(
        database.credentials(),
        Arc::new(move |sent| sink.lock().push(sent)),
    );
    let session = warehouse.session(&Cancel::default()).unwrap();
    for statement in ["select a::int from t", "insert into t table t"] {
        let error = session.execute(statement).unwrap_err();
        assert!(
            !error.message.contains("private") && error.notes.concat().contains("private"),
            "{error:?}"
        );
        let sent = log.lock().pop().unwrap();
        assert_eq!(
            (sent.sql.as_str(), sent.error.as_ref()),
            (statement, Some(&error.message))
        );
    }
    let error = session
        .execute("select 'é',\n  a frm t\nwhere true")
        .unwrap_err();
    assert_eq!(
        (
            error.code.as_ref().map(ToString::to_string).as_deref(),
            error.notes[0].as_str()
        ),
        (Some("42601"), "in: a frm t")
    );

    let holder = database.session();
    holder.execute("begin; lock t").unwrap();
    assert_eq!(
        session.execute("begin; lock t nowait").unwrap_err().kind,
        Kind::Locked
    );
}

#[test]
fn a_cancel_is_never_lost_and_never_hits_a_later_statement() {
    let database = Database::new();
    let warehouse = quiet(database.credentials());
    for micros in (0..2000).step_by(200) {
        let cancel = Cancel::default();
        let session = warehouse.session(&cancel).unwrap();
        session.begin().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_micros(micros));
                cancel.cancel();
            });
            assert_eq!(
                session.execute("select pg_sleep(600)").unwrap_err().kind,
                Kind::Cancelled
            );
        });
        assert_eq!(session.commit().unwrap_err().kind, Kind::Cancelled);
        session.rollback().unwrap();
        drop(session);
        warehouse
            .session(&Cancel::default())
            .unwrap()
            .execute("select pg_sleep(0.01)")
            .unwrap();
    }
    assert_eq!(database.rows(IS_SLEEPING), ["f"]);
}

#[test]
fn a_statement_dies_with_its_client() {
    let (database, proxy) = (Database::new(), Proxy::start());
    let session = session_with(&database, &[("port", &proxy.port.to_string())]);
    proxy.reset();
    proxy.cut(0, Cut::After);
    // The notice is the first thing that the proxy hears, so it hangs up then.
    let error = session
        .execute("do 'begin raise notice ''started''; perform pg_sleep(600); end'")
        .unwrap_err();
    assert_eq!(error.kind, Kind::Connection);
    database.wait_until(&IS_SLEEPING.replace('>', "="));
}

#[test]
fn a_lost_connection_commits_nothing_and_is_replaced() {
    let (database, proxy) = (Database::new(), Proxy::start());
    let warehouse = quiet(database.credentials_with(&[("port", &proxy.port.to_string())]));
    let session = warehouse.session(&Cancel::default()).unwrap();
    proxy.reset();
    proxy.cut(1, Cut::Before);
    session.begin().unwrap();
    session.execute("create table t ()").unwrap();
    assert_eq!(
        session.execute("select 1").unwrap_err().kind,
        Kind::Connection
    );
    assert_eq!(session.commit().unwrap_err().kind, Kind::Connection);
    drop(session);
    assert_eq!(
        warehouse
            .session(&Cancel::default())
            .unwrap()
            .table(&database.relation("public", "t"))
            .unwrap(),
        None
    );

    let backend = || database.rows("select pg_backend_pid()").remove(0);
    let idle = backend();
    assert_eq!(backend(), idle);
    session_with(&database, &[])
        .execute(&format!("select pg_terminate_backend({idle}, 10000)"))
        .unwrap();
    assert_ne!(backend(), idle);
}

#[test]
fn each_call_is_one_round_trip() {
    let (database, proxy) = (Database::new(), Proxy::start());
    let session = session_with(
        &database,
        &[("port", &proxy.port.to_string()), ("search_path", "public")],
    );
    proxy.reset();
    proxy.delay(Duration::from_millis(2));
    session
        .read("select ';'", &with_settings(&["set work_mem = '8MB'"]))
        .unwrap();
    session.begin().unwrap();
    session
        .execute("create table t (a int); insert into t values (1)")
        .unwrap();
    session.table(&database.relation("public", "t")).unwrap();
    session.commit().unwrap();
    session.rollback().unwrap();
    assert_eq!(proxy.round_trips(), 4, "{:#?}", proxy.requests());
}

#[test]
fn what_is_sent_ahead_travels_with_the_next_call_and_fails_it() {
    let (database, proxy) = (Database::new(), Proxy::start());
    database.sql("create table t (a int)");
    let session = session_with(&database, &[("port", &proxy.port.to_string())]);
    proxy.reset();
    proxy.delay(Duration::from_millis(2));
    session.begin().unwrap();
    session
        .send_ahead("insert into t values (1); savepoint s")
        .unwrap();
    session.execute("no such statement").unwrap_err();
    assert_eq!(proxy.round_trips(), 1);

    session.execute("rollback to s").unwrap();
    session.send_ahead("select 1 / 0").unwrap();
    assert_eq!(session.commit().unwrap_err().message, "division by zero");
    assert_eq!(database.rows("select count(*) from t"), ["0"]);
    session.execute("rollback to s").unwrap();
    session.commit().unwrap();
    assert_eq!(database.rows("select count(*) from t"), ["1"]);

    session.begin().unwrap();
    session.send_ahead("delete from t").unwrap();
    session.rollback().unwrap();
    assert_eq!(
        session
            .query("select count(*) from t")
            .unwrap()
            .count(0, 0)
            .unwrap(),
        1
    );
}

#[test]
fn role_and_search_path_hold_everywhere_and_leave_nothing_on_a_pooled_connection() {
    let (database, pooler) = (Database::new(), PgBouncer::start());
    database.sql("create role pooled_etl; create schema own authorization pooled_etl");
    let port = pooler.port.to_string();
    let session = session_with(
        &database,
        &[
            ("port", &port),
            ("role", "pooled_etl"),
            ("search_path", "own, public"),
        ],
    );
    let neighbour = session_with(&database, &[("port", &port)]);
    let who =
        "select concat_ws(' ', current_user, current_schema, current_setting('application_name'))";
    let check = |reply: highwater::warehouse::Reply| {
        assert_eq!(reply.cell(0, 0), Some("pooled_etl own highwater"))
    };

    check(session.read(who, &ReadOptions::default()).unwrap());
    check(
        session
            .query(&format!(
                "create type light as enum ('red'); create table t (a light); commit; {who}"
            ))
            .unwrap(),
    );
    session
        .describe("select * from t", &ReadOptions::default())
        .unwrap();
    session
        .execute("create index concurrently on t (a)")
        .unwrap();
    session.begin().unwrap();
    session
        .execute("set work_mem = '77MB'; set search_path = public; create temp table left_over ()")
        .unwrap();
    session.reset().unwrap();
    check(session.query(who).unwrap());
    session.commit().unwrap();

    let left =
        "select concat_ws(' ', current_user, current_schema, current_setting('work_mem'), to_regclass('left_over'),
        (select count(*) from pg_prepared_statements))";
    assert_eq!(
        neighbour.query(left).unwrap().cell(0, 0),
        Some("postgres public 4MB 0")
    );
    let cancel = Cancel::default();
    let sleeper = quiet(database.credentials_with(&[("port", &port)]))
        .session(&cancel)
        .unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            database.wait_until(IS_SLEEPING);
            cancel.cancel();
        });
        assert_eq!(
            sleeper.execute("select pg_sleep(600)").unwrap_err().kind,
            Kind::Cancelled
        );
    });
    check(session.query(who).unwrap());
}

#[test]
fn a_result_past_a_limit_is_refused_without_reading_the_rest() {
    let database = Database::new();
    let warehouse = quiet(database.credentials());
    let read = |query: &str| {
        warehouse
            .session(&Cancel::default())
            .unwrap()
            .read(query, &ReadOptions::default())
    };
    for (cell, limit) in [("1", "1,000,000 rows"), ("repeat('x', 1 << 20)", "256 MiB")] {
        let error = read(&format!("select {cell}, generate_series(1, 1e12::int8)")).unwrap_err();
        assert!(error.message.ends_with(limit), "{error:?}");
    }
    assert_eq!(read("select 1").unwrap().rows.len(), 1);
}
