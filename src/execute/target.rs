//! A model that is to be rebuilt, as a run and a dry run both know it.

use super::Options;
use crate::plan::create;
use crate::project::{Node, NodeKind, Project};
use crate::render::HookTime;
use crate::sql::Relation;

pub struct Target<'a> {
    pub project: &'a Project,
    pub node: &'a Node,
    pub options: &'a Options,
}

impl Target<'_> {
    /// Whether a model of this project builds a relation, so that a later run can make it again.
    pub fn is_model(&self, relation: &Relation) -> bool {
        self.project.nodes.iter().any(|node| {
            node.kind == NodeKind::Model
                && node.relation.schema == relation.schema
                && node.relation.name == relation.name
        })
    }

    pub fn has_post_hooks(&self) -> bool {
        create::has_post_hooks(self.node)
    }

    /// Whether the project has an `on-run-end`.
    pub fn has_end_hooks(&self) -> bool {
        !self.project.setup.operations(HookTime::Post).is_empty()
    }
}
