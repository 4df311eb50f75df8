//! Which of a model's grains can be counted, and how much of the table that takes.

use super::rule::require_column;
use super::{Layout, enclosed, list};
use crate::diagnostic::{Kind, Result};
use crate::incremental::{Grain, GrainSource};
use crate::sql::{Dialect, expression};
use crate::warehouse::{Column, Table};

/// A test that cannot be run fails under `test`, and must not stop a sound model from running.
pub fn readable_grains(
    grains: Vec<Grain>,
    layout: &Layout,
    describe: impl Fn(&str) -> Result<Vec<Column>>,
    notes: &mut Vec<String>,
) -> Result<Vec<Grain>> {
    let mut readable = Vec::new();
    for grain in grains {
        match try_grain(&grain, layout, &describe) {
            Ok(()) => readable.push(grain),
            Err(error)
                if grain.source == GrainSource::Request
                    || !matches!(error.kind, Kind::Project | Kind::Database) =>
            {
                return Err(error);
            }
            Err(error) => notes.push(format!(
                "{} was not checked for duplicates: {}",
                grain.label(),
                error.message
            )),
        }
    }
    Ok(readable)
}

/// Fails if a grain names a column that the table lacks, or holds SQL that the warehouse rejects.
fn try_grain(
    grain: &Grain,
    layout: &Layout,
    describe: impl Fn(&str) -> Result<Vec<Column>>,
) -> Result<()> {
    for column in &grain.columns {
        require_column(layout, column)?;
    }
    if grain.condition.is_none()
        && grain
            .columns
            .iter()
            .all(|column| layout.column_of(column).is_some())
    {
        return Ok(());
    }
    let nulls = layout.columns.iter().map(|mapped| {
        format!(
            "{} as {}",
            layout.stored_as("null", mapped),
            layout.name(mapped)
        )
    });
    let condition = grain.condition.as_deref().map_or("true".into(), enclosed);
    let select = format!(
        "select count(*) from (select {}) as dbt_subquery where {condition} group by {}",
        list(nulls),
        list(&grain.columns)
    );
    describe(&select).map(drop)
}

/// Which of a table's rows must be searched to find all duplicates of a grain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// A unique index rules them out.
    Nothing,
    /// A unique index rules out the others, and lets NULLs repeat.
    RowsWithNulls,
    Everything,
}

impl Search {
    pub fn needed(grain: &Grain, table: &Table, dialect: Dialect) -> Self {
        let names: Vec<_> = grain
            .columns
            .iter()
            .filter_map(|sql| expression::as_name(sql, dialect))
            .collect();
        match (table.is_unique_within(&names), grain.nulls_collide) {
            (false, _) => Self::Everything,
            (true, true) => Self::RowsWithNulls,
            (true, false) => Self::Nothing,
        }
    }
}
