//! What the user wants written, before it is planned. It names models by name, so it outlasts a reload.

use std::collections::{BTreeMap, HashSet};

use crate::execute::Options;
use crate::ops::command::CommandLine;
use crate::ops::fix::{self, Fix};
use crate::ops::{dedupe, repair, run};
use crate::project::{NodeId, NodeKind, Project, Selection};

#[derive(Clone, Debug)]
pub enum Request {
    Run(run::Request),
    /// With its model's name, by which the id is found again.
    Repair(String, repair::Request),
    Dedupe(String, dedupe::Request),
    Idempotency(Vec<String>),
    Undo {
        model: String,
        operation: Option<String>,
        options: Options,
    },
}

#[derive(Clone, Debug)]
pub struct WriteRequest {
    pub request: Request,
    /// The lines of the plan that the user has ticked or unticked, by name.
    pub ticks: BTreeMap<String, bool>,
}

/// A fix, in a form that outlasts a reload.
#[derive(Clone, Debug)]
pub struct FixAction {
    pub label: String,
    pub request: Request,
}

impl FixAction {
    pub fn of(project: &Project, fix: &Fix) -> Self {
        Self {
            label: fix.label.clone(),
            request: Request::of(project, fix.action.clone()),
        }
    }
}

impl From<Request> for WriteRequest {
    fn from(request: Request) -> Self {
        Self {
            request,
            ticks: BTreeMap::new(),
        }
    }
}

impl WriteRequest {
    pub fn is_ticked(&self, name: &str, by_default: bool) -> bool {
        self.ticks.get(name).copied().unwrap_or(by_default)
    }
}

impl Request {
    pub fn of(project: &Project, action: fix::Action) -> Self {
        match action {
            fix::Action::Run(request) => Self::Run(request),
            fix::Action::Repair(request) => {
                Self::Repair(project[request.model].name.clone(), request)
            }
            fix::Action::Dedupe(request) => {
                Self::Dedupe(project[request.model].name.clone(), request)
            }
        }
    }

    /// A run of these models and no others. `prefix` is `+` to take their parents too.
    pub fn run(project: &Project, models: &[NodeId], prefix: &str) -> run::Request {
        let select = selectors(project, models)
            .into_iter()
            .map(|word| format!("{prefix}{word}"))
            .collect();
        run::Request {
            selection: Selection {
                select,
                ..Selection::default()
            },
            ..run::Request::default()
        }
    }

    pub fn title(&self) -> &'static str {
        match self {
            Self::Run(request) if request.refreshes() => "FULL REFRESH",
            Self::Run(request) if request.task == run::Task::Build => "BUILD",

            Self::Run(_) => "RUN",
            Self::Repair(..) => "REPAIR",
            Self::Dedupe(..) => "DEDUPE",
            Self::Idempotency(_) => "IDEMPOTENCY TRIAL",
            Self::Undo { .. } => "UNDO",
        }
    }

    pub fn options_mut(&mut self) -> Option<&mut Options> {
        match self {
            Self::Run(request) => Some(&mut request.options),
            Self::Repair(_, request) => Some(&mut request.options),
            Self::Dedupe(_, request) => Some(&mut request.options),
            Self::Idempotency(_) => None,
            Self::Undo { options, .. } => Some(options),
        }
    }

    pub fn command_line(&self) -> CommandLine {
        match self {
            Self::Run(request) => request.command_line(),
            Self::Repair(model, request) => request.command_line(model),
            Self::Dedupe(model, request) => request.command_line(model),
            Self::Idempotency(models) => CommandLine::new(["idempotency"]).flag("-s", models),
            Self::Undo {
                model,
                operation,
                options,
            } => CommandLine::new(["undo", model])
                .flag("--operation", operation)
                .options(options),
        }
    }
}

/// A bare name also selects a folder or a package of that name, so such a model is named by its file.
pub fn selectors(project: &Project, models: &[NodeId]) -> Vec<String> {
    let others = project
        .nodes
        .iter()
        .filter(|node| node.kind != NodeKind::Source);
    let folders: HashSet<&str> = others
        .flat_map(|node| node.fqn.iter().rev().skip(1))
        .map(|part| &**part)
        .collect();
    let selector = |&id: &NodeId| match &project[id] {
        node if folders.contains(node.name.as_str()) => format!("path:{}", node.place.file),
        node => node.name.clone(),
    };
    models.iter().map(selector).collect()
}
