//! A model's incremental config, with the adapter's defaults filled in.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::diagnostic::{Diagnostic, Result};
use crate::project::Node;
use crate::sql::{DefaultStrategy, Dialect, script};
use crate::time::Period;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Strategy {
    Append,
    Merge,
    DeleteInsert,
    InsertOverwrite,
    Microbatch,
    /// Named by the project, and carried out by its macro.
    Custom(String),
}

impl Strategy {
    pub fn name(&self) -> &str {
        match self {
            Self::Append => "append",
            Self::Merge => "merge",
            Self::DeleteInsert => "delete+insert",
            Self::InsertOverwrite => "insert_overwrite",
            Self::Microbatch => "microbatch",
            Self::Custom(name) => name,
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Strategy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum OnSchemaChange {
    #[default]
    Ignore,
    Fail,
    AppendNewColumns,
    SyncAllColumns,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub strategy: Strategy,
    /// Columns and expressions, as written.
    pub key: Vec<String>,
    pub predicates: Vec<String>,
    pub on_schema_change: OnSchemaChange,
}

impl Settings {
    pub fn of(node: &Node, dialect: Dialect) -> Self {
        let config = &node.config;
        let key = expressions(node, "unique_key", dialect);
        let strategy = match config.text("incremental_strategy").unwrap_or_default() {
            "" | "default" => match dialect.capabilities().dbt.strategy {
                DefaultStrategy::Merge => Strategy::Merge,
                DefaultStrategy::DeleteInsertOrAppend if key.is_empty() => Strategy::Append,
                DefaultStrategy::DeleteInsertOrAppend => Strategy::DeleteInsert,
            },
            "delete+insert" => Strategy::DeleteInsert,
            "append" => Strategy::Append,
            "merge" => Strategy::Merge,
            "insert_overwrite" => Strategy::InsertOverwrite,
            "microbatch" => Strategy::Microbatch,
            other => Strategy::Custom(other.to_owned()),
        };
        let predicates = ["predicates", "incremental_predicates"].map(|name| config.strings(name));
        // dbt takes a mode that it does not know as `ignore`.
        let on_schema_change = config
            .text("on_schema_change")
            .and_then(|mode| mode.parse().ok())
            .unwrap_or_default();
        let predicates = predicates
            .into_iter()
            .find(|list| !list.is_empty())
            .unwrap_or_default();
        Self {
            strategy,
            key,
            predicates,
            on_schema_change,
        }
    }

    /// Whether rows are matched by the key and updated, which makes the key a grain.
    pub fn merges_by_key(&self, dialect: Dialect) -> bool {
        let merges = self.strategy == Strategy::Merge
            || (self.strategy == Strategy::Microbatch
                && dialect.capabilities().dbt.microbatch_merges);
        merges && !self.key.is_empty()
    }
}

/// A config that lists columns or expressions: as a list, or in one string with commas.
pub fn expressions(node: &Node, name: &str, dialect: Dialect) -> Vec<String> {
    let lists = node.config.strings(name);
    lists
        .iter()
        .flat_map(|list| script::list_items(list, dialect))
        .map(str::to_owned)
        .collect()
}

/// The expressions whose values name a partition. Empty when there is no `partition_by`.
pub fn partition(node: &Node, dialect: Dialect) -> Result<Vec<String>> {
    let Some(spec) = node
        .config
        .get("partition_by")
        .filter(|spec| spec.is_object())
    else {
        return Ok(expressions(node, "partition_by", dialect));
    };
    let invalid = |problem: &str| {
        misconfigured(node, "partition_by", format!("`partition_by` {problem}"))
            .hint("write it as {'field': 'day', 'data_type': 'date', 'granularity': 'day'}")
    };
    let field = spec["field"]
        .as_str()
        .ok_or_else(|| invalid("names no `field`"))?;
    let data_type = spec["data_type"]
        .as_str()
        .unwrap_or("date")
        .to_ascii_lowercase();
    if data_type.starts_with("date") || data_type.starts_with("timestamp") {
        let granularity = spec["granularity"].as_str().unwrap_or("day");
        let period = Period::named(granularity)
            .ok_or_else(|| invalid(&format!("has no granularity `{granularity}`")))?;
        return Ok(vec![format!("date_trunc('{}', {field})", period.name())]);
    }
    if spec["range"].is_null() {
        return Ok(vec![field.to_owned()]);
    }
    match ["start", "end", "interval"].map(|name| spec["range"][name].as_i64()) {
        // What lies outside the range is one partition.
        [Some(start), Some(end), Some(step @ 1..)] => Ok(vec![format!(
            "case when {field} < {start} or {field} >= {end} then -1 \
             else floor((cast({field} as numeric(38, 0)) - ({start})) / {step}) end"
        )]),
        _ => Err(invalid(
            "needs whole numbers as the `start`, `end` and `interval` of its range",
        )),
    }
}

/// An error at the line that sets `name`, else at the model.
pub fn misconfigured(node: &Node, name: &str, message: impl Into<String>) -> Diagnostic {
    Diagnostic::project(message).at(node.place_of_config(name))
}
