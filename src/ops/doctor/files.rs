//! The facts that a model's files and this machine's history give, with no warehouse.

use std::io::Read;

use jiff::Timestamp;

use crate::analysis::{self, Analysis, Catalog, Obstacle, Write};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::doctor::{Facts, Measured};
use crate::execute::backup::Operation;
use crate::incremental::filter::{Filter, FilterKind};
use crate::incremental::{self, Grain, Settings};
use crate::ops::relatives::ancestors;
use crate::ops::{Branch, Preview, Status, Workspace, history};
use crate::project::{Materialization, Node, NodeId, Project};
use crate::render::Rendered;

pub(super) fn without_sql(workspace: &Workspace, id: NodeId) -> Facts<'_> {
    let project = workspace.project();
    let node = &project[id];
    let settings = Settings::of(node, workspace.dialect());
    let (write, key) = Write::of(node, &settings, workspace.dialect());
    let past = history::local(workspace, node).unwrap_or_default();
    let reconciled = past.iter().rfind(|entry| {
        entry.status == Status::Success
            && (entry.is_full_build || entry.operation == Operation::Drift)
    });
    Facts {
        project,
        id,
        grains: Grain::all(project, id, &settings),
        filter: Filter {
            kind: FilterKind::Unknown,
            ..Filter::default()
        },
        sql: String::new(),
        analysis: Analysis {
            write,
            key,
            ..Analysis::stopped_by(Obstacle::NotRendered)
        },
        has_filter_above: false,
        fetches_watermark: false,
        has_byte_order_mark: starts_with_mark(workspace, node),
        now: Timestamp::now(),
        full_build_seconds: history::last_full_build(workspace, node)
            .and_then(|entry| entry.seconds),
        unreconciled_since: reconciled.or(past.first()).map(|entry| entry.at),
        measured: Measured::default(),
        settings,
    }
}

/// Renders the model, and adds what its SQL shows.
pub(super) fn add_sql(workspace: &Workspace, catalog: &Catalog, facts: &mut Facts) -> Result<()> {
    let node = &workspace.project()[facts.id];
    let branches = Branches::render(workspace, facts.id)?;
    let rendered = &branches.incremental.rendered;
    facts.filter = incremental::filter_in(
        node,
        rendered,
        Some(&branches.full.rendered.sql),
        workspace.dialect(),
    );
    facts.analysis = branches.analyse(catalog, rendered);
    facts.fetches_watermark = !rendered.queries.is_empty();
    facts.has_filter_above = facts.filter.kind == FilterKind::None
        && node
            .parents
            .iter()
            .any(|&parent| is_staging(facts.project, parent));
    facts.sql = branches.incremental.rendered.sql;
    Ok(())
}

/// A model, rendered offline both ways.
pub(super) struct Branches {
    id: NodeId,
    pub incremental: Preview,
    pub full: Preview,
}

impl Branches {
    pub fn render(workspace: &Workspace, id: NodeId) -> Result<Self> {
        if workspace.project()[id].is_python() {
            return Err(Diagnostic::new(Kind::NotNative, "it is a Python model"));
        }
        Ok(Self {
            id,
            incremental: workspace.preview(None, id, Branch::Incremental, None)?,
            full: workspace.preview(None, id, Branch::Full, None)?,
        })
    }

    /// Analyses the model with this as its incremental branch.
    pub fn analyse(&self, catalog: &Catalog, incremental: &Rendered) -> Analysis {
        let model = analysis::Model {
            id: self.id,
            rendering: &self.incremental.rendering,
            incremental,
            full_sql: &self.full.rendered.sql,
            period: self.incremental.period,
        };
        analysis::analyse(catalog, model)
    }
}

/// A package that keeps its own state stages each run's rows in a table, by reading an incremental
/// one.
fn is_staging(project: &Project, id: NodeId) -> bool {
    project[id].materialization() == Materialization::Table
        && ancestors(project, id).any(|above| project[above].is_incremental())
}

fn starts_with_mark(workspace: &Workspace, node: &Node) -> bool {
    let mut start = [0; 3];
    let read = std::fs::File::open(workspace.project().root.join(&*node.place.file))
        .and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *"\u{feff}".as_bytes()
}
