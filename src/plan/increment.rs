//! All that is decided about a batch before any of its rows is looked at. `check` and `run` both start from it.

use super::rule::require_column;
use super::{BatchStats, Change, Layout, Rule, Unstaged, enclosed, list};
use crate::diagnostic::{Kind, Result};
use crate::incremental::filter::{Filter, FilterKind};
use crate::incremental::{self, Grain, GrainSource, OnSchemaChange, Settings, Strategy};
use crate::probe::counts::Search;
use crate::probe::rekey::RekeyQuery;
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
    renderer: Renderer,
    model: NodeId,
    /// What gives the batch.
    pub select: String,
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
        let mut layout = Layout::reconcile(
            &table.columns,
            batch,
            settings.on_schema_change,
            !node.has_enforced_contract(),
            dialect,
        )
        .map_err(|error| error.at(node.place_of_config("on_schema_change")))?;
        if settings.strategy == Strategy::InsertOverwrite && dialect == Dialect::Snowflake {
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
            let dbt = if dialect == Dialect::Postgres {
                "would refuse this strategy"
            } else {
                "would replace the whole table with the batch"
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

    /// The look for a changed key, unless the filter cannot bring stored rows again or its window is unknown.
    pub fn rekey_query(&self, change: Change, unstaged: Option<&Unstaged>) -> Option<String> {
        let filter = &self.filter;
        let input = filter
            .input_column
            .as_ref()
            .and_then(|column| self.layout.column_of(column))
            .map(|mapped| &mapped.column.name);
        let time_column = filter
            .watermark
            .as_ref()
            .or(self.time_column.as_ref())
            .or(input)
            .filter(|name| self.layout.column(name).is_some());
        let brings_stored_rows = match filter.kind {
            FilterKind::None | FilterKind::AntiJoin => true,
            FilterKind::Watermark if filter.window.seconds == Some(0) && !filter.inclusive => false,
            _ => time_column.is_some(),
        };
        let keyed = self.rule.keyed().filter(|_| brings_stored_rows)?;
        RekeyQuery {
            change,
            keyed,
            time_column: time_column.map(String::as_str),
            derived: &incremental::derived_keys(&self.renderer, self.model),
            volatile: &incremental::volatile_columns(&self.renderer, self.model, &self.select),
            unstaged,
        }
        .sql()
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
