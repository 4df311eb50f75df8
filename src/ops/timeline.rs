//! All that happened to a model: operations, dbt's last run, and commits.

use jiff::Timestamp;

use super::Workspace;
use super::dbt_results::DbtResults;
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
    let results = DbtResults::local(workspace)?;
    let result = results.of(workspace, &workspace.project()[id])?;
    Some(Moment::DbtRun {
        at: results.at(),
        status: result.status.clone(),
        message: result.message.clone().unwrap_or_default(),
        seconds: result.execution_time,
    })
}
