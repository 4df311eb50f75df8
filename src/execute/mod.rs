//! The only code that writes to a warehouse: claim the model, stage, probe, guard, apply, commit.

pub mod backup;
mod batch_writer;
pub mod dedupe;
mod finish;
mod guards;
mod increment;
pub(crate) mod job;
mod limits;
mod model;
pub mod preflight;
mod rebuild;
mod recording;
pub mod repair;
pub mod schemas;
pub mod scratch;
mod target;
pub mod undo;
pub(crate) mod writer;

use std::time::Duration;

use serde::Serialize;

pub use batch_writer::{BatchWriter, Diff, Writes};
pub use finish::run_script;
pub use job::Job;
pub use model::{Mode, build, mode_of};
pub use recording::RecordingSession;
pub use target::Target;
pub use writer::{WriteAdapter, Writer, with_writer};

use crate::guard::{self, Allowance};
use crate::incremental::EventTimes;
use crate::plan::AccessPath;
use crate::probe::counts::Counts;
use crate::probe::summary::TableSummary;

/// What the user asked of a write.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub full_refresh: bool,
    /// Models that are fully refreshed although they say `full_refresh: false`.
    pub force_refresh: Vec<String>,
    pub allow_duplicates: Allowance,
    pub allow_loss: Allowance,
    pub drop_dependents: bool,
    pub no_undo: bool,
    pub lock_wait: Duration,
    pub event_times: EventTimes,
    /// For tests: the access path to take where it is possible, whatever it costs.
    pub forced_path: Option<AccessPath>,
}

impl Options {
    pub const DEFAULT_LOCK_WAIT: Duration = Duration::from_secs(30);
}

impl Default for Options {
    fn default() -> Self {
        Self {
            full_refresh: false,
            force_refresh: Vec::new(),
            allow_duplicates: Allowance::Nobody,
            allow_loss: Allowance::Nobody,
            drop_dependents: false,
            no_undo: false,
            lock_wait: Self::DEFAULT_LOCK_WAIT,
            event_times: EventTimes::default(),
            forced_path: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Locking,
    Rendering,
    Hooks,
    /// The model's select is running.
    Selecting,
    Indexing,
    Checking,
    Writing,
    Swapping,
    Committing,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Locking => "locking",
            Self::Rendering => "rendering",
            Self::Hooks => "running hooks",
            Self::Selecting => "selecting",
            Self::Indexing => "indexing",
            Self::Checking => "checking",
            Self::Writing => "writing",
            Self::Swapping => "swapping",
            Self::Committing => "committing",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Phase(Phase),
    /// How many rows the model's select gave.
    Rows(u64),
    /// A microbatch model's period, counted from 1.
    Batch {
        number: usize,
        of: usize,
    },
    /// Who holds a lock that the write waits for.
    Blocked(String),
}

/// Hears how a write goes. It is called from the thread that writes.
pub trait Observer: Sync {
    fn progress(&self, _model: &str, _progress: Progress) {}

    /// Asked when a lock has been waited for as long as allowed. True waits as long again.
    fn keep_waiting(&self, _model: &str, _blocker: &str) -> bool {
        false
    }
}

/// Hears nothing, and gives up when the time is over.
impl Observer for () {}

/// What a write did.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    /// `1 inserted, 1 updated, 1 unchanged`.
    #[serde(skip)]
    pub message: String,
    /// As dbt would report it, unchanged rows included.
    pub rows_affected: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<Counts>,
    /// The table that a full refresh replaced, and the one that it left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<TableSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<TableSummary>,
    /// How the last batch found its stored rows.
    #[serde(skip)]
    pub access_path: Option<AccessPath>,
    /// The whole table was made from the model's full select.
    pub is_full_build: bool,
    /// The old rows were kept for `undo`.
    pub can_undo: bool,
}

impl Outcome {
    /// How the time range and the sums moved, a line each.
    pub fn changes(&self) -> Vec<String> {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return Vec::new();
        };
        let mut lines = Vec::new();
        if before.first.is_some() || after.first.is_some() {
            lines.extend(
                [("before:", before), ("after: ", after)]
                    .map(|(when, summary)| format!("{when} {}", guard::describe(summary))),
            );
        }
        for (column, new) in &after.sums {
            let old = before
                .sums
                .iter()
                .find(|(name, _)| name == column)
                .map(|(_, sum)| sum);
            lines.extend(old.map(|old| {
                if old == new {
                    format!("sum of {column}: {new}, as before")
                } else {
                    format!("sum of {column}: {new}, was {old}")
                }
            }));
        }
        lines
    }
}
