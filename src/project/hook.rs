//! The hooks of a model, and those of the project.

use serde_json::Value;

use super::{Node, NodeKind, Setup};
use crate::diagnostic::{Diagnostic, Place, Result};

/// Before or after a model; for the project, `on-run-start` or `on-run-end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookTime {
    Pre,
    Post,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// Not yet rendered.
    pub sql: String,
    pub in_transaction: bool,
    pub place: Place,
}

impl Hook {
    /// From SQL, a mapping with `sql` and `transaction`, or such a mapping as JSON, which
    /// `before_begin` gives.
    pub fn new(value: &Value, place: Place) -> Result<Self> {
        let as_json = value
            .as_str()
            .and_then(|text| serde_json::from_str::<Value>(text).ok())
            .filter(Value::is_object);
        let value = as_json.as_ref().unwrap_or(value);
        let in_transaction = value.get("transaction").map_or(Some(true), Value::as_bool);
        match (
            value.as_str().or_else(|| value["sql"].as_str()),
            in_transaction,
        ) {
            (Some(sql), Some(in_transaction)) => Ok(Self {
                sql: sql.to_owned(),
                in_transaction,
                place,
            }),
            _ => Err(Diagnostic::project(format!("{value} is not a hook"))
                .at(place)
                .hint("give SQL in quotes, or `{sql: …, transaction: false}`")),
        }
    }
}

impl Node {
    pub fn hooks(&self, time: HookTime) -> Result<Vec<Hook>> {
        let name = if time == HookTime::Pre {
            "pre_hook"
        } else {
            "post_hook"
        };
        let place = |index| {
            self.config
                .place_of_item(name, index)
                .unwrap_or_else(|| self.place.clone())
        };
        self.config
            .items(name)
            .iter()
            .enumerate()
            .map(|(index, value)| Hook::new(value, place(index)))
            .collect()
    }
}

impl Setup {
    /// In the order that dbt runs them: those of the packages, then the project's own.
    pub fn operations(&self, time: HookTime) -> Vec<Node> {
        let key = if time == HookTime::Pre {
            "on-run-start"
        } else {
            "on-run-end"
        };
        let mut operations = Vec::new();
        for package in self.installed.iter().chain([&self.root]) {
            for (index, entry) in package.settings.items_at(key).iter().enumerate() {
                let name = format!("{}-{key}-{index}", package.name);
                let fqn = vec![package.name.clone(), "hooks".into(), name.as_str().into()];
                let mut node =
                    Node::new(self, NodeKind::Operation, fqn, &name, entry.place.clone());
                match Hook::new(&entry.to_json(), entry.place.clone()) {
                    Ok(hook) => node.raw_sql = hook.sql.into(),
                    Err(error) => node.fail(error),
                }
                operations.push(node);
            }
        }
        operations
    }
}
