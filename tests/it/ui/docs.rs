//! Keeps docs/ui.md true.

use highwater::tui::action::TABLE;
use highwater::tui::theme::ROLES;

use super::driver::Driver;
use super::shop;

const PAGE: &str = include_str!("../../../docs/ui.md");

#[test]
fn the_page_has_every_key_and_role() {
    let mut expected = String::new();
    for (group, entries) in TABLE {
        expected += &format!(
            "### {}\n\n| keys | name | does |\n| --- | --- | --- |\n",
            group.title()
        );
        for entry in *entries {
            expected += &format!(
                "| `{}` | {} | {} |\n",
                entry.keys.replace(' ', "` `"),
                entry.name,
                entry.help
            );
        }
        expected += "\n";
    }
    assert!(
        PAGE.contains(&format!("{expected}## ")),
        "the tables of keys in docs/ui.md should be:\n\n{expected}"
    );
    assert_eq!(
        ROLES
            .iter()
            .find(|role| !PAGE.contains(&format!("`{role}`"))),
        None
    );
}

#[test]
fn the_pages_example_files_load() {
    let examples: Vec<_> = PAGE
        .split("```toml\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    let project = shop();
    project.write("settings/settings.toml", examples[0]);
    project.write("settings/themes/mine.toml", examples[1]);
    let ui = Driver::open(&project, "dev");
    assert!(ui.app.layers.is_empty());
    assert_eq!(ui.app.preferences.themes.current().0, "mine");
}
