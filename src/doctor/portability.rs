//! What highwater does right, and the team's own `dbt run` would not.

use super::{Facts, Fault, fault};
use crate::diagnostic::Place;
use crate::incremental::filter::FilterKind;
use crate::incremental::{OnSchemaChange, Strategy};
use crate::sql::Dialect;
use crate::warehouse::ValueKind;

pub fn overwrite_replaces_table(facts: &Facts) -> Option<Fault> {
    let is_filtered = matches!(facts.filter.kind, FilterKind::Watermark | FilterKind::Clock)
        && !facts.shape.reads_stored_rows;
    let overwrites = facts.dialect() == Dialect::Snowflake
        && facts.settings.strategy == Strategy::InsertOverwrite;
    if !overwrites
        || facts.has_own_strategy
        || !(is_filtered || facts.filter.kind == FilterKind::AntiJoin)
    {
        return None;
    }
    fault(
        facts.config_place("incremental_strategy"),
        "on Snowflake dbt passes over partition_by, and replaces the whole table with the filtered batch",
        by_partition(facts),
    )
}

pub fn fails_in_dbt(facts: &Facts) -> Option<Fault> {
    let (node, is_postgres) = (facts.node(), facts.dialect() == Dialect::Postgres);
    let line = |number| Place::line(node.place.file.clone(), number);
    if facts.has_byte_order_mark {
        return fault(
            line(1),
            "the file starts with a byte order mark, which dbt sends as SQL",
            "save it as UTF-8 without one",
        );
    }
    if let Some(last) = crate::sql::token::code(&node.raw_sql, facts.dialect())
        .last()
        .filter(|token| token.is(";"))
    {
        let place = line(node.raw_sql[..last.start].matches('\n').count() + 1);
        return fault(
            place,
            "the select ends in a semicolon, and dbt puts it in brackets",
            "delete the semicolon",
        );
    }
    if !is_postgres || facts.has_own_strategy {
        return None;
    }
    let strategy = facts.config_place("incremental_strategy");
    if facts.settings.strategy == Strategy::InsertOverwrite {
        return fault(
            strategy,
            "dbt has no insert_overwrite on Postgres",
            by_partition(facts),
        );
    }
    let merges = matches!(
        facts.settings.strategy,
        Strategy::Merge | Strategy::Microbatch
    );
    if let Some(version) = facts
        .measured
        .server_version
        .filter(|version| merges && *version < 15)
    {
        return fault(
            strategy,
            format!("dbt sends `merge`, which Postgres {version} does not have"),
            "incremental_strategy='delete+insert'",
        );
    }
    let adds = matches!(
        facts.settings.on_schema_change,
        OnSchemaChange::AppendNewColumns | OnSchemaChange::SyncAllColumns
    );
    let (table, columns) = facts
        .measured
        .table
        .as_ref()
        .zip(facts.measured.columns.as_ref())
        .filter(|_| adds)?;
    let array = columns
        .iter()
        .find(|column| column.kind == ValueKind::Array && table.column(&column.name).is_none())?;
    fault(
        facts.config_place("on_schema_change"),
        format!(
            "{} is a new array column, which dbt cannot add",
            facts.dialect().display_name(&array.name)
        ),
        format!("highwater run -s {}", node.name),
    )
}

fn by_partition(facts: &Facts) -> String {
    let config = &facts.node().config;
    let field = config
        .get("partition_by")
        .and_then(|spec| spec["field"].as_str())
        .map(str::to_owned);
    let key = field.map_or_else(|| config.strings("partition_by"), |field| vec![field]);
    let key = if key.is_empty() {
        "'<day>'".into()
    } else {
        super::keys::as_config(&key)
    };
    format!("incremental_strategy='delete+insert', unique_key={key}")
}
