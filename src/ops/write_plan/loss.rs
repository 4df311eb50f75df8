//! The `--allow-loss` tick of a repair or a dedupe. It covers the plan's own model alone.

use super::plan::{PlanItem, WritePlan};
use super::request::{WriteCommand, WriteRequest, allow, disallow};
use crate::diagnostic::Diagnostic;
use crate::execute::Options;
use crate::ops::{PlanLine, Workspace};

const ALLOW_LOSS: &str = "--allow-loss";
const GO_ON: &str = "go on all the same";

pub(super) struct LossTick {
    is_ticked: bool,
    /// The user has set it, so it stays in the plan and can be taken back.
    is_set: bool,
}

impl LossTick {
    /// Puts the user's tick, if there is one, into the options.
    pub fn apply(request: &WriteRequest, model: &str, options: &mut Options) -> Self {
        let tick = request.ticks.get(ALLOW_LOSS);
        match tick {
            Some(true) => allow(&mut options.allow_loss, model),
            Some(false) => disallow(&mut options.allow_loss, model),
            None => {}
        }
        let is_ticked = options.allow_loss.covers(model);
        Self {
            is_ticked,
            is_set: is_ticked || tick.is_some(),
        }
    }

    pub fn item(&self, reason: impl Into<String>) -> PlanItem {
        PlanItem::switch(ALLOW_LOSS, self.is_ticked, reason)
    }

    /// For a plan that names no loss of its own.
    pub fn item_if_set(&self) -> Option<PlanItem> {
        self.is_set.then(|| self.item(GO_ON))
    }

    /// A plan that shows a refusal, and the tick that lifts it.
    pub fn refused(
        &self,
        workspace: &Workspace,
        command: WriteCommand,
        model: &str,
        refusal: Diagnostic,
    ) -> WritePlan {
        let lines = std::iter::once(format!("Refused: {}.", refusal.message))
            .chain(refusal.notes.clone())
            .chain(refusal.hint.clone());
        WritePlan {
            lines: lines.map(PlanLine::Text).collect(),
            items: vec![self.item(GO_ON)],
            ..WritePlan::new(workspace, command, model, Err(refusal))
        }
    }
}
