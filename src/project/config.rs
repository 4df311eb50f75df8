//! A node's configuration: dbt's merge rules, and where each value was set.

use serde_json::{Map, Value};

use crate::diagnostic::{Diagnostic, Place, Result};
use crate::yaml::Yaml;

/// Limits both the number of config names and the number of times that one name is set.
const MAX_SETTINGS: usize = 1000;

/// The value in effect under one name.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// With underscores: `pre_hook`, never `pre-hook`.
    pub name: String,
    pub value: Value,
    pub place: Place,
    /// The earlier values that this one replaced or extended, lowest precedence first.
    pub overrides: Vec<(Value, Place)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    settings: Vec<Setting>,
}

/// One config value, as set at one place.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub name: String,
    pub value: Value,
    pub place: Place,
}

impl Assignment {
    pub(super) fn new(name: &str, value: &Yaml) -> Self {
        Self {
            name: name.to_owned(),
            value: value.to_json(),
            place: value.place.clone(),
        }
    }
}

impl Config {
    /// `None` when unset or null. dbt's defaults are not filled in.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.setting(name)
            .map(|setting| &setting.value)
            .filter(|value| !value.is_null())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.as_bool()
    }

    /// A string, or the strings of a list.
    pub fn strings(&self, name: &str) -> Vec<String> {
        self.items(name)
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect()
    }

    /// The items of a list, or a lone value as a list of one.
    pub fn items(&self, name: &str) -> &[Value] {
        match self.get(name) {
            None => &[],
            Some(Value::Array(items)) => items,
            Some(value) => std::slice::from_ref(value),
        }
    }

    pub fn place(&self, name: &str) -> Option<Place> {
        self.setting(name).map(|setting| setting.place.clone())
    }

    /// The line that added item `index` of an accumulating list, such as `pre_hook`.
    pub fn place_of_item(&self, name: &str, index: usize) -> Option<Place> {
        let setting = self.setting(name)?;
        let earlier = setting
            .overrides
            .iter()
            .find(|(value, _)| value.get(index).is_some());
        Some(earlier.map_or(&setting.place, |(_, place)| place).clone())
    }

    /// In the order that the names were first set.
    pub fn entries(&self) -> &[Setting] {
        &self.settings
    }

    fn setting(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    /// Applies a value by dbt's merge rules: hooks and tags accumulate, some mappings merge, and
    /// everything else is replaced.
    pub fn set(&mut self, assignment: Assignment) -> Result<()> {
        let Assignment {
            mut name,
            value,
            place,
        } = assignment;
        if name == "pre-hook" || name == "post-hook" {
            name = name.replace('-', "_");
        }
        let times_overridden = self
            .setting(&name)
            .map_or(0, |setting| setting.overrides.len());
        if self.settings.len().max(times_overridden) >= MAX_SETTINGS {
            return Err(Diagnostic::project(format!(
                "config is set more than {MAX_SETTINGS} times"
            ))
            .at(place));
        }
        let current = self
            .settings
            .iter_mut()
            .find(|setting| setting.name == name);
        let value = merge(&name, current.as_ref().map(|setting| &setting.value), value)
            .map_err(|e| e.at(place.clone()))?;
        match current {
            Some(setting) => {
                let old = (
                    std::mem::replace(&mut setting.value, value),
                    std::mem::replace(&mut setting.place, place),
                );
                setting.overrides.push(old);
            }
            None => {
                self.settings.reserve_exact(1);
                self.settings.push(Setting {
                    name,
                    value,
                    place,
                    overrides: Vec::new(),
                });
            }
        }
        Ok(())
    }
}

fn merge(name: &str, current: Option<&Value>, value: Value) -> Result<Value> {
    let mapping = |value: Value| match value {
        Value::Object(map) => Ok(map),
        Value::Null => Ok(Map::new()),
        other => Err(Diagnostic::project(format!(
            "`{name}` must be a mapping, not {other}"
        ))),
    };
    let so_far = || current.cloned().unwrap_or_default();
    Ok(match name {
        "pre_hook" | "post_hook" | "tags" | "packages" => {
            Value::Array([listed(so_far()), listed(value)].concat())
        }
        "quoting"
        | "column_types"
        | "meta"
        | "docs"
        | "contract"
        | "snapshot_meta_column_names" => {
            let mut merged = mapping(so_far())?;
            merged.extend(mapping(value)?);
            Value::Object(merged)
        }
        "grants" => {
            let mut merged = mapping(so_far())?;
            for (key, grantees) in mapping(value)? {
                let privilege = key.trim_start_matches('+');
                // `+select` adds to the grantees so far, and `select` replaces them.
                let kept = match merged.get(privilege) {
                    Some(grantees) if key.starts_with('+') => grantees.clone(),
                    _ => Value::Null,
                };
                merged.insert(
                    privilege.to_owned(),
                    Value::Array([listed(kept), listed(grantees)].concat()),
                );
            }
            Value::Object(merged)
        }
        _ => value,
    })
}

fn listed(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        other => vec![other],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn layered(name: &str, values: &[Value]) -> Config {
        let mut config = Config::default();
        for (value, line) in values.iter().zip(1..) {
            config
                .set(Assignment {
                    name: name.into(),
                    value: value.clone(),
                    place: Place::line("f", line),
                })
                .unwrap();
        }
        config
    }

    #[test]
    fn a_later_value_replaces_and_remembers() {
        let config = layered("unique_key", &[json!("a"), json!(["b", "c"])]);
        assert_eq!(config.strings("unique_key"), ["b", "c"]);
        assert_eq!(
            config.entries()[0].overrides,
            [(json!("a"), Place::line("f", 1))]
        );
    }

    #[test]
    fn hooks_add_up_and_keep_their_lines() {
        let config = layered("pre-hook", &[json!("a"), json!(["b", "c"]), json!("d")]);
        assert_eq!(config.strings("pre_hook"), ["a", "b", "c", "d"]);
        let lines: Vec<_> = (0..4)
            .map(|n| config.place_of_item("pre_hook", n).unwrap().line.unwrap())
            .collect();
        assert_eq!(lines, [1, 2, 2, 3]);
    }

    #[test]
    fn a_plus_adds_grantees() {
        let config = layered(
            "grants",
            &[
                json!({"select": "a", "insert": "a"}),
                json!({"+select": ["b"], "insert": "b"}),
            ],
        );
        assert_eq!(
            config.get("grants"),
            Some(&json!({"select": ["a", "b"], "insert": ["b"]}))
        );
    }

    #[test]
    fn a_quoted_false_is_refused() {
        let error = layered("full_refresh", &[json!("False")])
            .validate(false)
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "f:1: `full_refresh` must be true or false, not \"False\""
        );
    }
}
