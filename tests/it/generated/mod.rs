//! Seeded projects of random models, edited between commands. The oracle is the invariants of
//! docs/guards.md. An ignored test plays the same projects against dbt.

mod against_dbt;
mod model;

use std::collections::BTreeSet;

use model::Model;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::Project;

/// Whether each command after the first build is a full refresh.
const REFRESHES: [bool; 4] = [false, false, true, false];

/// Many independent models in one project, so that one command plays them all.
struct World {
    dice: TestRng,
    models: Vec<Model>,
    reader: String,
    now: u32,
}

impl World {
    fn new(seed: u8, size: usize, reader: String) -> Self {
        let mut dice = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let models = (0..size)
            .map(|number| Model::random(format!("m{number}"), &mut dice))
            .collect();
        Self {
            dice,
            models,
            reader,
            now: 0,
        }
    }

    /// Edits the models and changes their sources, alike in each project.
    fn advance(&mut self, projects: &[&Project]) {
        self.now += 1;
        let mut sql = format!(
            "create schema if not exists analytics; grant usage on schema analytics to {};",
            self.reader
        );
        for model in &mut self.models {
            if self.now > 1 {
                model.edit(&mut self.dice);
            }
            sql += &model.change_source(&mut self.dice, self.now);
            if self.now == 2 && model.has_outside_view {
                sql += &format!(
                    "create view public.over_{0} as select id from analytics.{0};",
                    model.name
                );
            }
            for project in projects {
                project.write(
                    &format!("models/{}.sql", model.name),
                    &model.sql(&self.reader),
                );
            }
        }
        for project in projects {
            project.db.sql(&sql);
        }
    }

    /// The ids that the reader can see, or `None` if it may not read the model.
    fn seen_by_reader(&self, project: &Project, model: &Model) -> Option<Vec<String>> {
        let session = project.db.session();
        let query = format!(
            "set local role {}; select id from analytics.{} order by 1",
            self.reader, model.name
        );
        let rows = session.query(&query).ok()?.rows;
        Some(rows.into_iter().flatten().flatten().collect())
    }
}

fn sorted_rows(project: &Project, select: &str) -> Vec<String> {
    project.db.rows(&format!("{select} order by 1, 5, 6"))
}

fn stored(project: &Project, model: &Model) -> Vec<String> {
    sorted_rows(project, &model.full_select().replace("raw.", "analytics."))
}

fn run_line(is_refresh: bool) -> &'static str {
    if is_refresh {
        "run --full-refresh --yes --output json"
    } else {
        "run --output json"
    }
}

#[test]
fn no_command_breaks_an_invariant() {
    let project = Project::new(&[]);
    let mut world = World::new(7, 48, project.add_role("reader", ""));
    world.advance(&[&project]);
    project.ok("run");
    let mut refusals = 0;
    for is_refresh in REFRESHES {
        world.advance(&[&project]);
        let before: Vec<_> = world
            .models
            .iter()
            .map(|model| stored(&project, model))
            .collect();
        let checked = project.call(if is_refresh {
            "check --full-refresh --output json"
        } else {
            "check --output json"
        });
        let ran = project.call(run_line(is_refresh));
        for (model, before) in world.models.iter().zip(&before) {
            let result = ran.entry(&model.name);
            let is_refused = result["status"] != "success";
            let context = format!("step {}, {model:?}\n{result}", world.now);
            if model.is_incremental() {
                assert_eq!(
                    foresees_refusal(&checked.entry(&model.name)),
                    is_refused,
                    "{context}"
                );
            }
            if is_refused {
                refusals += 1;
                assert_eq!(result["error"]["kind"], "refused", "{context}");
                assert!(
                    !model.is_healthy() || result["error"]["code"] == "access" || is_refresh,
                    "{context}"
                );
                assert_eq!(&stored(&project, model), before, "{context}");
                continue;
            }
            let is_rebuilt = is_refresh || !model.is_incremental();
            check_rows(&project, model, before, is_rebuilt, &context);
            check_access(&world, &project, model, is_rebuilt, &context);
            if model.has_outside_view {
                project.db.sql(&format!("table public.over_{}", model.name));
            }
            if is_refresh && model.is_incremental() {
                project.ok(&format!("undo {} --yes", model.name));
                assert_eq!(&stored(&project, model), before, "{context}");
            }
        }
    }
    assert!(
        (5..60).contains(&refusals),
        "{refusals} refusals, so one side is hardly tried"
    );
    check_repairs(&world, &project);
    check_copies_are_private(&world, &project);
}

fn foresees_refusal(checked: &Value) -> bool {
    let mut grains = checked["grains"].as_array().unwrap().iter();
    !checked["refusal"].is_null() || grains.any(|grain| grain["added"] != 0)
}

/// A rebuild leaves the full select. A run keeps each stored row that the full select still gives.
fn check_rows(
    project: &Project,
    model: &Model,
    before: &[String],
    is_rebuilt: bool,
    context: &str,
) {
    let after = stored(project, model);
    let full = sorted_rows(project, &model.full_select());
    if is_rebuilt {
        assert_eq!(after, full, "{context}");
    }
    let lost: Vec<_> = before
        .iter()
        .filter(|row| full.contains(row) && !after.contains(row))
        .collect();
    assert!(lost.is_empty(), "lost {lost:?} at {context}");
    assert_eq!(
        after.iter().collect::<BTreeSet<_>>().len(),
        after.len(),
        "a row is stored twice at {context}"
    );
}

/// The reader sees no more than the project gives it.
fn check_access(world: &World, project: &Project, model: &Model, is_rebuilt: bool, context: &str) {
    let seen = world.seen_by_reader(project, model);
    // An incremental model with no `grants` config keeps the grants that it has.
    if model.grants_reader.is_some() || !model.is_incremental() {
        assert_eq!(
            seen.is_some(),
            model.grants_reader == Some(true),
            "{context}"
        );
    }
    if let (Some(ids), Some(remainder), true) = (seen, model.policy(), is_rebuilt) {
        assert!(
            ids.iter()
                .all(|id| id.parse::<u32>().unwrap() % 2 == u32::from(remainder)),
            "{ids:?} at {context}"
        );
    }
}

/// Whether a repair goes through or is refused, each stored id is still there afterwards.
fn check_repairs(world: &World, project: &Project) {
    for model in world
        .models
        .iter()
        .filter(|model| model.is_incremental())
        .take(16)
    {
        let ids = || -> BTreeSet<_> {
            project
                .db
                .rows(&format!("select id from analytics.{}", model.name))
                .into_iter()
                .collect()
        };
        let before = ids();
        let called = project.call(&format!("repair {} --by id --yes", model.name));
        assert!(
            called.code < Some(2) && ids().is_superset(&before),
            "{model:?}\n{}",
            called.text()
        );
    }
}

fn check_copies_are_private(world: &World, project: &Project) {
    let reader = &world.reader;
    project.db.sql(&format!(
        "grant select on all tables in schema analytics to {reader}"
    ));
    let copies = project.db.rows(&format!(
        "select has_table_privilege('{reader}', oid, 'select') and not relrowsecurity from pg_class
         where relname like '\\_hw\\_undo%' and relkind = 'r'"
    ));
    assert!(
        !copies.is_empty() && copies.iter().all(|is_readable| is_readable == "f"),
        "{copies:?}"
    );
}
