//! Random histories of late, restated, repeated and NULL-keyed rows, under every strategy. `check` foresees what `run`
//! does, and the table equals what plain reference statements leave, or the run is refused and nothing changes.

use std::collections::{BTreeMap, BTreeSet};

use highwater::diagnostic::Kind;
use highwater::guard::Allowance;
use highwater::ops::{Report, Status, Workspace, check, run};
use highwater::warehouse::Cancel;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{Database, Project};

const SELECT: &str = "select * from raw.source
    {% if is_incremental() %} where loaded >= (select coalesce(max(loaded), 0) - 2 from {{ this }}) {% endif %}";
const BY_ID: &str = "t.id = s.id";
const BY_BOTH: &str = "t.id is not distinct from s.id and t.shop is not distinct from s.shop";

struct Case {
    config: &'static str,
    /// The column of a `unique` test.
    tested: Option<&'static str>,
    /// The columns that must be unique, each set apart by commas.
    grains: &'static [&'static str],
    reference: Reference,
}

enum Reference {
    Append,
    Replace { on: &'static str },
    Merge { on: &'static str, set: &'static str },
}

const ALL: &str = "id = s.id, shop = s.shop, amount = s.amount, day = s.day, loaded = s.loaded";

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case { config: "incremental_strategy='append'", tested: None, grains: &[], reference: Reference::Append },
    Case { config: "incremental_strategy='append'", tested: Some("id"), grains: &["id"], reference: Reference::Append },
    Case { config: "incremental_strategy='merge', unique_key='id'", tested: None, grains: &["id"],
           reference: Reference::Merge { on: BY_ID, set: ALL } },
    Case { config: "incremental_strategy='merge', unique_key=['id', 'shop']", tested: None, grains: &["id, shop"],
           reference: Reference::Merge { on: BY_BOTH, set: ALL } },
    Case { config: "incremental_strategy='merge', unique_key=['id', 'shop']", tested: Some("id"), grains: &["id", "id, shop"],
           reference: Reference::Merge { on: BY_BOTH, set: ALL } },
    Case { config: "incremental_strategy='merge', unique_key='id', merge_update_columns=['loaded']", tested: Some("amount"),
           grains: &["id", "amount"], reference: Reference::Merge { on: BY_ID, set: "loaded = s.loaded" } },
    Case { config: "incremental_strategy='merge', unique_key='id', incremental_predicates=['DBT_INTERNAL_DEST.day > 0']",
           tested: None, grains: &["id"], reference: Reference::Merge { on: "t.id = s.id and t.day > 0", set: ALL } },
    Case { config: "incremental_strategy='delete+insert', unique_key='id'", tested: None, grains: &[],
           reference: Reference::Replace { on: BY_ID } },
    Case { config: "incremental_strategy='delete+insert', unique_key='id, shop'", tested: Some("id"), grains: &["id"],
           reference: Reference::Replace { on: BY_BOTH } },
    Case { config: "incremental_strategy='delete+insert', unique_key='id', incremental_predicates=['day > 0']",
           tested: Some("id"), grains: &["id"], reference: Reference::Replace { on: "t.id = s.id and t.day > 0" } },
    Case { config: "incremental_strategy='delete+insert', unique_key='day'", tested: None, grains: &[],
           reference: Reference::Replace { on: "t.day = s.day" } },
    Case { config: "incremental_strategy='insert_overwrite', partition_by='shop'", tested: Some("id"), grains: &["id"],
           reference: Reference::Replace { on: "t.shop is not distinct from s.shop" } },
];

/// What makes a run take another path to the same result.
#[derive(Clone, Copy, Debug)]
enum Twist {
    None,
    Hook,
    Trigger,
    /// Where the key is a grain of text: a unique index on it, and one on the watermark.
    Indexes,
    /// Old rows over many pages, which the catalog takes for a large table.
    Large,
    /// The same with only the first of `Indexes`.
    LargeWithKeyIndex,
}

#[test]
fn postgres_leaves_what_the_reference_leaves() {
    let project = Project::new(&[]);
    project.db.sql("create function raw.nothing() returns trigger language plpgsql as 'begin return null; end'");
    let twists = [
        Twist::None,
        Twist::Indexes,
        Twist::Hook,
        Twist::Trigger,
        Twist::Large,
        Twist::LargeWithKeyIndex,
    ];
    let runs = CASES
        .iter()
        .flat_map(|case| twists.map(|twist| (case, twist)));
    let refused: usize = runs
        .enumerate()
        .map(|(seed, (case, twist))| play(&project, case, twist, seed as u8, 6))
        .sum();
    assert!(
        (30..300).contains(&refused),
        "{refused} of the runs were refused, so one side is hardly tried"
    );
}

#[test]
fn snowflake_leaves_what_the_reference_leaves() {
    let project = Project::on(Database::snowflake(), &[]);
    for (seed, case) in CASES.iter().enumerate() {
        play(
            &project,
            case,
            if seed % 3 == 2 {
                Twist::Hook
            } else {
                Twist::None
            },
            seed as u8,
            2,
        );
    }
}

/// Gives the number of runs that were refused.
fn play(project: &Project, case: &Case, twist: Twist, seed: u8, steps: u32) -> usize {
    println!("{} with {twist:?}, seed {seed}", case.config);
    let hook = if matches!(twist, Twist::Hook) {
        ", post_hook='delete from {{ this }} where false'"
    } else {
        ""
    };
    project.write(
        "models/m.sql",
        &format!(
            "{{{{ config(materialized='incremental', {}{hook}) }}}} {SELECT}",
            case.config
        ),
    );
    let columns = case
        .tested
        .map(|column| format!("{{name: {column}, tests: [unique]}}"))
        .unwrap_or_default();
    project.write(
        "models/m.yml",
        &format!("models: [{{name: m, columns: [{columns}]}}]"),
    );
    let db = &project.db;
    db.sql("create schema if not exists analytics");
    for table in ["raw.source", "analytics.m"] {
        db.sql(&format!(
            "drop table if exists {table}; create table {table} (id int, shop text, amount int, day int, loaded int)"
        ));
    }
    if matches!(twist, Twist::Trigger) {
        db.sql("create trigger t after update on analytics.m for each row execute function raw.nothing()");
    }
    let is_large = matches!(twist, Twist::Large | Twist::LargeWithKeyIndex);
    if is_large {
        db.sql(&format!(
            "alter table analytics.m set (fillfactor = 10, autovacuum_enabled = false);
             insert into analytics.m select -n, 'old', -n, -n, -n from generate_series(1, 100 + 3 * {seed}) as n",
        ));
    }
    let is_indexed =
        matches!(twist, Twist::Indexes | Twist::LargeWithKeyIndex) && case.grains == ["id"];
    if is_indexed {
        db.sql(
            "alter table analytics.m alter id type text; alter table raw.source alter id type text",
        );
        db.sql("create unique index on analytics.m (id)");
    }
    if is_large {
        db.sql("update pg_class set reltuples = 100000, relpages = 5000 where oid = 'analytics.m'::regclass");
    } else if is_indexed {
        db.sql("create index on analytics.m (loaded)");
    }
    let workspace = project.workspace("dev");
    let mut source = Source::new(
        seed,
        matches!(
            case.reference,
            Reference::Merge { on: BY_BOTH, .. } | Reference::Replace { on: BY_BOTH }
        ),
    );
    (1..=steps)
        .filter(|&step| play_step(db, &workspace, case, is_indexed, &source.advance(step)))
        .count()
}

/// Whether the run was refused.
fn play_step(
    db: &Database,
    workspace: &Workspace,
    case: &Case,
    is_indexed: bool,
    source_rows: &str,
) -> bool {
    db.sql(&format!(
        "delete from raw.source; insert into raw.source values {source_rows}"
    ));
    let before = contents(db, "analytics.m");
    let is_contested = run_reference(db, &case.reference);
    let expected = contents(db, "raw.expected");
    let adds_duplicates = case.grains.iter().any(|grain| {
        let had = duplicates(db, "analytics.m", grain);
        duplicates(db, "raw.expected", grain)
            .iter()
            .any(|(key, rows)| had.get(key).is_none_or(|had| had < rows))
    });

    let cancel = Cancel::default();
    let model = workspace.project().find_model("m").unwrap();
    let checked = check::check(
        workspace,
        &workspace.session(&cancel).unwrap(),
        model,
        &check::Request::default(),
    );
    assert_eq!(checked.error, None);
    let foresees_refusal = checked
        .grains
        .iter()
        .any(|grain| grain.duplicates.added > 0);
    assert_eq!(
        foresees_refusal,
        adds_duplicates || is_contested,
        "{checked:#?}\n{before:?}\n{source_rows}"
    );

    let mut report = run_once(workspace, Allowance::Nobody);
    if foresees_refusal {
        assert_eq!(
            report.error.as_ref().map(|error| error.kind),
            Some(Kind::Refused),
            "{report:#?}"
        );
        assert_eq!(contents(db, "analytics.m"), before);
        if is_contested || is_indexed {
            return true;
        }
        report = run_once(workspace, Allowance::Everybody);
    }
    assert_eq!(
        report.status,
        Status::Success,
        "{report:#?}\n{before:?}\n{source_rows}"
    );
    assert_eq!(
        contents(db, "analytics.m"),
        expected,
        "\n{before:?}\n{source_rows}"
    );
    assert_eq!(report.outcome.unwrap().counts, checked.counts);
    assert_eq!(checked.rows_after, Some(expected.len() as u64));
    let most_repeated = case
        .grains
        .iter()
        .map(|grain| duplicates(db, "analytics.m", grain).len())
        .max();
    assert_eq!(
        checked.duplicate_keys.after_run,
        most_repeated.unwrap_or(0) as u64
    );
    foresees_refusal
}

fn run_once(workspace: &Workspace, allow_duplicates: Allowance) -> Report {
    let mut request = run::Request::default();
    // The reference deletes whole groups as dbt does. `generated.rs` tests the guard against that.
    request.options.allow_loss = Allowance::Everybody;
    request.options.allow_duplicates = allow_duplicates;
    run::run(workspace, &request, &(), &Cancel::default())
        .unwrap()
        .results
        .remove(0)
}

/// Leaves the right table in `raw.expected`. True where a merge has two rows for one, and so no right result.
fn run_reference(db: &Database, reference: &Reference) -> bool {
    db.sql(
        "drop table if exists raw.expected; create table raw.expected as select * from analytics.m;
         drop table if exists raw.batch; create table raw.batch as
         select * from raw.source where loaded >= (select coalesce(max(loaded), 0) - 2 from analytics.m)",
    );
    let insert = "insert into raw.expected select * from raw.batch s";
    match reference {
        Reference::Append => db.sql(insert),
        Reference::Replace { on } => {
            db.sql(&format!(
                "delete from raw.expected t where exists (select 1 from raw.batch s where {on}); {insert}"
            ));
        }
        Reference::Merge { on, set } => {
            db.sql(&format!(
                "update raw.expected t set {set} from raw.batch s where {on};
                 {insert} where not exists (select 1 from analytics.m t where {on})"
            ));
            let matches = format!(
                "select 1 from analytics.m t where (select count(*) from raw.batch s where {on}) > 1"
            );
            return !db.rows(&matches).is_empty();
        }
    }
    false
}

fn contents(db: &Database, table: &str) -> Vec<String> {
    let mut rows = db.rows(&format!("select * from {table}"));
    rows.sort();
    rows
}

fn duplicates(db: &Database, table: &str, grain: &str) -> BTreeMap<String, u32> {
    let counted = if grain.contains(',') {
        "true".into()
    } else {
        format!("{grain} is not null")
    };
    let rows = db.rows(&format!(
        "select count(*), {grain} from {table} where {counted} group by {grain} having count(*) > 1"
    ));
    rows.iter()
        .filter_map(|row| row.split_once('|'))
        .map(|(count, key)| (key.to_owned(), count.parse().unwrap()))
        .collect()
}

#[derive(Clone)]
struct Row {
    id: Option<u32>,
    shop: Option<char>,
    amount: u32,
    day: u32,
    loaded: u32,
}

struct Source {
    dice: TestRng,
    rows: Vec<Row>,
    serial: u32,
    /// No two rows share a key that holds a NULL, so that NULL is a value like any other.
    has_distinct_null_keys: bool,
}

impl Source {
    fn new(seed: u8, has_distinct_null_keys: bool) -> Self {
        Self {
            dice: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
            rows: Vec::new(),
            serial: 0,
            has_distinct_null_keys,
        }
    }

    /// Lets things happen at the time `now`, and gives all rows as SQL.
    fn advance(&mut self, now: u32) -> String {
        for _ in 0..6 {
            self.serial += 1;
            let shop = [Some('a'), Some('b'), Some('c'), None][self.dice.random_range(0..4)];
            let fresh = Row {
                id: Some(self.serial),
                shop,
                amount: self.serial,
                day: self.dice.random_range(0..=now),
                loaded: now,
            };
            let old = self.dice.random_range(0..self.rows.len().max(1));
            match (self.dice.random_range(0..24), self.rows.get(old).cloned()) {
                (0..5, Some(row)) => {
                    self.rows[old] = Row {
                        amount: fresh.amount,
                        loaded: now,
                        ..row
                    }
                }
                (5, Some(row)) => {
                    self.rows[old] = Row {
                        shop,
                        loaded: now,
                        ..row
                    }
                }
                (6, Some(row)) => self.rows.push(Row { loaded: now, ..row }),
                (7, Some(_)) if self.rows.len() > 1 => drop(self.rows.remove(old)),
                (8, _) => self.rows.push(Row { id: None, ..fresh }),
                (9..12, _) => self.rows.push(Row {
                    loaded: self.dice.random_range(0..=now),
                    ..fresh
                }),
                _ => self.rows.push(fresh),
            }
        }
        if self.has_distinct_null_keys {
            let mut seen = BTreeSet::new();
            self.rows.retain(|row| {
                (row.id.is_some() && row.shop.is_some()) || seen.insert((row.id, row.shop))
            });
        }
        let sql = |Row {
                       id,
                       shop,
                       amount,
                       day,
                       loaded,
                   }: &Row| {
            let (id, shop) = (
                id.map_or("null".into(), |id| id.to_string()),
                shop.map_or("null".into(), |shop| format!("'{shop}'")),
            );
            format!("({id}, {shop}, {amount}, {day}, {loaded})")
        };
        self.rows.iter().map(sql).collect::<Vec<_>>().join(", ")
    }
}
