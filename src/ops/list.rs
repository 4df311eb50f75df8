//! The incremental models, each with its strategy, key, window and watermark.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;

use super::{Branch, Workspace};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::backup::by_database;
use crate::incremental::filter::{Filter, FilterKind, Window};
use crate::incremental::{self, Microbatch, Settings, Strategy};
use crate::plan::list;
use crate::project::NodeId;
use crate::sql::{Dialect, Relation, RelationKind, expression, script};
use crate::time::{Period, exact_span, parse_instant, short_instant};
use crate::warehouse::{Cancel, Field, Listed, ReadOptions, Session};

/// The database time that one model may cost. What takes longer stays unknown.
pub const QUERY_BUDGET: Duration = Duration::from_secs(1);
/// A warehouse that bills for its time is suspended while idle, and may first have to wake.
const BUDGET_WITH_WAKE_UP: Duration = Duration::from_secs(30);
const WATERMARKS_PER_QUERY: usize = 50;

#[derive(Clone, Debug, Serialize)]
pub struct Model {
    #[serde(skip)]
    pub id: NodeId,
    pub name: String,
    pub file: Arc<str>,
    pub relation: String,
    pub strategy: Strategy,
    pub unique_key: Vec<String>,
    /// `None` until the warehouse has been asked.
    pub built: Option<bool>,
    pub native: bool,
    /// Why only dbt can build it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The first statement that it sends while rendering and that is no query. It can be run, but
    /// not previewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes_while_rendering: Option<String>,
    pub window: Window,
    pub watermark: Watermark,
    pub lag_seconds: Option<i64>,
    /// The catalog's estimates.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// Why it could not be rendered or read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
    /// `None` when it could not be rendered.
    #[serde(skip)]
    pub filter: Option<Filter>,
    /// Its SQL depends on answers that a stand-in could not give well enough.
    #[serde(skip)]
    needs_warehouse: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Watermark {
    pub column: Option<String>,
    /// A time in RFC 3339, or a number or text as the warehouse prints it.
    pub value: Option<String>,
    /// The value was read. If there is none, the table is empty.
    pub measured: bool,
    #[serde(skip)]
    pub instant: Option<Timestamp>,
    /// The column's catalog name.
    #[serde(skip)]
    pub stored_name: Option<String>,
}

impl Watermark {
    /// The value as a list shows it: `?` while unknown, `-` where there is none to know.
    pub fn label(&self) -> String {
        match (self.instant, &self.value) {
            (Some(instant), _) => short_instant(instant),
            (None, Some(value)) => value.clone(),
            (None, None) if self.measured => "empty".into(),
            (None, None) => if self.column.is_some() { "?" } else { "-" }.into(),
        }
    }
}

/// What the files alone say of each model.
pub fn describe(workspace: &Workspace, models: &[NodeId]) -> Vec<Model> {
    models
        .par_iter()
        .map(|&id| Model::read(workspace, None, id))
        .collect()
}

/// Adds what the catalog says: which models are built, and their size. This wakes no warehouse.
pub fn find_tables(workspace: &Workspace, models: &mut [Model], cancel: &Cancel) -> Result<()> {
    let project = workspace.project();
    let tables = catalog(
        workspace.session(cancel)?.as_ref(),
        models.iter().map(|model| &project[model.id].relation),
    )?;
    for model in models {
        let table = tables
            .get(&project[model.id].relation)
            .filter(|table| table.kind == RelationKind::Table);
        model.built = Some(table.is_some());
        (model.rows, model.bytes) = table.map_or((None, None), |table| (table.rows, table.bytes));
    }
    Ok(())
}

/// The relations in the schemas of `relations`.
pub fn catalog<'a>(
    session: &dyn Session,
    relations: impl IntoIterator<Item = &'a Relation>,
) -> Result<HashMap<Relation, Listed>> {
    let mut found = HashMap::new();
    for (database, schemas) in by_database(relations) {
        found.extend(
            session
                .relations(database, &schemas)?
                .into_iter()
                .map(|listed| (listed.relation.clone(), listed)),
        );
    }
    Ok(found)
}

/// The limit on a query that nobody asked to wait for.
pub(super) fn budgeted_read(dialect: Dialect, is_patient: bool) -> ReadOptions {
    let limit = if dialect.capabilities().bills_queries {
        BUDGET_WITH_WAKE_UP
    } else {
        QUERY_BUDGET
    };
    ReadOptions {
        settings: Vec::new(),
        timeout: (!is_patient).then_some(limit),
    }
}

/// Reads the watermarks of the models that `find_tables` found built. `is_patient` lifts the limit
/// on time.
pub fn read_watermarks(
    workspace: &Workspace,
    models: &mut [Model],
    is_patient: bool,
    cancel: &Cancel,
) -> Result<()> {
    let options = budgeted_read(workspace.dialect(), is_patient);
    let positions = |models: &[Model], wanted: fn(&Model) -> bool| -> Vec<usize> {
        (0..models.len())
            .filter(|&at| models[at].built == Some(true) && wanted(&models[at]))
            .collect()
    };

    let unsure = positions(models, |model| model.needs_warehouse);
    let read = |session: &Arc<dyn Session>, &at: &usize| {
        Model::read(workspace, Some((session, options.timeout)), models[at].id)
    };
    for (at, model) in unsure
        .iter()
        .copied()
        .zip(workspace.in_parallel(&unsure, cancel, read)?)
    {
        let Model {
            built, rows, bytes, ..
        } = models[at];
        models[at] = Model {
            built,
            rows,
            bytes,
            ..model
        };
    }

    let waiting = positions(models, |model| model.watermark.stored_name.is_some());
    let values =
        workspace.in_batches(&waiting, WATERMARKS_PER_QUERY, cancel, |session, batch| {
            let query = format!(
                "select {}",
                list(
                    batch
                        .iter()
                        .map(|&at| models[at].watermark_query(workspace))
                )
            );
            let reply = session.read(&query, &options)?;
            let is_instant = |column| {
                reply
                    .fields
                    .get(column)
                    .is_some_and(|field: &Field| field.kind.is_instant())
            };
            Ok((0..batch.len())
                .map(|column| (reply.cell(0, column).map(str::to_owned), is_instant(column)))
                .collect())
        })?;
    for (at, value) in waiting.into_iter().zip(values) {
        match value {
            Ok((value, is_instant)) => models[at].set_watermark(value.as_deref(), is_instant),
            Err(error) if error.kind == Kind::Database => {
                models[at].error = Some(error.at(workspace.project()[models[at].id].place.clone()));
            }
            Err(_) => {}
        }
    }
    Ok(())
}

impl Model {
    fn read(
        workspace: &Workspace,
        online: Option<(&Arc<dyn Session>, Option<Duration>)>,
        id: NodeId,
    ) -> Self {
        let node = &workspace.project()[id];
        let dialect = workspace.dialect();
        let settings = Settings::of(node, dialect);
        let mut model = Self {
            id,
            name: node.name.clone(),
            file: Arc::clone(&node.place.file),
            relation: node.relation.label(dialect),
            strategy: settings.strategy,
            unique_key: settings.key,
            built: None,
            native: true,
            reason: node.not_native(),
            writes_while_rendering: None,
            window: Window {
                text: "?".into(),
                ..Window::default()
            },
            watermark: Watermark::default(),
            lag_seconds: None,
            rows: None,
            bytes: None,
            error: None,
            filter: None,
            needs_warehouse: false,
        };
        let (session, timeout) = online.unzip();
        match (!node.is_python())
            .then(|| workspace.preview(session, id, Branch::Incremental, timeout.flatten()))
        {
            Some(Ok(preview)) => {
                let full = workspace.preview(None, id, Branch::Full, None).ok();
                let filter = incremental::filter_in(
                    node,
                    &preview.rendered,
                    full.as_ref().map(|full| full.rendered.sql.as_str()),
                    dialect,
                );
                let mut sent = preview.rendered.queries.iter().map(|(sql, _)| sql.trim());
                model.writes_while_rendering = sent
                    .find(|sql| !script::is_single_query(sql, dialect))
                    .map(str::to_owned);
                model.needs_warehouse = filter.kind == FilterKind::Unknown
                    && !preview.rendered.queries.is_empty()
                    && model.writes_while_rendering.is_none();
                (model.window, model.watermark.stored_name) =
                    (filter.window.clone(), filter.watermark.clone());
                model.filter = Some(filter);
            }
            Some(Err(error)) if error.kind == Kind::NotNative => {
                model.reason = Some(error.message.clone())
            }
            Some(Err(error)) if error.was_stopped() => {}
            Some(Err(error)) => {
                (model.needs_warehouse, model.error) = (node.error.is_none(), Some(error))
            }
            None => {}
        }
        if model.strategy == Strategy::Microbatch
            && let Ok(microbatch) = Microbatch::of(node)
        {
            model.window = lookback_window(&microbatch);
            model.watermark.stored_name = expression::as_name(&microbatch.event_time, dialect);
        }
        model.watermark.column = model
            .watermark
            .stored_name
            .as_ref()
            .map(|name| dialect.display_name(name));
        model.native = model.reason.is_none();
        model
    }

    fn watermark_query(&self, workspace: &Workspace) -> String {
        let column = workspace
            .dialect()
            .quote(self.watermark.stored_name.as_deref().unwrap_or_default());
        format!(
            "(select max(t.{column}) from {} as t)",
            workspace.project()[self.id].relation
        )
    }

    fn set_watermark(&mut self, cell: Option<&str>, is_instant: bool) {
        let instant = if is_instant {
            cell.and_then(parse_instant)
        } else {
            None
        };
        self.watermark.value = instant
            .map(|instant| instant.to_string())
            .or(cell.map(str::to_owned));
        (self.watermark.instant, self.watermark.measured) = (instant, true);
        self.lag_seconds =
            instant.map(|instant| Timestamp::now().as_second() - instant.as_second());
    }
}

fn lookback_window(microbatch: &Microbatch) -> Window {
    let seconds = match microbatch.size {
        Period::Hour => microbatch.lookback.checked_mul(3_600),
        Period::Day => microbatch.lookback.checked_mul(86_400),
        _ => None,
    };
    let by_calendar =
        || crate::words::count(microbatch.lookback.unsigned_abs(), microbatch.size.name());
    let months = match microbatch.size {
        Period::Month => microbatch.lookback,
        Period::Year => microbatch.lookback.saturating_mul(12),
        _ => 0,
    };
    Window {
        text: seconds.map_or_else(by_calendar, exact_span),
        seconds,
        months,
    }
}
