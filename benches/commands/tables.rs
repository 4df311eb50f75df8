//! Run, check, full refresh and drift, on tables of several shapes.

use std::path::Path;

use highwater::words::{bytes, elapsed};

use crate::Args;
use crate::postgres::{SERVER, counters, create_database, sql};
use crate::trial::{Call, Project, header, median, ratio, row};

pub struct Shape {
    name: &'static str,
    config: &'static str,
    /// The columns of its unique index, which a test also covers if there is just one.
    unique: &'static [&'static str],
    indexes: Indexes,
    /// dbt leaves the same table, as it does unless a key has NULLs.
    is_like_dbt: bool,
    filter: &'static str,
    /// Further columns.
    extra: &'static str,
    /// The share of the window's rows that are restated, and of all rows that are new.
    restated: f64,
    new: f64,
    /// The share of all rows, old ones too, that are loaded again.
    reloaded: f64,
}

enum Indexes {
    /// A unique one on the key, and one on each time.
    All,
    OnlyKey,
    /// All, but the key's is not unique.
    NoneUnique,
    None,
}

const WINDOW: &str = "loaded_at >= (select max(loaded_at) - interval '2 days' from {{ this }})";
const NO_OVERLAP: &str = "loaded_at > (select max(loaded_at) from {{ this }})";
pub const SERIAL: Shape = Shape {
    name: "serial",
    config: "incremental_strategy='merge', unique_key='id'",
    unique: &["id"],
    indexes: Indexes::All,
    is_like_dbt: true,
    filter: WINDOW,
    extra: "",
    restated: 0.01,
    new: 0.001,
    reloaded: 0.0,
};
const UUID: Shape = Shape {
    name: "uuid",
    config: "incremental_strategy='merge', unique_key='uid'",
    unique: &["uid"],
    ..SERIAL
};
const WIDE: &str =
    ", repeat(md5(n::text), 12) as remark, jsonb_build_object('n', n, 'tags', array['a', 'b']) as payload,
    n / 7.0 as a, n / 11.0 as b, n::float8 / 13 as c, md5((-n)::text) as d, n % 3 = 0 as e, n * 3 as f";

const SHAPES: &[Shape] = &[
    SERIAL,
    UUID,
    Shape {
        name: "composite",
        config: "incremental_strategy='merge', unique_key=['shop', 'ticket']",
        unique: &["shop", "ticket"],
        ..SERIAL
    },
    Shape {
        name: "null-keys",
        config: "incremental_strategy='merge', unique_key=['id', 'campaign']",
        unique: &["id", "campaign"],
        extra: ", nullif(n % 4, 0) as campaign",
        is_like_dbt: false,
        ..SERIAL
    },
    Shape {
        name: "wide",
        extra: WIDE,
        ..SERIAL
    },
    Shape {
        name: "append",
        config: "incremental_strategy='append'",
        filter: NO_OVERLAP,
        restated: 0.0,
        ..SERIAL
    },
    Shape {
        name: "groups",
        config: "incremental_strategy='delete+insert', unique_key='day'",
        filter: "loaded_at >= (select max(day) - 1 from {{ this }})",
        ..SERIAL
    },
    Shape {
        name: "all-changed",
        restated: 1.0,
        ..SERIAL
    },
    Shape {
        name: "empty-batch",
        filter: NO_OVERLAP,
        restated: 0.0,
        new: 0.0,
        ..SERIAL
    },
    Shape {
        name: "no-index",
        config: "incremental_strategy='delete+insert', unique_key='id'",
        indexes: Indexes::None,
        ..SERIAL
    },
    // With ten times the rows, its batch is as large as the others'.
    Shape {
        name: "short-window",
        filter: "loaded_at >= (select max(loaded_at) - interval '0.2 days' from {{ this }})",
        new: 0.0001,
        ..SERIAL
    },
    Shape {
        name: "old-keys",
        reloaded: 0.001,
        ..SERIAL
    },
    Shape {
        name: "uuid-key-index",
        indexes: Indexes::OnlyKey,
        ..UUID
    },
    Shape {
        name: "uuid-plain-index",
        indexes: Indexes::NoneUnique,
        ..UUID
    },
    Shape {
        name: "uuid-no-index",
        indexes: Indexes::None,
        ..UUID
    },
];

/// Each job's name, our command, and dbt's way to the same end.
const JOBS: [(&str, &str, Option<&str>); 4] = [
    ("run", "run", Some("run")),
    ("check", "check", Some("build")),
    (
        "refresh",
        "run --full-refresh --yes",
        Some("build --full-refresh"),
    ),
    ("drift", "drift", None),
];

#[derive(Clone)]
struct Trial {
    call: Call,
    server_seconds: f64,
    wal_bytes: f64,
    checksum: Vec<Vec<Option<String>>>,
}

pub fn time(args: &Args) {
    header(&[
        "shape",
        "job",
        "time",
        "server",
        "WAL",
        "memory",
        "dbt",
        "time ratio",
        "server ratio",
        "WAL ratio",
    ]);
    let is_asked =
        |asked: &[String], name: &str| asked.is_empty() || asked.iter().any(|asked| asked == name);
    for shape in SHAPES
        .iter()
        .filter(|shape| is_asked(&args.shapes, shape.name))
    {
        let project = prepare(shape, args);
        for (job, line, theirs) in JOBS
            .into_iter()
            .filter(|(job, ..)| is_asked(&args.jobs, job))
        {
            let repeat = |program, line| {
                median(
                    (0..args.runs)
                        .map(|_| trial(&project, program, line))
                        .collect(),
                    |trial| trial.call.seconds,
                )
            };
            let ours = repeat(&args.highwater, line);
            let dbt = args
                .dbt
                .as_ref()
                .zip(theirs)
                .map(|(dbt, line)| repeat(dbt, line));
            assert!(
                job == "check"
                    || !shape.is_like_dbt
                    || dbt.as_ref().is_none_or(|dbt| dbt.checksum == ours.checksum),
                "{}: the tables differ",
                shape.name
            );
            let times = |figure: fn(&Trial) -> f64| ratio(dbt.as_ref().map(figure), figure(&ours));
            row(&[
                shape.name.into(),
                job.into(),
                ours.call.time(),
                elapsed(ours.server_seconds),
                bytes(ours.wal_bytes as u64),
                ours.call.memory(),
                dbt.as_ref().map_or("-".into(), |dbt| dbt.call.time()),
                times(|trial| trial.call.seconds),
                times(|trial| trial.server_seconds),
                if job == "check" {
                    "-".into()
                } else {
                    times(|trial| trial.wal_bytes)
                },
            ]);
        }
    }
}

/// Leaves a database `ready`, whose source spans a hundred days and has moved on since the model
/// was built.
pub fn prepare(shape: &Shape, args: &Args) -> Project {
    let project = Project::new();
    let key = |is_unique: bool| format!("{{'columns': {:?}, 'unique': {is_unique}}}", shape.unique);
    let times = "{'columns': ['loaded_at']}, {'columns': ['day']}";
    let indexes = match shape.indexes {
        Indexes::All => format!("{}, {times}", key(true)),
        Indexes::OnlyKey => key(true),
        Indexes::NoneUnique => format!("{}, {times}", key(false)),
        Indexes::None => String::new(),
    };
    let config = shape.config;
    let filter = shape.filter;
    let model = format!(
        "{{{{ config(materialized='incremental', {config}, indexes=[{indexes}]) }}}}\nselect * from raw.sales {{% if is_incremental() %}} where {filter} {{% endif %}}"
    );
    project.write("models/sales.sql", &model);
    if let [column] = shape.unique {
        project.write(
            "models/sales.yml",
            &format!(
                "models: [{{name: sales, columns: [{{name: {column}, data_tests: [unique]}}]}}]"
            ),
        );
    }
    let rows = args.rows;
    let extra = shape.extra;
    let select = |from: u64, to: u64| {
        format!(
            "select n as id, md5(n::text)::uuid as uid, 'shop ' || n % 40 as shop, n / 40 as ticket, (n * 37 % 9000 / 100.0)::numeric(10, 2) as total, \
             at as loaded_at, at::date as day{extra} from generate_series({from}::bigint, {to}) as n, \
             lateral (select timestamp '2026-01-01' + n * (interval '2399 hours' / {rows}) as at) as clock"
        )
    };
    let built = rows - (rows as f64 * shape.new) as u64;
    create_database("ready", "template0");
    sql(
        "ready",
        &format!(
            "create schema raw; create table raw.sales as {}; create index on raw.sales (loaded_at)",
            select(1, built)
        ),
    );
    project.aim_at("ready", SERVER.port);
    project.call(&args.highwater, "run");
    sql(
        "ready",
        &format!("insert into raw.sales {}", select(built + 1, rows)),
    );
    sql(
        "ready",
        &format!(
            "update raw.sales set total = total + 1 where loaded_at >= '2026-04-08' and id % 1000 < {}",
            shape.restated * 1000.0
        ),
    );
    let reloaded = shape.reloaded * 1000.0;
    sql(
        "ready",
        &format!(
            "update raw.sales set loaded_at = '2026-04-10 22:00' where id % 1000 < {reloaded}"
        ),
    );
    sql("ready", "vacuum analyze");
    project.aim_at("trial", SERVER.port);
    project
}

/// One call on a fresh copy of `ready`.
fn trial(project: &Project, program: &Path, line: &str) -> Trial {
    create_database("trial", "ready");
    let before = counters("trial");
    let call = project.call(program, line);
    let after = counters("trial");
    let checksum = sql(
        "trial",
        "select count(*), sum(hashtext(sales::text)) from marts.sales",
    )
    .rows;
    Trial {
        call,
        server_seconds: after[0] - before[0],
        wal_bytes: after[1] - before[1],
        checksum,
    }
}
