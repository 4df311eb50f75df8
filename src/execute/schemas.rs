//! What is made ready once, before any model is written.

use std::collections::{BTreeMap, BTreeSet};

use super::backup::{self, tolerate};
use crate::diagnostic::Result;
use crate::sql::{Dialect, Relation};
use crate::warehouse::Session;

/// Makes the missing schemas of `tables`, and the one for undo data if that is wanted and allowed. Drops expired copies.
pub fn prepare(session: &dyn Session, tables: &[&Relation], keeps_copies: bool) -> Result<()> {
    let dialect = session.dialect();
    for (database, schemas) in by_database(tables.iter().copied()) {
        // `create schema if not exists` needs the right to create one even when it exists.
        let existing = existing(session, database)?;
        let create = |schema: &str| match dialect {
            Dialect::Postgres => format!("create schema if not exists {}", dialect.quote(schema)),
            Dialect::Snowflake => {
                format!(
                    "create schema if not exists {}.{}",
                    dialect.quote(database),
                    dialect.quote(schema)
                )
            }
        };
        for schema in schemas
            .into_iter()
            .filter(|schema| !existing.contains(*schema))
        {
            // Another run may be making it at this moment.
            if tolerate(session.execute(&create(schema)))?.is_none() {
                session.execute(&create(schema))?;
            }
        }
        let own = backup::schema(dialect);
        if keeps_copies && !existing.contains(&own) {
            // The copies themselves carry no grants. This lets a teammate who may act as their owner find them.
            let share = if dialect == Dialect::Postgres {
                format!("; grant usage on schema {own} to public")
            } else {
                String::new()
            };
            tolerate(session.execute(&(create(&own) + &share)))?;
        }
    }
    backup::drop_expired(session, tables.iter().copied())
}

fn existing(session: &dyn Session, database: &str) -> Result<BTreeSet<String>> {
    let query = match session.dialect() {
        Dialect::Postgres => "select nspname as name from pg_catalog.pg_namespace".to_owned(),
        Dialect::Snowflake => format!(
            "show terse schemas in database {}",
            Dialect::Snowflake.quote(database)
        ),
    };
    let reply = session.execute(&query)?.pop().unwrap_or_default();
    let column = reply
        .fields
        .iter()
        .position(|field| field.name.eq_ignore_ascii_case("name"))
        .unwrap_or(0);
    Ok((0..reply.rows.len())
        .filter_map(|row| reply.cell(row, column))
        .map(str::to_owned)
        .collect())
}

/// The distinct schemas of some relations, under their databases.
pub fn by_database<'a>(
    relations: impl IntoIterator<Item = &'a Relation>,
) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut databases: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for relation in relations {
        let schemas = databases.entry(&relation.database).or_default();
        if !schemas.contains(&relation.schema.as_str()) {
            schemas.push(&relation.schema);
        }
    }
    databases
}
