//! `show` and `describe`, which need no running warehouse, and what their rows mean.

use super::result;
use crate::sql::Dialect::Snowflake;
use crate::sql::{Relation, RelationKind};
use crate::warehouse::{Column, Listed, Reply};

/// The most rows that `show` gives at once.
pub const PAGE: usize = 10_000;

fn schema_name(database: &str, schema: &str) -> String {
    format!("{}.{}", Snowflake.quote(database), Snowflake.quote(schema))
}

pub fn page_query(database: &str, schema: &str, after: Option<&str>) -> String {
    let from = after
        .map(|name| format!(" from {}", Snowflake.literal(name)))
        .unwrap_or_default();
    format!(
        "show objects in schema {} limit {PAGE}{from}",
        schema_name(database, schema)
    )
}

/// The pattern ignores case and has wildcards, so it can find more than the one relation.
pub fn search_query(relation: &Relation) -> String {
    let pattern = Snowflake.literal(&relation.name.replace('\\', "_"));
    format!(
        "show objects like {pattern} in schema {}",
        schema_name(&relation.database, &relation.schema)
    )
}

pub fn listed(database: &str, schema: &str, reply: &Reply) -> Vec<Listed> {
    let listed = |row| {
        let cell = |name| reply.named(row, name).filter(|text| !text.is_empty());
        let is_special = ["is_dynamic", "is_iceberg", "is_external"]
            .iter()
            .any(|flag| matches!(cell(flag), Some("Y" | "YES")));
        let kind = match cell("kind").unwrap_or_default().replace('_', " ").as_str() {
            "TABLE" | "TRANSIENT" | "TEMPORARY" if !is_special => RelationKind::Table,
            "VIEW" => RelationKind::View,
            "MATERIALIZED VIEW" => RelationKind::MaterializedView,
            _ => RelationKind::Other,
        };
        let size = |name| match kind {
            RelationKind::View => None,
            _ => cell(name)?.parse().ok(),
        };
        let relation = Relation::new(database, schema, cell("name")?);
        Some(Listed {
            relation,
            kind,
            rows: size("rows"),
            bytes: size("bytes"),
            comment: cell("comment").map(Into::into),
        })
    };
    (0..reply.rows.len()).filter_map(listed).collect()
}

pub fn columns(described: &Reply) -> Vec<Column> {
    let column = |row| {
        let cell = |name| described.named(row, name).filter(|text| !text.is_empty());
        Some(Column {
            has_default: cell("default").is_some(),
            is_generated: cell("kind") == Some("VIRTUAL"),
            ..result::column(cell("name")?, cell("type")?)
        })
    };
    (0..described.rows.len()).filter_map(column).collect()
}
