//! A write that is cut off, cancelled or killed leaves the table wholly old or wholly new, and readers never notice one.

use std::sync::atomic::{AtomicBool, Ordering};

use highwater::execute::Options;
use highwater::ops::{Report, Status, Workspace, run, undo};
use highwater::warehouse::Cancel;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Called, Cut, Project, Proxy};

const MODEL: &str =
    "{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id',
                               indexes=[{'columns': ['id'], 'unique': true}]) }}
    select id, version from raw.items, pg_sleep({{ var('pause', 0) }})";

/// A built model of 50 rows under a view.
fn built() -> Project {
    let project = Project::new(&[("models/m.sql", MODEL)]);
    project
        .db
        .sql("create table raw.items as select generate_series(1, 50) as id, 0 as version");
    project.ok("run");
    project
        .db
        .sql("create view public.board as select * from analytics.m; create index by_hand on analytics.m (version)");
    project
}

/// The row count and the distinct versions, as the view shows them.
fn state(project: &Project) -> String {
    project
        .db
        .rows("select count(*), string_agg(distinct version::text, ',') from public.board")
        .remove(0)
}

fn leftovers(project: &Project) -> Vec<String> {
    project.db.rows(
        "select relname from pg_class where relnamespace = 'analytics'::regnamespace
         and relname not in ('m', 'by_hand') and relname !~ '^[0-9a-f]{32}$' or relpersistence = 't' and relkind = 'r'",
    )
}

fn run_with(workspace: &Workspace, full_refresh: bool) -> Option<Vec<Report>> {
    let request = run::Request {
        options: Options {
            full_refresh,
            ..Options::default()
        },
        ..run::Request::default()
    };
    run::run(workspace, &request, &(), &Cancel::default())
        .ok()
        .map(|report| report.results)
}

/// Cuts `write` before and after each of its requests. `prepare` sets the stage, and gives the state that the write makes.
fn cut_everywhere(
    prepare: impl Fn(&Project, usize) -> String,
    write: impl Fn(&Workspace) -> Option<Vec<Report>>,
) {
    let (project, proxy) = (built(), Proxy::start());
    project.add_target("proxied", &[("port", &proxy.port.to_string())]);
    let attempt = |round: usize, cut: Option<(usize, Cut)>| {
        let (new, old) = (prepare(&project, round), state(&project));
        proxy.reset();
        cut.into_iter()
            .for_each(|(request, when)| proxy.cut(request, when));
        let succeeded = write(&project.workspace("proxied"))
            .is_some_and(|reports| reports[0].status == Status::Success);
        project.db.wait_until("select count(*) = 0 from pg_locks where locktype = 'advisory' and database = (select oid from pg_database where datname = current_database())");
        let now = state(&project);
        assert!(
            now == new || (now == old && !succeeded),
            "{cut:?}: {old} became {now}, and not {new}"
        );
        assert_eq!(
            project
                .db
                .rows("select count(*) from pg_indexes where schemaname = 'analytics'"),
            ["2"]
        );
        (succeeded, proxy.requests().len())
    };
    attempt(1, None);
    let (succeeded, requests) = attempt(2, None);
    assert!(succeeded && requests > 5);
    let cuts = (0..requests).flat_map(|request| [(request, Cut::Before), (request, Cut::After)]);
    let failures = cuts
        .enumerate()
        .filter(|&(round, cut)| !attempt(round + 3, Some(cut)).0)
        .count();
    assert!(failures > requests, "only {failures} of the cuts were felt");
    project.ok("run");
    project
        .db
        .wait_until("select count(*) = 0 from pg_class where relpersistence = 't'");
    assert_eq!(leftovers(&project), [""; 0]);
}

fn restate(project: &Project, version: usize) -> String {
    project
        .db
        .sql(&format!("update raw.items set version = {version}"));
    format!("50|{version}")
}

#[test]
fn a_run_survives_a_cut_at_any_statement() {
    cut_everywhere(restate, |workspace| run_with(workspace, false));
}

#[test]
fn a_refresh_survives_a_cut_at_any_statement() {
    cut_everywhere(restate, |workspace| run_with(workspace, true));
}

#[test]
fn an_undo_survives_a_cut_at_any_statement() {
    let refresh = |project: &Project, version| {
        let before = state(project);
        restate(project, version);
        run_with(&project.workspace("dev"), true).unwrap();
        before
    };
    cut_everywhere(refresh, |workspace| {
        let cancel = Cancel::default();
        let plan = undo::plan(
            workspace,
            workspace.project().find_model("m").unwrap(),
            None,
            &cancel,
        )
        .ok()?;
        undo::undo(workspace, &[plan], &Options::default(), &(), &cancel).ok()
    });
}

#[test]
fn readers_see_whole_tables_through_a_hundred_refreshes() {
    let (project, is_over) = (built(), AtomicBool::new(false));
    let read = |from: &str| {
        let mut versions = std::collections::BTreeSet::new();
        while !is_over.load(Ordering::Relaxed) {
            let row = project
                .db
                .rows(&format!(
                    "select count(*), count(distinct version), min(version) from {from}"
                ))
                .remove(0);
            assert!(row.starts_with("50|1|"), "{from} gave {row}");
            versions.insert(row);
        }
        versions.len()
    };
    std::thread::scope(|scope| {
        let readers = ["analytics.m", "public.board"].map(|from| scope.spawn(|| read(from)));
        let workspace = project.workspace("dev");
        let outcomes: Vec<_> = (1..=100)
            .map(|version| {
                // A publication cannot follow a new table, so the second half is rewritten in place.
                if version == 51 {
                    project.db.sql(
                        "alter table analytics.m replica identity full; create publication feed for table analytics.m",
                    );
                }
                restate(&project, version);
                run_with(&workspace, true).map(|reports| reports[0].status)
            })
            .collect();
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(outcomes, [Some(Status::Success); 100]);
        assert!(
            readers
                .into_iter()
                .all(|reader| reader.join().unwrap() > 10)
        );
    });
    assert_eq!(state(&project), "50|100");
}

#[test]
fn an_interrupt_or_a_kill_stops_the_statement_on_the_server() {
    let project = built();
    restate(&project, 1);
    let sleepers = "(select count(*) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database())";
    for (signal, code) in [
        (Signal::INT, Some(1)),
        (Signal::TERM, Some(1)),
        (Signal::KILL, None),
    ] {
        for command in ["run", "run --full-refresh --yes"] {
            let child = project.start(&format!("{command} --vars 'pause: 600'"));
            project.db.wait_until(&format!("select {sleepers} = 1"));
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(Called::wait_for(child).code, code);
            project.db.wait_until(&format!("select {sleepers} = 0"));
            assert_eq!(
                (state(&project), leftovers(&project)),
                ("50|0".into(), vec![])
            );
        }
    }
    project.ok("run").says("50 updated");
}
