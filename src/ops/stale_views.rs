//! The views that a model reads, and that are not what their files would make.

use super::Branch;
use super::built_model::BuiltModel;
use super::relatives::logic_of;
use crate::diagnostic::{Kind, Result};
use crate::execute::preflight::view_differs;
use crate::plan::list;
use crate::project::Materialization;

/// A comparison reads such a view as it is in the warehouse, so it must say so.
pub(super) fn stale_views_note(built: &BuiltModel) -> Result<Option<String>> {
    let BuiltModel {
        workspace,
        session,
        timeout,
        ..
    } = *built;
    let project = workspace.project();
    let mut names = Vec::new();
    for id in logic_of(project, built.id) {
        let node = &project[id];
        if node.materialization() != Materialization::View {
            continue;
        }
        let differs = workspace
            .preview(Some(session), id, Branch::Full, timeout)
            .and_then(|view| view_differs(session.as_ref(), &node.relation, &view.rendered.sql));
        match differs {
            Ok(true) => names.push(&node.name),
            Err(error) if error.kind == Kind::Connection => return Err(error),
            _ => {}
        }
    }
    Ok((!names.is_empty()).then(|| {
        format!(
            "the comparison read {} as deployed, which differs from the project's files",
            list(names)
        )
    }))
}
