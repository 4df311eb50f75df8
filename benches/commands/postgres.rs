//! The benchmark's server, set up as a small production one is.

use std::sync::{Arc, LazyLock};

use highwater::demo::Server;
use highwater::warehouse::{Cancel, Reply, Warehouse};

const SETTINGS: &str =
    "fsync = on\nsynchronous_commit = on\nfull_page_writes = on\nwal_level = replica
shared_buffers = 1GB\nmax_wal_size = 8GB\nautovacuum = off\njit = on\n";

pub static SERVER: LazyLock<Server> = LazyLock::new(|| {
    Server::start(&[("postgresql.auto.conf", SETTINGS)]).expect("a Postgres server")
});

pub fn sql(database: &str, script: &str) -> Reply {
    let warehouse = Warehouse::new(SERVER.credentials(database), Arc::new(drop));
    warehouse
        .session(&Cancel::default())
        .and_then(|session| session.query(script))
        .expect(script)
}

pub fn create_database(name: &str, template: &str) {
    sql(
        "postgres",
        &format!("drop database if exists {name} with (force)"),
    );
    // From version 15 a copy goes through the WAL unless it is told otherwise.
    let has_strategies = sql(
        "postgres",
        "select current_setting('server_version_num')::int >= 150000",
    )
    .flag(0, 0);
    sql(
        "postgres",
        &format!(
            "create database {name} template {template} {}",
            if has_strategies {
                "strategy file_copy"
            } else {
                ""
            }
        ),
    );
}

/// The seconds that sessions on a database have been busy, once they have all ended, and the
/// server's bytes of WAL.
pub fn counters(database: &str) -> [f64; 2] {
    while sql(
        "postgres",
        &format!("select count(*) from pg_stat_activity where datname = '{database}'"),
    )
    .count(0, 0)
    .unwrap()
        > 0
    {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let query = format!(
        "select active_time / 1000, pg_current_wal_insert_lsn() - '0/0' from pg_stat_database where datname = '{database}'"
    );
    let reply = sql("postgres", &query);
    [0, 1].map(|column| {
        reply
            .cell(0, column)
            .and_then(|text| text.parse().ok())
            .expect("a number")
    })
}
