//! Renders a project's Jinja in dbt's context: first to find each node's config and parents, then
//! to get its SQL.

mod adapter;
mod build_steps;
mod builtin;
mod column;
mod config;
mod context;
mod dbt_adapter;
mod ephemeral;
mod generic_test;
mod invocation;
mod macros;
mod manifest;
mod messages;
mod parse;
mod project_hook;
mod reference;
mod relation;
mod rendering;
mod statement;
mod status;
mod strategy;
pub(crate) mod table;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

pub use builtin::BuiltInMacros;
pub use dbt_adapter::{ColumnTypes, DbtAdapter};
pub use project_hook::{NodeResult, ProjectHook};
pub use rendering::{Access, Rendered, Rendering, Request};
pub use status::Status;

use crate::diagnostic::Result;
use crate::jinja::Value;
pub use crate::project::{Hook, HookTime};
use crate::project::{LoadOptions, NodeId, Project};
use crate::sql::Output;
use invocation::Invocation;

/// A loaded project, ready to render. A clone is cheap.
#[derive(Clone)]
pub struct Renderer {
    invocation: Invocation,
    project: Arc<Project>,
    /// Jinja's `graph`, built at its first use.
    graph: Arc<OnceLock<Value>>,
    selected: Arc<[NodeId]>,
    /// Each node's output columns, computed lazily because most commands never need them.
    outputs: Arc<OnceLock<Vec<OnceLock<Vec<Output>>>>>,
}

/// Reads the files and runs the parse pass. A broken node is no failure here: it carries its own
/// error.
pub fn load(options: &LoadOptions) -> Result<Renderer> {
    let (project, invocation) = Project::load(options, Invocation::new)?;
    Ok(Renderer {
        invocation,
        outputs: Arc::default(),
        selected: project.ids().collect(),
        project: Arc::new(project),
        graph: Arc::default(),
    })
}

impl Renderer {
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// A node's output columns. `read` computes them once, since many models may ask about the same
    /// ancestor.
    pub fn outputs(&self, id: NodeId, read: impl FnOnce() -> Vec<Output>) -> &[Output] {
        self.outputs
            .get_or_init(|| self.project.ids().map(|_| OnceLock::new()).collect())[id.0]
            .get_or_init(read)
    }

    /// For one run of these nodes, which Jinja sees as `selected_resources`, with a new
    /// `invocation_id` and start.
    pub fn for_run(&self, selected: &[NodeId]) -> Self {
        Self {
            invocation: self.invocation.renewed(),
            selected: selected.into(),
            ..self.clone()
        }
    }
}
