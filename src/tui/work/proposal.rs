//! Turns an intent into the plan that the user confirms, and the order that confirming gives.

use super::intent::{Request, WriteRequest};
use super::proposal_of_run::propose_run;
use crate::diagnostic::{Code, Result};
use crate::execute::Options;
use crate::guard::Allowance;
use crate::ops::command::CommandLine;
use crate::ops::dedupe::{self, DedupePlan};
use crate::ops::repair::{self, RepairPlan};
use crate::ops::undo::{self, UndoPlan};
use crate::ops::{Workspace, run};
use crate::project::reachable;
use crate::project::{LoadOptions, NodeId};
use crate::warehouse::Cancel;
use crate::words::count;

pub struct WritePlan {
    /// The files as they were planned. The order runs on these, whatever is saved meanwhile.
    pub workspace: Workspace,
    /// With what the ticks add.
    pub request: Request,
    /// Those that do the same, one after another.
    pub commands: Vec<CommandLine>,
    /// The name to type on a production target.
    pub subject: String,
    pub lines: Vec<String>,
    pub items: Vec<Item>,
    pub notes: Vec<String>,
    /// `None` when there is nothing to write.
    pub order: Option<ConfirmedWrite>,
}

#[derive(Clone, Debug, Default)]
pub struct Item {
    pub name: String,
    /// `None` where there is no choice.
    pub tick: Option<bool>,
    pub action: String,
    pub reason: String,
    /// As it is ticked, something stays wrong or is put at risk.
    pub is_warning: bool,
    /// It is a model that the order writes.
    pub is_written: bool,
    pub last_seconds: Option<f64>,
}

#[derive(Clone)]
pub enum ConfirmedWrite {
    Run(run::Request),
    Repair(Box<RepairPlan>),
    Dedupe(Box<DedupePlan>),
    Idempotency(Vec<NodeId>),
    Undo(Vec<UndoPlan>, Options),
}

impl Item {
    fn written(name: &str) -> Self {
        Self {
            name: name.into(),
            is_written: true,
            ..Self::default()
        }
    }

    fn switch(flag: &str, is_ticked: bool, reason: String) -> Self {
        Self {
            name: flag.into(),
            tick: Some(is_ticked),
            reason,
            ..Self::default()
        }
    }
}

impl WritePlan {
    pub(super) fn new(workspace: Workspace, request: Request, subject: &str) -> Self {
        let (commands, subject) = (vec![request.command_line()], subject.to_owned());
        Self {
            workspace,
            request,
            commands,
            subject,
            lines: Vec::new(),
            items: Vec::new(),
            notes: Vec::new(),
            order: None,
        }
    }
}

pub fn propose(workspace: &Workspace, intent: &WriteRequest, cancel: &Cancel) -> Result<WritePlan> {
    // Jinja can read these flags while the project loads.
    let (command, full_refresh) = match &intent.request {
        Request::Run(request) if request.task == run::Task::Build => {
            ("build", request.options.full_refresh)
        }
        Request::Run(request) => ("run", request.options.full_refresh),
        _ => ("run", false),
    };
    let workspace = workspace.reloaded(LoadOptions {
        command: command.into(),
        full_refresh,
        ..workspace.options.clone()
    })?;
    match &intent.request {
        Request::Run(request) => propose_run(workspace, request.clone(), intent, cancel),
        Request::Repair(name, request) => {
            propose_repair(workspace, name, request.clone(), intent, cancel)
        }
        Request::Dedupe(name, request) => {
            let request = dedupe::Request {
                model: workspace.incremental_model(name)?,
                ..request.clone()
            };
            let plan = dedupe::plan(&workspace, &request, cancel)?;
            Ok(WritePlan {
                lines: plan.lines(),
                items: vec![Item::written(name)],
                order: (!plan.is_empty()).then(|| ConfirmedWrite::Dedupe(plan.into())),
                ..WritePlan::new(workspace, intent.request.clone(), name)
            })
        }
        Request::Idempotency(names) => {
            let models = names
                .iter()
                .map(|name| workspace.incremental_model(name))
                .collect::<Result<_>>()?;
            let what = format!(
                "Copies {} to a scratch table, and runs it there twice.",
                crate::plan::list(names)
            );
            Ok(WritePlan {
                lines: vec![
                    what,
                    "Its own table is only read, and no hook is run.".into(),
                ],
                items: names.iter().map(|name| Item::written(name)).collect(),
                order: Some(ConfirmedWrite::Idempotency(models)),
                ..WritePlan::new(
                    workspace,
                    intent.request.clone(),
                    names.first().map_or("", String::as_str),
                )
            })
        }
        Request::Undo {
            model,
            operation,
            options,
        } => propose_undo(
            workspace,
            model,
            operation.as_deref(),
            options,
            intent,
            cancel,
        ),
    }
}

fn propose_repair(
    workspace: Workspace,
    name: &str,
    mut request: repair::Request,
    intent: &WriteRequest,
    cancel: &Cancel,
) -> Result<WritePlan> {
    const DOWNSTREAM: &str = "--downstream";
    const ALLOW_LOSS: &str = "--allow-loss";
    let project = workspace.project();
    request.model = workspace.incremental_model(name)?;
    request.downstream = intent.is_ticked(DOWNSTREAM, request.downstream);
    if let Some(&deletes) = intent.ticks.get(ALLOW_LOSS) {
        request.options.allow_loss = if deletes {
            Allowance::Only(vec![name.into()])
        } else {
            Allowance::Nobody
        };
    }
    let plan = match repair::plan(&workspace, &request, cancel) {
        Err(refusal) if refusal.has_code(Code::Loss) => {
            let lines = [format!("Refused: {}.", refusal.message)]
                .into_iter()
                .chain(refusal.notes.clone())
                .chain(refusal.hint.clone());
            let (lines, items) = (
                lines.collect(),
                vec![Item::switch(ALLOW_LOSS, false, "go on all the same".into())],
            );
            return Ok(WritePlan {
                lines,
                items,
                ..WritePlan::new(workspace, Request::Repair(name.into(), request), name)
            });
        }
        plan => plan?,
    };
    let mut items: Vec<_> = [name]
        .into_iter()
        .chain(plan.children.iter().map(String::as_str))
        .map(Item::written)
        .collect();
    if reachable(&[request.model], |id| project.children(id))
        .into_iter()
        .any(|id| project[id].is_incremental())
    {
        items.push(Item::switch(
            DOWNSTREAM,
            request.downstream,
            "repair the incremental models below it too".into(),
        ));
    }
    if plan.drift.extra > 0 && !plan.drift.key.is_empty() {
        let reason = format!(
            "delete the {} that may be the only copy of their history",
            count(plan.drift.extra, "row")
        );
        items.push(Item::switch(
            ALLOW_LOSS,
            request.options.allow_loss.covers(name),
            reason,
        ));
    } else if intent.ticks.contains_key(ALLOW_LOSS) {
        items.push(Item::switch(
            ALLOW_LOSS,
            request.options.allow_loss.covers(name),
            "go on all the same".into(),
        ));
    }
    let (lines, order) = (
        plan.lines(),
        (!plan.is_empty()).then(|| ConfirmedWrite::Repair(plan.into())),
    );
    Ok(WritePlan {
        lines,
        items,
        order,
        ..WritePlan::new(workspace, Request::Repair(name.into(), request), name)
    })
}

fn propose_undo(
    workspace: Workspace,
    model: &str,
    operation: Option<&str>,
    options: &Options,
    intent: &WriteRequest,
    cancel: &Cancel,
) -> Result<WritePlan> {
    let plan_for = |name, operation| {
        undo::plan(
            &workspace,
            workspace.project().find_model(name)?,
            operation,
            cancel,
        )
    };
    let first = plan_for(model, operation)?;
    let mut proposal = WritePlan::new(workspace.clone(), intent.request.clone(), model);
    proposal.lines = first.lines();
    proposal.items.push(Item::written(model));
    let mut plans = vec![first.clone()];
    for name in &first.others {
        let (plan, is_ticked) = (
            plan_for(name, Some(&first.kept.record.operation_id))?,
            intent.is_ticked(name, true),
        );
        proposal.items.push(Item {
            name: name.clone(),
            tick: Some(is_ticked),
            action: if is_ticked { "undo" } else { "STAYS AS IT IS" }.into(),
            reason: format!(
                "same operation; back to {}",
                crate::guard::describe(&plan.restored)
            ),
            is_warning: !is_ticked,
            is_written: is_ticked,
            last_seconds: None,
        });
        if is_ticked {
            let request = Request::Undo {
                model: name.clone(),
                operation: None,
                options: options.clone(),
            };
            proposal.commands.push(request.command_line());
            plans.push(plan);
        }
    }
    Ok(WritePlan {
        order: Some(ConfirmedWrite::Undo(plans, options.clone())),
        ..proposal
    })
}
