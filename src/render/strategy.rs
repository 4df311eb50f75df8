//! Incremental strategies that a project writes or overrides.

use super::column::ColumnValue;
use super::context::call;
use super::relation::RelationValue;
use super::rendering::Rendering;
use crate::diagnostic::Result;
use crate::jinja::Value;
use crate::sql::Dialect;
use crate::warehouse::Column;

pub(super) fn macro_name(strategy: &str) -> String {
    format!("get_incremental_{}_sql", strategy.replace('+', "_"))
}

/// The built-in macros that a strategy's entry macro calls.
fn helpers(strategy: &str, dialect: Dialect) -> &'static [&'static str] {
    const MERGE: &[&str] = &[
        "get_incremental_merge_sql",
        "get_merge_sql",
        "get_merge_update_columns",
        "get_merge_unique_key_match",
    ];
    match strategy {
        "append" => &["get_insert_into_sql"],
        "delete+insert" => &["get_delete_insert_merge_sql"],
        "merge" => MERGE,
        "microbatch" if dialect.capabilities().dbt.microbatch_merges => MERGE,
        _ => &[],
    }
}

impl Rendering {
    /// The macro that dbt calls first. For a model that names no strategy, it is
    /// `get_incremental_default_sql`.
    fn entry_macro(&self, strategy: &str) -> String {
        macro_name(
            if self.run.node().config.get("incremental_strategy").is_some() {
                strategy
            } else {
                "default"
            },
        )
    }

    /// The name of a macro that the strategy uses and that the project or a package overrides, if
    /// there is one.
    pub fn custom_strategy(&self, strategy: &str) -> Option<String> {
        let helpers = helpers(strategy, self.context.dialect())
            .iter()
            .map(|&name| name.to_owned());
        let mut involved = [self.entry_macro(strategy), macro_name(strategy)]
            .into_iter()
            .chain(helpers);
        involved.find(|name| {
            self.context
                .invocation
                .macros
                .overrides(&self.context.package, name)
        })
    }

    /// Renders the script of a custom strategy. `staged` is the SQL name of the table that holds
    /// the batch.
    pub fn strategy_sql(
        &self,
        strategy: &str,
        staged: &str,
        dest_columns: &[Column],
    ) -> Result<String> {
        let dialect = self.context.dialect();
        let node = self.run.node();
        let mut target = self.context.this.clone();
        target.kind = Some("table".into());
        let predicates = node
            .config
            .get("predicates")
            .or_else(|| node.config.get("incremental_predicates"));
        let arguments = Value::dict([
            ("target_relation", target.value()),
            (
                "temp_relation",
                RelationValue::parsed(staged, dialect).value(),
            ),
            ("unique_key", node.config.get("unique_key").into()),
            (
                "dest_columns",
                Value::list(
                    dest_columns
                        .iter()
                        .map(|column| Value::object(ColumnValue::stored(column, dialect))),
                ),
            ),
            ("incremental_predicates", predicates.into()),
        ]);
        let script = call(&self.context, &self.entry_macro(strategy), [arguments]);
        script
            .map(|script| script.to_string())
            .map_err(|error| error.at(node.place.clone()))
    }
}
