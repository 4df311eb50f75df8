//! Everything that a user can ask for, a file for each. Nothing here prints or asks: a front end does.

mod built_model;
pub mod check;
pub mod checkout;
mod columns;
pub mod command;
pub mod config;
pub mod dedupe;
pub mod doctor;
pub mod drift;
pub mod fix;
pub mod gaps;
pub mod git;
mod hashed_key;
pub mod history;
pub mod idempotency;
pub mod lateness;
pub mod lineage;
pub mod list;
mod locate;
mod plan_line;
pub mod query;
mod relatives;
pub mod repair;
pub mod run;
pub mod sql;
pub mod status;
pub mod test;
pub mod timeline;
pub mod undo;
mod workspace;
mod write;
pub mod write_plan;

pub use built_model::Scope;
pub use plan_line::PlanLine;
pub use workspace::{Branch, Preview, STACK_BYTES, StatementLog, Workspace, may_be_incremental};
pub use write::{Report, Status, Writing};
