//! Whether two runs in a row give the same table, tried on a scratch copy.

use std::cell::RefCell;

use serde::Serialize;

use super::drift::{self, ColumnDrift};
use super::row_key::RowKey;
use super::{Branch, Workspace};
use crate::compare::comparison::Comparison;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::{Job, Options, scratch};
use crate::plan::{Layout, list};
use crate::probe::timeline::Between;
use crate::project::NodeId;
use crate::render::HookTime;
use crate::sql::{RelationKind, expression};
use crate::time::Period;
use crate::warehouse::Cancel;
use crate::words::count;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Idempotency {
    pub name: String,
    /// `None` after an error.
    pub idempotent: Option<bool>,
    /// The rows that the second run added, took away and changed.
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    /// Those that moved.
    pub columns: Vec<ColumnDrift>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
}

impl Idempotency {
    pub fn summary(&self) -> String {
        let columns = list(self.columns.iter().map(|column| &column.name));
        let moved = if columns.is_empty() {
            columns
        } else {
            format!(" in {columns}")
        };
        let parts = [
            ("added", self.added, ""),
            ("removed", self.removed, ""),
            ("changed", self.changed, moved.as_str()),
        ];
        let parts = parts.iter().filter(|(_, rows, _)| *rows > 0);
        match list(parts.map(|(verb, rows, more)| format!("{verb} {}{more}", count(*rows, "row"))))
        {
            parts if parts.is_empty() => "a second run changed nothing".into(),
            parts => format!("a second run {parts}"),
        }
    }
}

/// The model's own table is only read, and no hook is run.
pub fn idempotency(workspace: &Workspace, id: NodeId, cancel: &Cancel) -> Idempotency {
    let node = &workspace.project()[id];
    let tried = try_twice(workspace, id, cancel);
    let failed = |error: Diagnostic| Idempotency {
        error: Some(error.at(node.place.clone())),
        ..Default::default()
    };
    Idempotency {
        name: node.name.clone(),
        ..tried.unwrap_or_else(failed)
    }
}

fn try_twice(workspace: &Workspace, id: NodeId, cancel: &Cancel) -> Result<Idempotency> {
    let (node, dialect, session) = (
        &workspace.project()[id],
        workspace.dialect(),
        workspace.session(cancel)?,
    );
    if let Some(reason) = node.not_native() {
        return Err(Diagnostic::new(
            Kind::NotNative,
            format!("only dbt can run this model: {reason}"),
        ));
    }
    let is_built = session
        .table(&node.relation)?
        .is_some_and(|table| table.kind == RelationKind::Table);
    let preview = workspace.preview(
        Some(&session),
        id,
        if is_built {
            Branch::Incremental
        } else {
            Branch::Full
        },
        None,
    )?;
    let mut volatile =
        crate::incremental::volatile_columns(&workspace.renderer, id, &preview.rendered.sql);
    let mut notes = Vec::new();
    if !preview.rendering.hooks(HookTime::Pre)?.is_empty()
        || !preview.rendering.hooks(HookTime::Post)?.is_empty()
    {
        notes.push("its hooks were not run, and may change this answer".into());
    }
    let job = Job {
        renderer: &workspace.renderer,
        model: id,
        session,
        cancel,
        options: &Options::default(),
        observer: &(),
        operation_id: "",
        is_recording: false,
        notes: RefCell::default(),
    };
    let found = scratch::run_twice(&job, is_built, preview.period, |table, first| {
        volatile.retain(|name| table.column(name).is_some());
        let is_usable = |part: &String| {
            let names = expression::names(part, dialect);
            names.iter().any(|name| table.column(name).is_some())
                && !names.iter().any(|name| volatile.contains(name))
        };

        let comparison = Comparison {
            layout: Layout::of(&table.columns, dialect),
            table: first.to_owned(),
            key: RowKey::of(workspace.project(), id, &is_usable).columns,
            is_grain: false,
            ignored: volatile.clone(),
            time: None,
            period: Period::Day,
            between: Between::default(),
        };
        drift::measure(
            &comparison,
            &format!("select * from {}", table.relation),
            &|query, _| job.send([query]),
        )
    })?;
    if !volatile.is_empty() {
        let names = list(volatile.iter().map(|name| dialect.display_name(name)));
        notes.push(format!(
            "not compared: {names} (made from the clock or from chance)"
        ));
    }
    Ok(Idempotency {
        idempotent: Some(found.is_clean()),
        added: found.missing,
        removed: found.extra,
        changed: found.changed,
        columns: found.columns,
        notes,
        ..Default::default()
    })
}
