//! What a rebuild will meet, looked up before it is confirmed. Nothing here outlasts its call.

use super::backup::tolerate;

use crate::diagnostic::Result;
use crate::sql::Relation;
use crate::warehouse::Session;

/// The views, grants, indexes and the like that a rebuild of a table keeps.
pub fn attached_to(session: &dyn Session, table: &Relation) -> Result<Vec<String>> {
    let adapter = session.dialect().write_adapter();
    Ok(tolerate(adapter.attached_to(session, table))?.unwrap_or_default())
}

/// Whether a view in the warehouse is known to be another than `select` would make.
pub fn view_differs(session: &dyn Session, view: &Relation, select: &str) -> Result<bool> {
    let differs = session
        .dialect()
        .write_adapter()
        .view_differs(session, view, select);
    Ok(tolerate(differs)? == Some(true))
}

/// The other relations that depend on a table, each with its label.
pub fn dependents(session: &dyn Session, table: &Relation) -> Result<Vec<(Relation, String)>> {
    let adapter = session.dialect().write_adapter();
    Ok(tolerate(adapter.dependents(session, table))?.unwrap_or_default())
}
