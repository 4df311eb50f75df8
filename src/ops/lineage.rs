//! What reads a model besides the project's own nodes.

use std::collections::HashSet;

use super::Workspace;
use crate::diagnostic::Result;
use crate::execute::preflight;
use crate::project::{NodeId, NodeKind};
use crate::warehouse::Session;

/// The views and other objects on its table that dbt does not know of, as `view public.board`. Postgres only.
pub fn outsiders(workspace: &Workspace, session: &dyn Session, id: NodeId) -> Result<Vec<String>> {
    let project = workspace.project();
    let models = project
        .nodes
        .iter()
        .filter(|node| node.kind == NodeKind::Model);
    let known: HashSet<_> = models.map(|node| &node.relation).collect();
    let dependents = preflight::dependents(session, &project[id].relation)?.into_iter();
    Ok(dependents
        .filter(|(relation, _)| !known.contains(relation))
        .map(|(_, label)| label)
        .collect())
}
