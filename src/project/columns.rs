//! Columns and constraints, as property files describe them.

use strum::VariantNames;

use super::docs::Describer;
use super::{ColumnSpec, Constraint, ConstraintKind};
use crate::diagnostic::Result;
use crate::yaml::Yaml;

pub(super) fn column(
    entry: &Yaml,
    quoted_by_default: bool,
    describer: &Describer,
) -> Result<ColumnSpec> {
    let config = entry.get("config");
    let mut tags = entry.texts_at("tags")?;
    tags.extend(
        config
            .map(|config| config.texts_at("tags"))
            .transpose()?
            .unwrap_or_default(),
    );
    let meta = config
        .and_then(|config| config.get("meta"))
        .or_else(|| entry.get("meta"));
    Ok(ColumnSpec {
        name: entry.required_text("name")?,
        data_type: entry.text_at("data_type")?,
        quote: entry.flag_at("quote")?.unwrap_or(quoted_by_default),
        description: describer.description(entry)?,
        constraints: constraints(entry)?,
        tags,
        meta: meta.map(|meta| Box::new(meta.to_json())),
    })
}

pub(super) fn constraints(entry: &Yaml) -> Result<Vec<Constraint>> {
    let constraint = |entry: &Yaml| {
        let kind = entry.required_text("type")?;
        let kind = kind.parse().map_err(|_| {
            entry
                .error(format!("`{kind}` is not a type of constraint"))
                .hint(format!(
                    "use one of {}",
                    ConstraintKind::VARIANTS.join(", ")
                ))
        })?;
        Ok(Constraint {
            kind,
            name: entry.text_at("name")?,
            expression: entry.text_at("expression")?,
            columns: entry.texts_at("columns")?,
            to: entry.text_at("to")?,
            target: None,
            to_columns: entry.texts_at("to_columns")?,
            place: entry.place.clone(),
        })
    };
    entry
        .list_at("constraints")?
        .iter()
        .map(constraint)
        .collect()
}

/// The model's columns that a version includes, then the version's own.
pub(super) fn of_version<'a>(model: &'a Yaml, version: &'a Yaml) -> Result<Vec<&'a Yaml>> {
    let (own, rules): (Vec<_>, Vec<_>) = version
        .list_at("columns")?
        .iter()
        .partition(|item| item.get("name").is_some());
    let (include, exclude) = match rules.first() {
        Some(rule) => (rule.texts_at("include")?, rule.texts_at("exclude")?),
        None => (vec!["all".into()], Vec::new()),
    };
    let includes_all = matches!(include.as_slice(), [word] if word == "all" || word == "*");
    let mut columns = Vec::new();
    for column in model.list_at("columns")? {
        let name = column.required_text("name")?;
        if (includes_all || include.contains(&name)) && !exclude.contains(&name) {
            columns.push(column);
        }
    }
    columns.extend(own);
    Ok(columns)
}
