//! The config that dbt gives a node where nothing sets it.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::{Node, NodeKind};

static BUILT: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    with_common(json!({
        "materialized": null, "incremental_strategy": null, "batch_size": null, "lookback": 1, "begin": null,
        "persist_docs": {}, "post_hook": [], "pre_hook": [], "quoting": {}, "column_types": {}, "full_refresh": null,
        "unique_key": null, "on_schema_change": "ignore", "on_configuration_change": "apply", "grants": {},
        "packages": [], "docs": {"show": true, "node_color": null}, "contract": {"enforced": false, "alias_types": true},
        "event_time": null, "concurrent_batches": null, "access": "protected",
    }))
});

static TESTS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    with_common(json!({
        "materialized": "test", "schema": "dbt_test__audit", "severity": "ERROR", "store_failures": null,
        "store_failures_as": null, "where": null, "limit": null, "fail_calc": "count(*)", "warn_if": "!= 0",
        "error_if": "!= 0",
    }))
});

static SOURCES: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    with_common(
        json!({"event_time": null, "freshness": null, "loaded_at_field": null, "loaded_at_query": null}),
    )
});

static OTHERS: LazyLock<Map<String, Value>> = LazyLock::new(|| with_common(json!({})));

fn with_common(own: Value) -> Map<String, Value> {
    let common = json!({"enabled": true, "alias": null, "schema": null, "database": null, "tags": [], "meta": {}, "group": null});
    [common, own]
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

impl Node {
    fn defaults(&self) -> &'static Map<String, Value> {
        match self.kind {
            NodeKind::Test => &TESTS,
            NodeKind::Model
            | NodeKind::Seed
            | NodeKind::Snapshot
            | NodeKind::Analysis
            | NodeKind::Operation => &BUILT,
            NodeKind::Source => &SOURCES,
            _ => &OTHERS,
        }
    }

    /// The value that Jinja sees for a config: the one set, else dbt's default. `None` if it is
    /// unset and dbt has no such config.
    pub fn effective_config(&self, name: &str) -> Option<Value> {
        let set = self
            .config
            .entries()
            .iter()
            .find(|setting| setting.name == name)
            .map(|setting| &setting.value);
        match (set, self.defaults().get(name)) {
            (_, Some(_)) if name == "materialized" => Some(self.materialized().into()),
            (Some(Value::Object(set)), Some(Value::Object(default))) => Some(
                default
                    .iter()
                    .chain(set)
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
            ),
            (set, default) => set.or(default).cloned(),
        }
    }

    /// The names that have a value in effect.
    pub fn config_names(&self) -> impl Iterator<Item = &str> {
        let defaults = self.defaults();
        let others = self
            .config
            .entries()
            .iter()
            .map(|setting| &setting.name)
            .filter(|name| !defaults.contains_key(*name));
        defaults.keys().chain(others).map(String::as_str)
    }
}
