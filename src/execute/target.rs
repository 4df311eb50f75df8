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
        self.model(relation).is_some()
    }

    pub fn model(&self, relation: &Relation) -> Option<&Node> {
        self.project.nodes.iter().find(|node| {
            node.kind == NodeKind::Model
                && node.relation.schema == relation.schema
                && node.relation.name == relation.name
        })
    }

    pub fn has_post_hooks(&self) -> bool {
        create::has_post_hooks(self.node)
    }

    /// Whether any hook runs after the model is built.
    pub fn has_later_hooks(&self) -> bool {
        self.has_post_hooks() || self.has_end_hooks()
    }

    /// Whether the project has an `on-run-end`.
    pub fn has_end_hooks(&self) -> bool {
        !self.project.setup.operations(HookTime::Post).is_empty()
    }
}
