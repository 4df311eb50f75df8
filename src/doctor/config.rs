//! Config names that dbt accepts without a word, and then ignores.

use super::{Facts, Fault, fault};
use crate::project::Setting;

const INCREMENTAL_CONFIGS: [&str; 6] = [
    "incremental_strategy",
    "incremental_predicates",
    "on_schema_change",
    "merge_update_columns",
    "merge_exclude_columns",
    "full_refresh",
];
/// What people write for `unique_key`, other than by a slip of the finger.
const KEY_SYNONYMS: [&str; 6] = [
    "unique_id",
    "unique_ids",
    "unique_column",
    "unique_columns",
    "unique",
    "merge_key",
];
const MAX_TYPOS: usize = 2;

pub fn misspelt_key(facts: &Facts) -> Option<Fault> {
    if !facts.appends() {
        return None;
    }
    let setting = meant_as(facts, "unique_key", &KEY_SYNONYMS)?;
    fault(
        setting.place.clone(),
        format!(
            "dbt ignores `{}`, so the model has no key and its rows are appended",
            setting.name
        ),
        "rename it to unique_key",
    )
}

pub fn misspelt(facts: &Facts) -> Option<Fault> {
    let mut names = INCREMENTAL_CONFIGS.into_iter();
    let (name, setting) = names.find_map(|name| Some((name, meant_as(facts, name, &[])?)))?;
    fault(
        setting.place.clone(),
        format!("dbt ignores `{}`, and {name} is not set", setting.name),
        format!("rename it to {name}"),
    )
}

/// The setting that was probably meant as `name`, if that is not set.
fn meant_as<'a>(facts: &'a Facts, name: &str, synonyms: &[&str]) -> Option<&'a Setting> {
    let settings = facts.node().config.entries();
    if settings.iter().any(|setting| setting.name == name) {
        return None;
    }
    settings.iter().find(|setting| {
        let written = setting.name.to_ascii_lowercase();
        synonyms.contains(&written.as_str())
            || strsim::damerau_levenshtein(&written, name) <= MAX_TYPOS
    })
}
