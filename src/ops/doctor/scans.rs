//! Reads in Postgres' plan whether an index can serve the filter.

use serde_json::Value;

use super::measure::Doctor;
use crate::diagnostic::Result;
use crate::doctor::Facts;
use crate::sql::{expression, token};
use crate::warehouse::ReadOptions;

pub fn look(doctor: &Doctor, facts: &mut Facts) -> Result<()> {
    let built = &doctor.built;
    let dialect = built.dialect;
    let Some(column) = &built.filter.input_column else {
        return Ok(());
    };
    if !dialect.capabilities().has_indexes {
        return Ok(());
    }
    // The planner reads a small table whole although it has the index. Forbidding that shows
    // whether there is one.
    let mut settings = doctor.batch.read_options.settings.clone();
    settings.extend(["set local enable_seqscan = off", "set local jit = off"].map(str::to_owned));
    let query = format!(
        "explain (format json, verbose) {}",
        crate::plan::enclosed(&doctor.batch.rendered.sql)
    );
    let reply = built.session.read(
        &query,
        &ReadOptions {
            settings,
            timeout: built.timeout,
        },
    )?;
    let plan: Value = reply
        .cell(0, 0)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let own = &built.table.relation;
    let mut open = vec![&plan[0]["Plan"]];
    while let Some(step) = open.pop() {
        open.extend(step["Plans"].as_array().into_iter().flatten());
        let reads = |condition: &str| {
            let mut names = token::code(step[condition].as_str().unwrap_or_default(), dialect);
            names.any(|name| expression::as_name(name.text, dialect).as_ref() == Some(column))
        };
        let is_scan = ["Seq Scan", "Index Scan", "Index Only Scan"]
            .iter()
            .any(|kind| step["Node Type"] == *kind);
        if let Some((schema, table)) = step["Schema"].as_str().zip(step["Relation Name"].as_str())
            && is_scan
            && step["Index Cond"].is_null()
            && reads("Filter")
            && (schema, table) != (own.schema.as_str(), own.name.as_str())
        {
            let [schema, table, column] =
                [schema, table, column].map(|name| crate::ops::columns::as_written(name, dialect));
            facts.measured.scanned = Some((format!("{schema}.{table}"), column));
        }
    }
    Ok(())
}
