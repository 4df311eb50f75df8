//! Where both tools succeed, they leave the same rows, and the same of them visible to a reader.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

use super::model::{Key, Kind, Model};
use super::{REFRESHES, World, run_line, stored};
use crate::support::Project;

#[test]
#[ignore = "needs dbt with its Postgres adapter, named by HIGHWATER_TEST_DBT"]
fn tables_and_their_readers_equal_dbts() {
    let ours = Project::new(&[]);
    let theirs = Project::new(&[]);
    let mut world = World::new(21, 300, ours.add_role("reader", ""));
    let mut parted = BTreeSet::new();
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    for is_refresh in [false].into_iter().chain(REFRESHES) {
        world.advance(&[&ours, &theirs]);
        let ran = ours.call(run_line(is_refresh)).json();
        let by_dbt = run_dbt(&theirs, is_refresh);
        let results = ran["results"].as_array().unwrap();
        for model in &world.models {
            // A rebuild starts afresh, but for the grants that an incremental model carries.
            let starts_afresh =
                !model.is_incremental() || (is_refresh && model.grants_reader.is_some());
            if parted.contains(&model.name) && !starts_afresh {
                continue;
            }
            let result = results
                .iter()
                .find(|result| result["name"] == *model.name)
                .unwrap();
            let [our_view, their_view] = [&ours, &theirs]
                .map(|project| (stored(project, model), world.seen_by_reader(project, model)));
            let outcome = if result["status"] != "success" {
                assert_eq!(result["error"]["kind"], "refused", "{model:?}\n{result}");
                "refused by a guard"
            } else if !by_dbt.contains(&model.name) {
                "failed in dbt"
            } else if our_view == their_view {
                "equal"
            } else if our_view.0 != their_view.0 && matches_null_keys(model) && !is_refresh {
                "NULL in a composite key"
            } else {
                assert!(
                    is_refresh
                        && model.is_incremental()
                        && model.grants_reader.is_none()
                        && our_view.0 == their_view.0,
                    "step {}, {model:?}\n{our_view:?}\n{their_view:?}",
                    world.now
                );
                "grants carried by a refresh"
            };
            *tally.entry(outcome).or_default() += 1;
            if outcome == "equal" {
                parted.remove(&model.name);
            } else {
                parted.insert(model.name.clone());
            }
        }
    }
    println!("{tally:?}");
    assert!(tally["equal"] > 900);
}

fn matches_null_keys(model: &Model) -> bool {
    matches!(model.kind, Kind::Merge | Kind::DeleteInsert)
        && matches!(model.key, Key::IdAndShop | Key::DayAndTicket)
}

/// Gives the models that dbt built.
fn run_dbt(project: &Project, is_refresh: bool) -> BTreeSet<String> {
    let output = Command::new(std::env::var_os("HIGHWATER_TEST_DBT").unwrap())
        .args(["run", "--quiet"])
        .args(is_refresh.then_some("--full-refresh"))
        .envs([
            ("DBT_SEND_ANONYMOUS_USAGE_STATS", "false"),
            ("DO_NOT_TRACK", "1"),
        ])
        .current_dir(project.path())
        .output()
        .unwrap();
    assert!(
        output.status.code() < Some(2),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
    let text = std::fs::read_to_string(project.path().join("target/run_results.json")).unwrap();
    let document: Value = serde_json::from_str(&text).unwrap();
    let results = document["results"].as_array().unwrap().iter();
    results
        .filter(|result| result["status"] == "success")
        .map(|result| {
            result["unique_id"]
                .as_str()
                .unwrap()
                .replace("model.shop.", "")
        })
        .collect()
}
