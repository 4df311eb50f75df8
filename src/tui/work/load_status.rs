//! Loads the project, and fills in the list, the cheapest facts first.

use std::sync::Arc;

use super::{JobEvent, Tell};
use crate::diagnostic::Result;
use crate::ops::list::{self, Model};
use crate::ops::status::{self, Evidence, ModelStatus, State};
use crate::ops::write_plan::FixAction;
use crate::ops::{StatementLog, Workspace, gaps, may_be_incremental};

use crate::tui::Launch;
use crate::warehouse::Cancel;

/// The list fills in by this many models at a time.
const BATCH: usize = 100;
/// Of each model's rows in the list.
pub const DAYS: usize = 14;

/// A model's state, with its reasons.
#[derive(Clone, Debug)]
pub struct RowStatus {
    pub state: State,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    pub remedy: Option<FixAction>,
    pub timed_out: bool,
}

pub struct Opened {
    pub workspace: Workspace,
    /// What the files say of the incremental models, parents first.
    pub models: Vec<Model>,
}

pub fn open(launch: &Launch, open: Option<Workspace>, log: &StatementLog) -> Result<Opened> {
    let mut workspace = match open {
        Some(open) => open.reloaded(launch.options.clone())?,
        None => Workspace::open(launch.options.clone(), Arc::clone(log))?,
    };
    workspace.threads = launch.threads.unwrap_or(workspace.threads);
    workspace.state_dir = launch.state_dir.clone().or(workspace.state_dir);
    let project = workspace.project();
    let ids: Vec<_> = project
        .ids()
        .filter(|&id| may_be_incremental(&project[id]))
        .collect();
    Ok(Opened {
        models: list::describe(&workspace, &ids),
        workspace,
    })
}

pub fn measure(
    workspace: &Workspace,
    mut models: Vec<Model>,
    is_patient: bool,
    cancel: &Cancel,
    tell: Tell,
) -> Result<()> {
    list::find_tables(workspace, &mut models, cancel)?;
    tell(JobEvent::Measured(models.clone()));
    let mut known = Vec::new();
    for batch in models.chunks_mut(BATCH) {
        list::read_watermarks(workspace, batch, is_patient, cancel)?;
        tell(JobEvent::Measured(batch.to_vec()));
        let verdict = |ModelStatus {
                           model,
                           state,
                           summary,
                           evidence,
                           fix,
                           timed_out,
                           ..
                       }| {
            let remedy = fix.map(|fix| FixAction::of(workspace.project(), &fix));
            (
                model,
                RowStatus {
                    state,
                    summary,
                    evidence,
                    remedy,
                    timed_out,
                },
            )
        };
        let statuses = status::assess(workspace, batch.to_vec(), &known, is_patient, cancel)?;
        tell(JobEvent::Assessed(
            statuses.iter().cloned().map(verdict).collect(),
        ));
        known.extend(statuses);
    }
    for batch in models.chunks(BATCH) {
        let days = gaps::recent(workspace, batch, DAYS, cancel)?;
        tell(JobEvent::Counted(
            batch.iter().map(|model| model.id).zip(days).collect(),
        ));
    }
    Ok(())
}
