//! The only code that writes to a warehouse: claim the model, stage, probe, guard, apply, commit.

pub mod backup;
mod batch_writer;
pub mod dedupe;
mod finish;
mod guards;
mod increment;
pub(crate) mod job;
mod limits;
mod mode;
mod model;
mod options;
mod outcome;
mod pass;
pub mod preflight;
mod progress;
pub mod project_hooks;
mod rebuild;
mod recording;
pub mod repair;
pub mod schemas;
pub mod scratch;
mod target;
pub mod undo;
pub(crate) mod writer;

pub use batch_writer::{BatchWriter, Diff, Writes};
pub use finish::run_script;
pub use job::Job;
pub use mode::{Mode, mode_of};
pub use model::{build, build_after_copy};
pub use options::Options;
pub use outcome::{Carried, Outcome};
pub use progress::{Observer, Phase, Progress};
pub use recording::RecordingSession;
pub use target::Target;
pub use writer::{WriteAdapter, Writer, with_writer};
