//! What every operation that writes shares: a job for each model, its report, and the history.

use std::cell::RefCell;
use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Workspace, history};
use crate::diagnostic::{Diagnostic, Result, catch_panic};
use crate::execute::backup::Operation;
use crate::execute::{Job, Observer, Options, Outcome, schemas};
use crate::project::{Node, NodeId, NodeKind};
use crate::warehouse::Cancel;

/// dbt's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Success,
    Error,
    Skipped,
    Pass,
    Warn,
    Fail,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Error => "error",
            Self::Skipped => "skipped",
            Self::Pass => "pass",
            Self::Warn => "warn",
            Self::Fail => "fail",
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Fail)
    }
}

/// How one model, test or project hook went.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub name: String,
    pub kind: NodeKind,
    pub status: Status,
    pub message: String,
    pub started: Timestamp,
    pub seconds: f64,
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
    /// What a test's `fail_calc` gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u64>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
}

impl Report {
    pub(super) fn new(
        name: &str,
        kind: NodeKind,
        status: Status,
        message: impl Into<String>,
    ) -> Self {
        let (name, message, started) = (name.to_owned(), message.into(), Timestamp::now());
        Self {
            name,
            kind,
            status,
            message,
            started,
            seconds: 0.0,
            outcome: None,
            failures: None,
            notes: Vec::new(),
            error: None,
        }
    }

    /// A success, unless `work` says otherwise, fails or panics.
    pub(super) fn timed(node: &Node, work: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        let (mut report, clock) = (
            Self::new(&node.name, node.kind, Status::Success, ""),
            Instant::now(),
        );
        if let Err(error) = catch_panic(|| work(&mut report)) {
            report.fail(super::locate::locate(node, error));
        }
        report.seconds = clock.elapsed().as_secs_f64();
        report
    }

    pub(super) fn fail(&mut self, error: Diagnostic) {
        (self.status, self.message) = (Status::Error, error.message.clone());
        self.error = Some(error);
    }
}

/// One command's writes.
pub struct Writing<'a> {
    pub workspace: &'a Workspace,
    pub options: &'a Options,
    pub observer: &'a dyn Observer,
    pub cancel: &'a Cancel,
    id: String,
}

impl<'a> Writing<'a> {
    /// Connects, and makes the schemas ready. `keeps_copies` says that old rows may be kept for `undo`.
    pub fn start(
        workspace: &'a Workspace,
        models: &[NodeId],
        keeps_copies: bool,
        options: &'a Options,
        observer: &'a dyn Observer,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let nodes = models.iter().map(|&id| &workspace.project()[id]);
        let tables: Vec<_> = nodes
            .filter(|node| node.kind == NodeKind::Model && node.error.is_none())
            .map(|node| &node.relation)
            .collect();
        schemas::prepare(
            workspace.session(cancel)?.as_ref(),
            &tables,
            keeps_copies && !options.no_undo,
        )?;
        let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        Ok(Self {
            workspace,
            options,
            observer,
            cancel,
            id,
        })
    }

    /// Does one model's `work` on a connection of its own, and records it in the history.
    pub fn write(
        &self,
        model: NodeId,
        operation: Operation,
        work: impl FnOnce(&Job) -> Result<Outcome>,
    ) -> Report {
        let Self {
            workspace,
            options,
            observer,
            cancel,
            ..
        } = *self;
        let node = &workspace.project()[model];
        let mut report = Report::timed(node, |report| {
            let (renderer, session, notes) = (
                &workspace.renderer,
                workspace.session(cancel)?,
                RefCell::default(),
            );
            let job = Job {
                renderer,
                model,
                session,
                cancel,
                options,
                observer,
                operation_id: &self.id,
                is_recording: false,
                notes,
            };
            let outcome = work(&job);
            report.notes = job.notes.take();
            let outcome = report.outcome.insert(outcome?);
            report.message = std::mem::take(&mut outcome.message);
            Ok(())
        });
        if node.is_incremental()
            && let Err(error) = history::append(workspace, node, operation, &self.id, &report)
        {
            report
                .notes
                .push(format!("not recorded in the history: {error}"));
        }
        report
    }
}
