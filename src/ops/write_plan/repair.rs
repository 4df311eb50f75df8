//! The plan of a repair, with ticks for its downstream models and for a loss.

use super::confirmed::ConfirmedWrite;
use super::plan::{PlanItem, WritePlan};
use super::request::{WriteCommand, WriteRequest, allow, disallow};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ops::relatives::incremental_descendants;
use crate::ops::{PlanLine, Workspace, repair};
use crate::warehouse::Cancel;
use crate::words::count;

const DOWNSTREAM: &str = "--downstream";
/// The tick covers the repaired model alone.
const ALLOW_LOSS: &str = "--allow-loss";
const GO_ON: &str = "go on all the same";

pub(super) fn plan_repair(
    workspace: &Workspace,
    name: &str,
    mut repair: repair::Request,
    request: &WriteRequest,
    cancel: &Cancel,
) -> Result<WritePlan> {
    repair.model = workspace.incremental_model(name)?;
    repair.downstream = request.is_ticked(DOWNSTREAM, repair.downstream);
    match request.ticks.get(ALLOW_LOSS) {
        Some(true) => allow(&mut repair.options.allow_loss, name),
        Some(false) => disallow(&mut repair.options.allow_loss, name),
        None => {}
    }
    let command = WriteCommand::Repair(name.into(), repair.clone());
    let allows_loss = repair.options.allow_loss.covers(name);
    let plan = match repair::plan(workspace, &repair, cancel) {
        Err(refusal) if refusal.has_code(Code::Loss) => {
            return Ok(WritePlan {
                lines: refusal_lines(&refusal),
                items: vec![PlanItem::switch(ALLOW_LOSS, allows_loss, GO_ON)],
                ..WritePlan::new(workspace, command, name, Err(refusal))
            });
        }
        plan => plan?,
    };

    let mut items = vec![PlanItem::written(name)];
    items.extend(plan.children.iter().map(|child| PlanItem::written(child)));
    if !incremental_descendants(workspace.project(), repair.model).is_empty() {
        let reason = "repair the incremental models below it too";
        items.push(PlanItem::switch(DOWNSTREAM, repair.downstream, reason));
    }
    if plan.rows_at_stake() > 0 {
        let rows = count(plan.rows_at_stake(), "row");
        let verb = if plan.counts.protected > 0 {
            "replace"
        } else {
            "delete"
        };
        let reason = format!("{verb} the {rows} that may be the only copy of their history");
        items.push(PlanItem::switch(ALLOW_LOSS, allows_loss, reason));
    } else if allows_loss || request.ticks.contains_key(ALLOW_LOSS) {
        items.push(PlanItem::switch(ALLOW_LOSS, allows_loss, GO_ON));
    }
    Ok(WritePlan {
        lines: plan.lines(),
        items,
        is_empty: plan.is_empty(),
        ..WritePlan::new(
            workspace,
            command,
            name,
            Ok(ConfirmedWrite::Repair(plan.into())),
        )
    })
}

fn refusal_lines(refusal: &Diagnostic) -> Vec<PlanLine> {
    std::iter::once(format!("Refused: {}.", refusal.message))
        .chain(refusal.notes.clone())
        .chain(refusal.hint.clone())
        .map(PlanLine::Text)
        .collect()
}
