//! The plan of a repair, with ticks for its downstream models and for a loss.

use super::confirmed::ConfirmedWrite;
use super::loss::LossTick;
use super::plan::{PlanItem, WritePlan};
use super::request::{WriteCommand, WriteRequest};
use crate::diagnostic::{Code, Result};
use crate::ops::relatives::incremental_descendants;
use crate::ops::{Workspace, repair};
use crate::warehouse::Cancel;
use crate::words::count;

const DOWNSTREAM: &str = "--downstream";

pub(super) fn plan_repair(
    workspace: &Workspace,
    name: &str,
    mut repair: repair::Request,
    request: &WriteRequest,
    cancel: &Cancel,
) -> Result<WritePlan> {
    repair.model = workspace.incremental_model(name)?;
    repair.downstream = request.is_ticked(DOWNSTREAM, repair.downstream);
    let loss = LossTick::apply(request, name, &mut repair.options);
    let command = WriteCommand::Repair(name.into(), repair.clone());
    let plan = match repair::plan(workspace, &repair, cancel) {
        Err(refusal) if refusal.has_code(Code::Loss) => {
            return Ok(loss.refused(workspace, command, name, refusal));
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
        items.push(loss.item(reason));
    } else {
        items.extend(loss.item_if_set());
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
