//! What a run does to a model.

use serde::Serialize;

use super::Options;
use crate::project::{Materialization, Node};
use crate::sql::RelationKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    View,
    Table,
    /// An incremental model that has no table yet.
    FirstBuild,
    FullRefresh,
    Increment,
}

/// `existing` is what stands under the model's name now.
pub fn mode_of(node: &Node, existing: Option<RelationKind>, options: &Options) -> Mode {
    let is_refreshed = options.force_refresh.contains(&node.name)
        || node
            .config
            .flag("full_refresh")
            .unwrap_or(options.full_refresh);
    match node.materialization() {
        Materialization::View => Mode::View,
        Materialization::Incremental if existing != Some(RelationKind::Table) => Mode::FirstBuild,
        Materialization::Incremental if is_refreshed => Mode::FullRefresh,
        Materialization::Incremental => Mode::Increment,
        _ => Mode::Table,
    }
}
