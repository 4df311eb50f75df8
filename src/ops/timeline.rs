//! All that happened to a model: operations, dbt's last run, and commits.

use jiff::Timestamp;
use serde::Deserialize;

use super::Workspace;
use super::git::{self, Commit};
use super::history::{self, Past};
use crate::diagnostic::Result;
use crate::project::NodeId;
use crate::warehouse::Cancel;

#[derive(Clone, Debug)]
pub enum Moment {
    Operation(Box<Past>),
    Commit(Commit),
    DbtRun {
        at: Timestamp,
        status: String,
        message: String,
        seconds: f64,
    },
}

impl Moment {
    pub fn at(&self) -> Timestamp {
        match self {
            Self::Operation(past) => past.entry.at,
            Self::DbtRun { at, .. } => *at,
            Self::Commit(commit) => commit.at,
        }
    }
}

/// The newest first. Only when `online` does it hold what can be undone.
pub fn timeline(workspace: &Workspace, id: NodeId, online: Option<&Cancel>) -> Result<Vec<Moment>> {
    let operations: Vec<_> = match online {
        Some(cancel) => history::history(workspace, &[id], cancel)?
            .into_iter()
            .flat_map(|model| model.operations)
            .collect(),
        None => history::local(workspace, &workspace.project()[id])?
            .into_iter()
            .map(|entry| Past { entry, undo: None })
            .collect(),
    };
    let mut moments: Vec<_> = operations
        .into_iter()
        .map(|past| Moment::Operation(past.into()))
        .collect();
    moments.extend(last_dbt_run(workspace, id));
    moments.extend(git::commits(workspace, id).into_iter().map(Moment::Commit));
    moments.sort_by_key(|moment| std::cmp::Reverse(moment.at()));
    Ok(moments)
}

/// From `run_results.json`, if dbt's last command here built this model's table.
fn last_dbt_run(workspace: &Workspace, id: NodeId) -> Option<Moment> {
    #[derive(Deserialize)]
    struct File {
        metadata: Metadata,
        args: Arguments,
        results: Vec<NodeResult>,
    }
    #[derive(Deserialize)]
    struct Metadata {
        generated_at: Timestamp,
    }
    #[derive(Deserialize)]
    struct Arguments {
        which: String,
    }
    #[derive(Deserialize)]
    struct NodeResult {
        unique_id: String,
        relation_name: Option<String>,
        status: String,
        message: Option<String>,
        execution_time: f64,
    }
    let project = workspace.project();
    let folder = project
        .setup
        .root
        .settings
        .text_at("target-path")
        .ok()
        .flatten()
        .unwrap_or_else(|| "target".into());
    let reader = std::io::BufReader::new(
        std::fs::File::open(project.root.join(folder).join("run_results.json")).ok()?,
    );
    let file: File = serde_json::from_reader(reader).ok()?;
    let (node, is_build) = (
        &project[id],
        ["run", "build", "retry"].contains(&file.args.which.as_str()),
    );
    // The file does not always name its target, but another target has another table.
    let table = node.written.sql(workspace.dialect());
    let is_ours = |result: &NodeResult| {
        result.unique_id == node.unique_id
            && result
                .relation_name
                .as_ref()
                .is_none_or(|name| *name == table)
    };
    let result = file
        .results
        .into_iter()
        .find(is_ours)
        .filter(|_| is_build)?;
    Some(Moment::DbtRun {
        at: file.metadata.generated_at,
        status: result.status,
        message: result.message.unwrap_or_default(),
        seconds: result.execution_time,
    })
}
