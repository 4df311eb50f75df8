//! What highwater does right, and the team's own `dbt run` would not.

use super::{Facts, Fault, fault};
use crate::incremental::filter::FilterKind;
use crate::incremental::{OnSchemaChange, Strategy};
use crate::sql::token;
use crate::warehouse::ValueKind;

pub fn overwrite_replaces_table(facts: &Facts) -> Option<Fault> {
    let is_filtered = match facts.filter.kind {
        FilterKind::Watermark | FilterKind::Clock => !facts.analysis.shape.reads_stored_rows,
        FilterKind::AntiJoin => true,
        FilterKind::None | FilterKind::Unknown => false,
    };
    if !is_filtered
        || !overwrites(facts)
        || !facts
            .dialect()
            .capabilities()
            .dbt
            .insert_overwrite_replaces_table
    {
        return None;
    }
    fault(
        facts.config_place("incremental_strategy"),
        "on this warehouse dbt ignores partition_by, and replaces the whole table with the filtered batch",
        by_partition(facts),
    )
}

pub fn fails_in_dbt(facts: &Facts) -> Option<Fault> {
    let in_file = unreadable_file(facts);
    if in_file.is_some() || facts.analysis.has_own_strategy {
        return in_file;
    }
    missing_strategy(facts).or_else(|| new_array_column(facts))
}

fn overwrites(facts: &Facts) -> bool {
    facts.settings.strategy == Strategy::InsertOverwrite && !facts.analysis.has_own_strategy
}

fn unreadable_file(facts: &Facts) -> Option<Fault> {
    if facts.has_byte_order_mark {
        return fault(
            facts.file_place(),
            "the file starts with a byte order mark, which dbt sends as SQL",
            "save it as UTF-8 without one",
        );
    }
    let last = token::code(&facts.node().raw_sql, facts.dialect()).last();
    let semicolon = last.filter(|token| token.is(";"))?;
    fault(
        facts.place_of_byte(semicolon.start),
        "the select ends in a semicolon, and dbt puts it in brackets",
        "delete the semicolon",
    )
}

fn missing_strategy(facts: &Facts) -> Option<Fault> {
    let capabilities = facts.dialect().capabilities();
    let place = facts.config_place("incremental_strategy");
    if overwrites(facts) && !capabilities.dbt.insert_overwrite_replaces_table {
        return fault(
            place,
            "dbt has no insert_overwrite on this warehouse",
            by_partition(facts),
        );
    }
    let version = facts.measured.server_version?;
    let merges = matches!(
        facts.settings.strategy,
        Strategy::Merge | Strategy::Microbatch
    );
    if !merges || version >= capabilities.merge_since_version? {
        return None;
    }
    fault(
        place,
        format!("dbt sends `merge`, which version {version} of the server does not have"),
        "incremental_strategy='delete+insert'",
    )
}

fn new_array_column(facts: &Facts) -> Option<Fault> {
    let adds = matches!(
        facts.settings.on_schema_change,
        OnSchemaChange::AppendNewColumns | OnSchemaChange::SyncAllColumns
    );
    if !adds || facts.dialect().capabilities().dbt.adds_array_columns {
        return None;
    }
    let table = facts.measured.table.as_ref()?;
    let mut columns = facts.measured.columns.iter().flatten();
    let array = columns
        .find(|column| column.kind == ValueKind::Array && table.column(&column.name).is_none())?;
    fault(
        facts.config_place("on_schema_change"),
        format!(
            "{} is a new array column, which dbt cannot add",
            facts.dialect().display_name(&array.name)
        ),
        format!("highwater run -s {}", facts.node().name),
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
