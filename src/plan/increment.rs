//! All that is decided about a batch before any of its rows is looked at. `check` and `run` both start from it.

use super::rule::require_column;
use super::{AccessPath, BatchStats, Layout, Rule, enclosed, list};
use crate::diagnostic::{Kind, Result};
use crate::incremental::filter::{Filter, FilterKind};
use crate::incremental::{self, Grain, GrainSource, OnSchemaChange, Settings, Strategy};
use crate::project::NodeId;
use crate::render::{Rendered, Renderer, Rendering};
use crate::sql::{Dialect, expression};
use crate::time::TimeRange;
use crate::warehouse::{Column, Table};

pub struct Plan {
    pub layout: Layout,
    /// `Append` stands in where `custom_macro` writes.
    pub rule: Rule,
    /// The project's own macro that writes the batch.
    pub custom_macro: Option<String>,
    pub grains: Vec<Grain>,
    /// The catalog name of the column that places a row in time.
    pub time_column: Option<String>,
    /// What the user should know of it.
    pub notes: Vec<String>,
    pub filter: Filter,
    pub renderer: Renderer,
    pub model: NodeId,
    /// The model's select as it was rendered.
    pub model_select: String,
    /// The select that gives the batch.
    pub select: String,
    /// For tests: the path to take where it is possible, whatever it costs.
    pub forced_path: Option<AccessPath>,
    pub table: Table,
}

impl Plan {
    /// `batch` holds the columns of the rendered select.
    pub fn new(
        renderer: &Renderer,
        model: NodeId,
        rendering: &Rendering,
        rendered: &Rendered,
        table: &Table,
        batch: &[Column],
        period: Option<TimeRange>,
    ) -> Result<Self> {
        let project = renderer.project();
        let (node, dialect) = (&project[model], project.target.dialect);
        let settings = Settings::of(node, dialect);
        let overwrites_table = dialect.capabilities().dbt.insert_overwrite_replaces_table;
        let mut layout = Layout::reconcile(
            &table.columns,
            batch,
            settings.on_schema_change,
            !node.has_enforced_contract(),
            dialect,
        )
        .map_err(|error| error.at(node.place_of_config("on_schema_change")))?;
        if settings.strategy == Strategy::InsertOverwrite && overwrites_table {
            layout.write_only(&incremental::expressions(
                node,
                "overwrite_columns",
                dialect,
            ))?;
        }
        let custom_macro = rendering.custom_strategy(settings.strategy.name());
        let mut rule = if custom_macro.is_some() {
            Rule::Append
        } else {
            Rule::of(node, &settings, &layout, period)?
        };
        // dbt compares a key through `equals` only if it is given as one string.
        if node.config.text("unique_key").is_some() && project.setup.matches_null_keys() {
            rule.match_null_as_dbt_does();
        }
        let key = rule.keyed().into_iter().flat_map(|keyed| &keyed.key);
        let key: Vec<_> = key
            .filter_map(|part| expression::as_name(part, dialect))
            .collect();
        let syncs_types = settings.on_schema_change == OnSchemaChange::SyncAllColumns;
        let select = layout.convert_batch(&rendered.sql, &key, syncs_types);
        // A stand-in's answers are the easiest to trace to the literals that they become.
        let offline = incremental::filter_offline(renderer, model)
            .ok()
            .filter(|filter| filter.kind != FilterKind::Unknown);
        let filter =
            offline.unwrap_or_else(|| incremental::filter_in(node, rendered, None, dialect));
        let mut notes: Vec<_> = layout
            .alterations
            .iter()
            .map(|alteration| alteration.describe(dialect))
            .collect();
        if !layout.ignored.is_empty() {
            notes.push(format!(
                "on_schema_change is `ignore`, so the table does not take the new columns {}",
                list(&layout.ignored)
            ));
        }
        if settings.strategy == Strategy::InsertOverwrite && rule.keyed().is_some() {
            let dbt = if overwrites_table {
                "would replace the whole table with the batch"
            } else {
                "would refuse this strategy"
            };
            notes.push(format!(
                "replaces only the partitions in the batch; dbt {dbt}"
            ));
        }
        Ok(Self {
            grains: Grain::all(project, model, &settings),
            time_column: incremental::time_column(node, Some(&filter), dialect),
            table: table.clone(),
            renderer: renderer.clone(),
            model,
            model_select: rendered.sql.clone(),
            forced_path: None,
            select,
            layout,
            rule,
            custom_macro,
            notes,
            filter,
        })
    }

    /// Drops the grains that cannot be read on this batch. `describe` tries a select on the warehouse.
    pub fn keep_grains(&mut self, describe: impl Fn(&str) -> Result<Vec<Column>>) -> Result<()> {
        self.grains = readable_grains(
            std::mem::take(&mut self.grains),
            &self.layout,
            describe,
            &mut self.notes,
        )?;
        Ok(())
    }

    /// Leaves rows with a NULL in their key unmatched, as dbt does.
    pub fn leave_null_keys_unmatched(&mut self) {
        if let Rule::Keyed(keyed) = &mut self.rule {
            keyed.nulls_match = false;
        }
        Grain::let_null_keys_repeat(&mut self.grains);
    }

    /// Whether the key is known to name one row, by a grain or a unique index.
    pub fn key_names_rows(&self) -> bool {
        let Some(keyed) = self.rule.keyed() else {
            return false;
        };
        let key = Grain::of_key(keyed.key.clone(), GrainSource::UniqueKey, None);
        let is_within_key = |grain: &Grain| {
            grain.condition.is_none() && key.includes(&grain.columns, self.layout.dialect)
        };
        self.grains.iter().any(is_within_key)
            || Search::needed(&key, &self.table, self.layout.dialect) != Search::Everything
    }

    /// Whether a unique index rules out duplicates of a grain in the stored rows.
    pub fn is_proven(&self, grain: &Grain) -> bool {
        Search::needed(grain, &self.table, self.layout.dialect) == Search::Nothing
    }

    /// How far the table must be searched, for each grain.
    pub fn searches(&self) -> Vec<Search> {
        self.grains
            .iter()
            .map(|grain| Search::needed(grain, &self.table, self.layout.dialect))
            .collect()
    }

    /// The grains that a run could add duplicates to. When the batch pairs one to one with the table by its key,
    /// each of its keys ends in one row, and so does each value of a grain that includes the key.
    pub fn grains_at_risk(&self, stats: &BatchStats, is_one_to_one: bool) -> Vec<Grain> {
        let sees_every_match = |keyed: &&super::Keyed| {
            // A key that is rounded on its way in is stored under another value than it was matched by.
            let names = keyed
                .key
                .iter()
                .flat_map(|part| expression::names(part, self.layout.dialect));
            let is_exact = names
                .filter_map(|name| self.layout.column(&name))
                .all(|mapped| mapped.is_exact());
            is_exact
                && keyed.filters.is_empty()
                && keyed.predicates.is_empty()
                && (keyed.nulls_match || stats.null_keys == 0)
        };
        let key = self
            .rule
            .keyed()
            .filter(|_| is_one_to_one)
            .filter(sees_every_match)
            .map(|keyed| &keyed.key);
        let is_safe =
            |grain: &&Grain| key.is_some_and(|key| grain.includes(key, self.layout.dialect));
        self.grains
            .iter()
            .filter(|grain| !is_safe(grain))
            .cloned()
            .collect()
    }
}

/// A test that cannot be run fails under `test`, and must not stop a sound model from running.
pub fn readable_grains(
    grains: Vec<Grain>,
    layout: &Layout,
    describe: impl Fn(&str) -> Result<Vec<Column>>,
    notes: &mut Vec<String>,
) -> Result<Vec<Grain>> {
    let mut readable = Vec::new();
    for grain in grains {
        let mut trial = grain
            .columns
            .iter()
            .try_for_each(|column| require_column(layout, column));
        if trial.is_ok()
            && (grain.condition.is_some()
                || grain
                    .columns
                    .iter()
                    .any(|column| layout.column_of(column).is_none()))
        {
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
            trial = describe(&select).map(drop);
        }
        match trial {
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
