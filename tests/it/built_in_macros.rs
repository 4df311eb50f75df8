//! The built-in macros and the answers of queries, beside what dbt gives for the same texts.

use std::fs;

use highwater::project::LoadOptions;
use highwater::render::{self, Access, Request};

use crate::support::Database;

#[test]
fn results_are_those_of_dbt() {
    let (database, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let root = folder.path();
    let profile = format!(
        "shop: {{target: dev, outputs: {{dev: {}}}}}",
        database.output(&[])
    );
    fs::create_dir(root.join("models")).unwrap();
    fs::write(root.join("dbt_project.yml"), "name: shop\nprofile: shop").unwrap();
    fs::write(root.join("profiles.yml"), profile).unwrap();
    fs::write(root.join("models/probe.sql"), "select 1").unwrap();
    let options = LoadOptions {
        project_dir: Some(root.into()),
        profiles_dir: Some(root.into()),
        ..Default::default()
    };
    let renderer = render::load(&options).unwrap();
    let request = Request {
        access: Access::Read(database.session()),
        ..Default::default()
    };
    let rendering = renderer.open(renderer.project().find_model("probe").unwrap(), request);

    let lines = include_str!("built_in_macros.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    for case in lines.collect::<Vec<_>>().chunks(2) {
        let rendered = rendering
            .text(case[0])
            .unwrap_or_else(|error| panic!("{}: {error}", case[0]));
        let result = if case[0].starts_with("select") {
            database.rows(&rendered).join(" ")
        } else {
            rendered
        };
        assert_eq!(
            format!(
                "  → {}",
                result.split_whitespace().collect::<Vec<_>>().join(" ")
            ),
            case[1],
            "{}",
            case[0]
        );
    }
}
