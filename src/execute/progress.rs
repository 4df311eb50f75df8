//! How a write tells its front end what it is doing.

use serde::Serialize;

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
