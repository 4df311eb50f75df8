//! The way to a write, for both front ends: a `WriteRequest` is planned, its `WritePlan` is shown,
//! and the plan's `ConfirmedWrite` is applied.

mod confirmed;
mod loss;
mod plan;
mod planner;
mod repair;
mod request;
mod run;
mod undo;

pub use confirmed::ConfirmedWrite;
pub use plan::{PlanItem, WritePlan};
pub use planner::plan;
pub use request::{FixAction, WriteCommand, WriteRequest, allow};
