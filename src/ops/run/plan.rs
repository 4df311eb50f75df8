//! What a run would do to each model, and what it would leave stale. This is what the user confirms.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::Request;
use crate::diagnostic::{Place, Result};
use crate::execute::{Mode, Options, mode_of, preflight};
use crate::incremental;
use crate::ops::list::{QUERY_BUDGET, catalog};
use crate::ops::{Branch, Workspace, history};
use crate::project::{NodeId, NodeKind, reachable};
use crate::sql::{Dialect, RelationKind};
use crate::time::parse_instant;
use crate::warehouse::{Cancel, ReadOptions, Session};
use crate::words::{bytes, compact, elapsed};

#[derive(Clone, Debug, Default, Serialize)]
pub struct RunPlan {
    /// Parents first.
    pub steps: Vec<Step>,
    /// What is attached to the refreshed tables, and stays.
    pub kept: Vec<String>,
    /// The size of the old tables that would be kept for `undo`.
    pub undo_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    #[serde(skip)]
    pub model: NodeId,
    pub name: String,
    pub role: Role,
    /// What would be done to it, if it were included.
    pub mode: Mode,
    /// The line of a `full_refresh: false` that keeps it from being refreshed.
    pub protected_by: Option<Place>,
    /// The catalog's estimate.
    pub rows: Option<u64>,
    /// Its first and last time, where they can be read at a glance.
    pub span: Option<(Timestamp, Timestamp)>,
    /// How long its last full build took.
    pub last_seconds: Option<f64>,
    pub bytes_to_scan: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Selected,
    /// Not selected: a view that a refreshed model reads, and that differs from its file.
    ChangedParent,
    /// Not selected: an incremental model below a refreshed one.
    StaleChild,
}

impl RunPlan {
    /// What stays, in sentences.
    pub fn notes(&self) -> Vec<String> {
        let kept =
            (!self.kept.is_empty()).then(|| format!("Kept: {}.", crate::plan::list(&self.kept)));
        let undo = self
            .undo_bytes
            .map(|size| format!("The old tables stay 7 days for undo ({}).", bytes(size)));
        kept.into_iter().chain(undo).collect()
    }
}

impl Step {
    pub fn action(&self) -> &'static str {
        match self.mode {
            Mode::View => "replace view",
            Mode::Table => "rebuild table",
            Mode::FirstBuild => "first build",
            Mode::FullRefresh => "full refresh",
            Mode::Increment if self.protected_by.is_some() => "STAYS STALE",
            Mode::Increment => "run",
        }
    }

    pub fn reason(&self) -> String {
        match (&self.protected_by, self.role) {
            (Some(place), _) => format!("full_refresh: false ({place})"),
            (None, Role::ChangedParent) => {
                "parent: its file differs from the view in the database".into()
            }
            (None, Role::StaleChild) => "child: a plain run would mend only its window".into(),
            (None, Role::Selected) => {
                let facts = [
                    self.rows
                        .map(|rows| format!("about {} rows", compact(rows))),
                    self.span.map(|(first, last)| {
                        format!("{} to {}", first.strftime("%F"), last.strftime("%F"))
                    }),
                    self.bytes_to_scan
                        .map(|size| format!("scans {}", bytes(size))),
                    self.last_seconds
                        .map(|seconds| format!("the last full build took {}", elapsed(seconds))),
                ];
                crate::plan::joined(facts.into_iter().flatten(), "; ")
            }
        }
    }
}

pub fn plan(workspace: &Workspace, request: &Request, cancel: &Cancel) -> Result<RunPlan> {
    let (steps, sizes) = steps(workspace, request, &request.nodes(workspace)?, cancel)?;
    let mut plan = RunPlan {
        steps,
        ..RunPlan::default()
    };
    let session = workspace.session(cancel)?;
    for (step, size) in plan
        .steps
        .iter_mut()
        .zip(sizes)
        .filter(|(step, _)| step.mode == Mode::FullRefresh)
    {
        let node = &workspace.project()[step.model];
        step.last_seconds =
            history::last_full_build(workspace, node).and_then(|entry| entry.seconds);
        if step.role != Role::Selected {
            continue;
        }
        step.span = time_span(workspace, session.as_ref(), step.model);
        plan.kept
            .extend(preflight::attached_to(session.as_ref(), &node.relation)?);
        if let Some(size) = size.filter(|_| !request.options.no_undo) {
            *plan.undo_bytes.get_or_insert(0) += size;
        }
        if let Ok(preview) = workspace.preview(None, step.model, Branch::Full, None) {
            step.bytes_to_scan = session.scan_estimate(&preview.rendered.sql)?;
        }
    }
    Ok(plan)
}

/// Not on Snowflake, where this would wake a warehouse before anything is confirmed.
fn time_span(
    workspace: &Workspace,
    session: &dyn Session,
    model: NodeId,
) -> Option<(Timestamp, Timestamp)> {
    let (node, dialect) = (
        &workspace.project()[model],
        Some(workspace.dialect()).filter(|dialect| *dialect == Dialect::Postgres)?,
    );
    let filter = incremental::filter_offline(&workspace.renderer, model).ok();
    let column = dialect.quote(&incremental::time_column(node, filter.as_ref(), dialect)?);
    let options = ReadOptions {
        timeout: Some(QUERY_BUDGET),
        ..ReadOptions::default()
    };
    let reply = session
        .read(
            &format!("select min({column}), max({column}) from {}", node.relation),
            &options,
        )
        .ok()?;
    let instant = |at| {
        parse_instant(
            reply
                .cell(0, at)
                .filter(|_| reply.fields.iter().all(|field| field.kind.is_instant()))?,
        )
    };
    instant(0).zip(instant(1))
}

/// What a refresh of `nodes` leaves on old logic, in sentences.
pub(super) fn advice(
    workspace: &Workspace,
    request: &Request,
    nodes: &[NodeId],
    cancel: &Cancel,
) -> Result<Vec<String>> {
    let advise = |step: &Step| match (step.role, &step.protected_by) {
        (Role::Selected, _) => None,
        (Role::ChangedParent, _) => Some(format!(
            "the view {0} differs from its file, and the refresh reads it as it is; add {0} to --select",
            step.name
        )),
        (Role::StaleChild, None) => Some(format!(
            "{0} is incremental and stays stale, on rows made by the old logic; add {0} to --select",
            step.name
        )),
        (Role::StaleChild, Some(place)) => Some(format!(
            "{0} stays stale, and has full_refresh: false ({place}); `highwater repair {0}` mends it and deletes nothing",
            step.name
        )),
    };
    Ok(steps(workspace, request, nodes, cancel)?
        .0
        .iter()
        .filter_map(advise)
        .collect())
}

/// The steps, and the size of each one's table.
fn steps(
    workspace: &Workspace,
    request: &Request,
    nodes: &[NodeId],
    cancel: &Cancel,
) -> Result<(Vec<Step>, Vec<Option<u64>>)> {
    let (project, session) = (workspace.project(), workspace.session(cancel)?);
    let selected: BTreeSet<_> = nodes
        .iter()
        .copied()
        .filter(|&id| project[id].kind == NodeKind::Model)
        .collect();
    let could_refresh = |id: &NodeId| {
        mode_of(&project[*id], Some(RelationKind::Table), &request.options) == Mode::FullRefresh
    };
    let refreshed: Vec<_> = selected.iter().copied().filter(could_refresh).collect();
    // A table holds its own rows, so only views and ephemeral models pass a parent's logic on.
    let is_transparent = |id: NodeId| {
        refreshed.contains(&id) || ["view", "ephemeral"].contains(&project[id].materialized())
    };
    let above = reachable(&refreshed, |id| {
        if is_transparent(id) {
            &project[id].parents
        } else {
            &[]
        }
    });
    let below = reachable(&refreshed, |id| project.children(id));
    let views = above
        .into_iter()
        .filter(|&id| project[id].materialized() == "view")
        .map(|id| (id, Role::ChangedParent));
    let children = below
        .into_iter()
        .filter(|&id| project[id].is_incremental() && project[id].is_enabled())
        .map(|id| (id, Role::StaleChild));
    let others = views
        .chain(children)
        .filter(|(id, _)| !selected.contains(id));
    let mut candidates: Vec<_> = selected
        .iter()
        .map(|&id| (id, Role::Selected))
        .chain(others)
        .collect();
    candidates.sort_by_key(|(id, _)| *id);

    let tables = catalog(
        session.as_ref(),
        candidates.iter().map(|(id, _)| &project[*id].relation),
    )?;
    let refreshing = Options {
        full_refresh: true,
        ..request.options.clone()
    };
    let mut steps = (Vec::new(), Vec::new());
    for (id, role) in candidates {
        let (node, table) = (&project[id], tables.get(&project[id].relation));
        let is_affected = match (role, table) {
            (Role::Selected, _) => true,
            (_, None) => false,
            (Role::StaleChild, Some(_)) => true,
            (Role::ChangedParent, Some(_)) => {
                match workspace.preview(Some(&session), id, Branch::Full, None) {
                    Ok(preview) => preflight::view_differs(
                        session.as_ref(),
                        &node.relation,
                        &preview.rendered.sql,
                    )?,
                    Err(_) => false,
                }
            }
        };
        if is_affected {
            let options = if role == Role::Selected {
                &request.options
            } else {
                &refreshing
            };
            let mode = mode_of(node, table.map(|table| table.kind), options);
            let protected_by = node
                .config
                .place("full_refresh")
                .filter(|_| mode == Mode::Increment && options.full_refresh);
            let rows = table.and_then(|table| table.rows);
            steps.0.push(Step {
                model: id,
                name: node.name.clone(),
                role,
                mode,
                protected_by,
                rows,
                span: None,
                last_seconds: None,
                bytes_to_scan: None,
            });
            steps.1.push(table.and_then(|table| table.bytes));
        }
    }
    Ok(steps)
}
