//! The plan of a run or a full refresh, with the changed parents and stale children that can be ticked.

use super::intent::{Request, WriteRequest, selectors};
use super::proposal::{ConfirmedWrite, Item, WritePlan};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::Mode;
use crate::execute::backup::Operation;
use crate::ops::run::plan::{self, Role, Step};
use crate::ops::{Workspace, history, run};
use crate::project::NodeKind;
use crate::warehouse::Cancel;
use crate::words::count;

pub fn propose_run(
    workspace: Workspace,
    mut request: run::Request,
    intent: &WriteRequest,
    cancel: &Cancel,
) -> Result<WritePlan> {
    let project = workspace.project();
    let is_ticked = |step: &Step| intent.is_ticked(&step.name, step.protected_by.is_none());
    let can_add = request.selection.selector.is_none();
    // Each step as it was first met. One that is ticked may have changed parents and stale children of its own.
    let mut met: Vec<Step> = Vec::new();
    let plan = loop {
        let plan = plan::plan(&workspace, &request, cancel)?;
        let is_new = |step: &&Step| {
            met.binary_search_by_key(&step.model, |known| known.model)
                .is_err()
        };
        let new: Vec<Step> = plan.steps.iter().filter(is_new).cloned().collect();
        let added: Vec<_> = new
            .iter()
            .filter(|step| step.role != Role::Selected && can_add && is_ticked(step))
            .map(|step| step.model)
            .collect();
        let forced: Vec<_> = new
            .iter()
            .filter(|step| step.protected_by.is_some() && is_ticked(step))
            .map(|step| step.name.clone())
            .collect();
        met.extend(new);
        met.sort_by_key(|step| step.model);
        if added.is_empty() && forced.is_empty() {
            break plan;
        }
        request.selection.select.extend(selectors(project, &added));
        request.options.force_refresh.extend(forced);
    };

    let item = |first: &Step| {
        let (node, now) = (
            &project[first.model],
            plan.steps
                .binary_search_by_key(&first.model, |step| step.model),
        );
        let now = now.ok().map_or(first, |at| &plan.steps[at]);
        let is_written = now.role == Role::Selected;
        let (action, reason) = match node.not_native() {
            Some(reason) if is_written => ("hand to dbt", reason),
            _ if !is_written && now.role == Role::ChangedParent => ("STAYS OLD", first.reason()),
            _ if !is_written => ("STAYS STALE", first.reason()),
            _ => (
                now.action(),
                node.error
                    .as_ref()
                    .map_or_else(|| first.reason(), ToString::to_string),
            ),
        };
        let last_run = || {
            let is_like = |entry: &history::Entry| {
                !entry.is_full_build
                    && entry.operation == Operation::Run
                    && !entry.status.is_failure()
            };
            history::local(&workspace, node)
                .ok()?
                .into_iter()
                .rfind(is_like)?
                .seconds
        };
        Item {
            name: first.name.clone(),
            tick: (first.protected_by.is_some() || first.role != Role::Selected && can_add)
                .then(|| is_ticked(first)),
            action: action.into(),
            reason,
            is_warning: !is_written || first.protected_by.is_some() || node.error.is_some(),
            is_written,
            last_seconds: if now.mode == Mode::Increment {
                last_run()
            } else {
                now.last_seconds
            },
        }
    };
    let items: Vec<_> = met.iter().map(item).collect();
    if plan
        .steps
        .iter()
        .any(|step| step.role == Role::Selected && project[step.model].not_native().is_some())
    {
        request.dbt.get_or_insert_with(|| "dbt".into());
    }
    let nodes = request.nodes(&workspace)?;
    let chosen = met
        .iter()
        .find(|step| step.role == Role::Selected && project[step.model].is_incremental())
        .map(|step| step.model);
    let subject = chosen
        .or(nodes.first().copied())
        .ok_or_else(|| Diagnostic::usage("nothing is selected"))?;
    let tests = nodes
        .iter()
        .filter(|&&id| project[id].kind == NodeKind::Test)
        .count();
    let mut notes = plan.notes();
    notes.extend((tests > 0).then(|| format!("Runs {}.", count(tests as u64, "test"))));
    let base = WritePlan::new(
        workspace.clone(),
        Request::Run(request.clone()),
        &project[subject].name,
    );
    Ok(WritePlan {
        items,
        notes,
        order: Some(ConfirmedWrite::Run(request)),
        ..base
    })
}
