//! Gathers the facts that `doctor`'s rules judge, and gives each finding the command that mends it.

mod measure;
mod scans;

use std::io::Read;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

pub use measure::Views;

use super::fix::{Action, Fix};
use super::hashed_key::HashedKey;
use super::relatives::ancestors;
use super::{Branch, Status, Workspace, history, repair};
use crate::diagnostic::{Diagnostic, Kind, Place, Result};
pub use crate::doctor::Level;
use crate::doctor::{self, Facts, Measured};
use crate::execute::Options;
use crate::execute::backup::Operation;
use crate::incremental::filter::{Filter, FilterKind, aggregate};
use crate::incremental::{self, Grain, Settings, Strategy};
use crate::project::reachable;
use crate::project::{Node, NodeId};
use crate::render::HookTime;
use crate::warehouse::{Cancel, Session};

#[derive(Clone, Debug, Serialize)]
pub struct Examined {
    pub name: String,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// What could not be looked at.
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The rule's id.
    pub name: &'static str,
    pub level: Level,
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    /// What to paste or to do.
    pub fix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Fix>,
}

impl Examined {
    pub fn count(&self, level: Level) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.level == level)
            .count()
    }

    pub fn has_error(&self) -> bool {
        self.error.is_some() || self.count(Level::Error) > 0
    }

    pub fn holds_only_copy(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.name == "only-copy-of-history")
    }
}

/// The models with the gravest findings first.
pub fn examine_all(
    workspace: &Workspace,
    models: &[NodeId],
    is_offline: bool,
    cancel: &Cancel,
) -> Result<Vec<Examined>> {
    use rayon::prelude::*;
    let views = Views::default();
    let mut examined = match is_offline {
        true => models
            .par_iter()
            .map(|&id| examine(workspace, None, id, &views, cancel))
            .collect(),
        false => workspace.in_parallel(models, cancel, |session, &id| {
            examine(workspace, Some(session), id, &views, cancel)
        })?,
    };
    let rank = |finding: &Finding| {
        (
            finding.level,
            doctor::RULES
                .iter()
                .position(|rule| rule.id == finding.name),
        )
    };
    examined.sort_by_key(|model| {
        (
            model.error.is_none(),
            model.findings.is_empty(),
            model.findings.first().map(rank),
        )
    });
    Ok(examined)
}

/// Only reads. With no session, the rules judge the files alone.
pub fn examine(
    workspace: &Workspace,
    session: Option<&Arc<dyn Session>>,
    id: NodeId,
    views: &Views,
    cancel: &Cancel,
) -> Examined {
    let node = &workspace.project()[id];
    let mut examined = Examined {
        name: node.name.clone(),
        findings: Vec::new(),
        notes: Vec::new(),
        error: node.error.clone(),
    };
    if examined.error.is_some() {
        return examined;
    }
    let (mut facts, unrendered) = from_files(workspace, id);
    let mut hashed = None;
    match session.map(|session| {
        measure::measure(
            workspace,
            session,
            &mut facts,
            &mut examined.notes,
            views,
            cancel,
        )
    }) {
        Some(Ok(key)) => hashed = key,
        Some(Err(error)) => examined.error = Some(error.at(node.place.clone())),
        None => examined.notes.extend(
            unrendered.map(|error| format!("its SQL was not looked at: {}", error.message)),
        ),
    }
    let unknown = facts
        .ignored_rules()
        .into_iter()
        .filter(|id| doctor::RULES.iter().all(|rule| rule.id != *id));
    examined
        .notes
        .extend(unknown.map(|id| format!("its meta ignores `{id}`, which is no rule")));
    for (name, level, fault) in doctor::findings(&facts) {
        let command = match name {
            "key-changed" => hashed.as_ref().map(|key: &HashedKey| {
                Fix::new(
                    workspace,
                    "recompute the stored keys",
                    key.dedupe(id, workspace.dialect()),
                )
            }),
            "needs-full-refresh" => Some(rebuild(workspace, &facts)),
            _ => None,
        };
        examined.findings.push(Finding {
            name,
            level,
            place: fault.place,
            message: fault.message,
            fix: fault.fix,
            command,
        });
    }
    examined
}

/// With the reason why its SQL could not be rendered, if so.
fn from_files(workspace: &Workspace, id: NodeId) -> (Facts<'_>, Option<Diagnostic>) {
    let (project, dialect) = (workspace.project(), workspace.dialect());
    let (node, settings) = (&project[id], Settings::of(&project[id], dialect));
    let past = history::local(workspace, node).unwrap_or_default();
    let reconciled = past.iter().rfind(|entry| {
        entry.status == Status::Success
            && (entry.is_full_build || entry.operation == Operation::Drift)
    });
    let mut facts = Facts {
        project,
        id,
        grains: Grain::all(project, id, &settings),
        filter: Filter {
            kind: FilterKind::Unknown,
            ..Filter::default()
        },
        shape: aggregate::Shape::default(),
        has_own_strategy: matches!(settings.strategy, Strategy::Custom(_)),
        has_deleting_hook: false,
        has_filter_above: false,
        fetches_watermark: false,
        has_byte_order_mark: starts_with_mark(workspace, node),
        now: Timestamp::now(),
        full_build_seconds: history::last_full_build(workspace, node)
            .and_then(|entry| entry.seconds),
        unreconciled_since: reconciled.or(past.first()).map(|entry| entry.at),
        measured: Measured::default(),
        settings,
    };
    if node.is_python() {
        return (
            facts,
            Some(Diagnostic::new(Kind::NotNative, "it is a Python model")),
        );
    }
    let preview = match workspace.preview(None, id, Branch::Incremental, None) {
        Ok(preview) => preview,
        Err(error) => return (facts, Some(error)),
    };
    let Ok(full) = workspace.preview(None, id, Branch::Full, None) else {
        return (facts, None);
    };
    facts.filter =
        incremental::filter_in(node, &preview.rendered, Some(&full.rendered.sql), dialect);
    facts.shape = aggregate::shape(
        &preview.rendered.sql,
        &facts.filter,
        &node.relation,
        dialect,
    );
    facts.has_own_strategy |= preview
        .rendering
        .custom_strategy(facts.settings.strategy.name())
        .is_some()
        || node.custom_materialization.is_some();
    facts.fetches_watermark = !preview.rendered.queries.is_empty();
    let hooks = [HookTime::Pre, HookTime::Post]
        .into_iter()
        .flat_map(|time| preview.rendering.hooks(time).unwrap_or_default());
    let sent = preview.rendered.queries.iter().map(|(sql, _)| sql.clone());
    let mut scripts = hooks
        .map(|hook| preview.rendering.text(&hook.sql).unwrap_or(hook.sql))
        .chain(sent);
    facts.has_deleting_hook = scripts.any(|sql| {
        crate::sql::token::code(&sql, dialect).any(|token| token.is_any(&["delete", "truncate"]))
    });
    // A package that keeps its own state stages each run's rows in a table, by reading an incremental one.
    let is_staging = |parent: NodeId| {
        project[parent].materialized() == "table"
            && ancestors(project, parent).any(|above| project[above].is_incremental())
    };
    facts.has_filter_above = facts.filter.kind == FilterKind::None
        && node.parents.iter().any(|&parent| is_staging(parent));
    (facts, None)
}

fn starts_with_mark(workspace: &Workspace, node: &Node) -> bool {
    let mut start = [0; 3];
    let read = std::fs::File::open(workspace.project().root.join(&*node.place.file))
        .and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *"\u{feff}".as_bytes()
}

/// Replaces the changed views, and rebuilds the model and each table below it. One that holds the only copy of its
/// history is repaired instead, once the views are right.
fn rebuild(workspace: &Workspace, facts: &Facts) -> Fix {
    let project = workspace.project();
    let names = |ids: Vec<NodeId>| {
        ids.into_iter()
            .map(|id| project[id].name.clone())
            .collect::<Vec<_>>()
    };
    let views = facts
        .measured
        .logic_change
        .as_ref()
        .map(|change| change.views.clone())
        .unwrap_or_default();
    if facts.measured.history.is_some() {
        let (label, action) = match views.is_empty() {
            true => (
                "mend the rows that its input still has",
                Action::Repair(repair::Request {
                    downstream: true,
                    ..repair::Request::new(facts.id)
                }),
            ),
            false => (
                "replace the views, before a repair",
                Action::run(names(views), Options::default()),
            ),
        };
        return Fix::new(workspace, label, action);
    }
    let below = reachable(&[facts.id], |id| project.children(id));
    let tables: Vec<_> = [facts.id]
        .into_iter()
        .chain(below)
        .filter(|&id| ["incremental", "table"].contains(&project[id].materialized()))
        .collect();
    let force_refresh = names(
        tables
            .iter()
            .copied()
            .filter(|&id| project[id].config.flag("full_refresh") == Some(false))
            .collect(),
    );
    let label = if tables.len() > 1 {
        "rebuild it and the tables below it"
    } else {
        "rebuild it"
    };
    Fix::new(
        workspace,
        label,
        Action::run(
            names([views, tables].concat()),
            Options {
                full_refresh: true,
                force_refresh,
                ..Options::default()
            },
        ),
    )
}
