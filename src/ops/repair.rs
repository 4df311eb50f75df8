//! Writes what `drift` finds, in one model and on request in the incremental models below it.

use serde::Serialize;

use super::built_model::BuiltModel;
use super::drift::{self, Compared, Drift, PeriodDrift};
use super::relatives::{ancestors, incremental_descendants};
use super::run::{Listener, RunReport};
use super::{Branch, PlanLine, Report, Scope, Status, Workspace, Writing};
use crate::diagnostic::{Code, Diagnostic, Kind, Result};
use crate::execute::backup::Operation;
use crate::execute::repair::Repair;
use crate::execute::{self, Job, Options, Outcome};
use crate::guard;
use crate::plan::{list, readable_grains};
use crate::probe::timeline::{Between, TimeColumn};
use crate::project::NodeId;
use crate::project::reachable;
use crate::render::HookTime;
use crate::warehouse::{Cancel, ReadOptions};
use crate::words::count;

/// Each step runs the model's select for its range, so steps are large and few.
const ROWS_PER_STEP: u64 = 250_000;
const MAX_STEPS: u64 = 20;

#[derive(Clone, Debug)]
pub struct Request {
    pub model: NodeId,
    /// With a `period`, each one that differs is a step.
    pub compare: drift::Request,
    pub downstream: bool,
    pub options: Options,
}

impl Request {
    pub fn new(model: NodeId) -> Self {
        Self {
            model,
            compare: drift::Request::default(),
            downstream: false,
            options: Options::default(),
        }
    }
}

/// What a repair would do. Nothing has been changed yet.
#[derive(Clone, Debug, Serialize)]
pub struct RepairPlan {
    #[serde(skip)]
    pub request: Request,
    pub drift: Drift,
    /// The incremental models below it, which are compared once it is mended.
    pub children: Vec<String>,
    pub notes: Vec<String>,
    #[serde(skip)]
    label: String,
    #[serde(skip)]
    repair: Repair,
}

impl RepairPlan {
    fn deletes(&self) -> bool {
        self.drift.key.is_empty() || self.request.options.allow_loss.covers(&self.drift.name)
    }

    fn writes(&self) -> bool {
        self.drift.missing + self.drift.changed > 0 || (self.deletes() && self.drift.extra > 0)
    }

    /// There is nothing to confirm.
    pub fn is_empty(&self) -> bool {
        !self.writes() && self.children.is_empty()
    }

    /// The plan in sentences.
    pub fn lines(&self) -> Vec<PlanLine> {
        let drift = &self.drift;
        let mut lines = vec![PlanLine::Text(format!(
            "Repairs {}, {}: {}.",
            drift.name,
            self.label,
            drift.summary()
        ))];
        let mut line = |kind: fn(String) -> PlanLine,
                        verb: &str,
                        rows: u64,
                        wanted: fn(&PeriodDrift) -> bool,
                        more: &str| {
            let span = drift
                .span(wanted)
                .map(|span| format!(", {span}"))
                .unwrap_or_default();
            lines.extend(
                (rows > 0).then(|| kind(format!("  {verb:7} {}{span}{more}", count(rows, "row")))),
            );
        };
        line(
            PlanLine::Text,
            "insert",
            drift.missing,
            |period| period.missing > 0,
            "",
        );
        let columns = if drift.columns.is_empty() {
            String::new()
        } else {
            format!(": {}", drift.changed_columns())
        };
        line(
            PlanLine::Text,
            "update",
            drift.changed,
            |period| period.changed > 0,
            &columns,
        );
        let (kind, verb, why): (fn(String) -> PlanLine, _, _) = if self.deletes() {
            (PlanLine::Deletion, "DELETE", "")
        } else {
            (PlanLine::Text, "keep", "; --allow-loss deletes them")
        };
        line(
            kind,
            verb,
            drift.extra,
            |period| period.extra > 0,
            &format!(", that the model no longer gives{why}"),
        );
        if self.repair.steps.len() > 1 {
            lines.push(PlanLine::Text(format!(
                "It goes in {} steps, each committed on its own.",
                self.repair.steps.len()
            )));
        }
        if !self.children.is_empty() {
            lines.push(PlanLine::Text(format!(
                "Then compares and repairs {}.",
                list(&self.children)
            )));
        }
        if !self.is_empty() && !self.request.options.no_undo {
            lines.push(PlanLine::Text("The old rows stay 7 days for undo.".into()));
        }
        lines.extend(self.notes.iter().cloned().map(PlanLine::Note));
        lines
    }
}

pub fn plan(workspace: &Workspace, request: &Request, cancel: &Cancel) -> Result<RepairPlan> {
    let (project, session) = (workspace.project(), workspace.session(cancel)?);
    let built = BuiltModel::open(workspace, &session, request.model, None)?;
    let at_model = |error: Diagnostic| error.at(built.node.place.clone());
    if let Some(reason) = built.node.not_native() {
        return Err(at_model(Diagnostic::new(
            Kind::NotNative,
            format!("only dbt can write this model: {reason}"),
        )));
    }
    let compared = Compared::new(&built, &request.compare).map_err(at_model)?;
    if compared.comparison.key.is_empty() && compared.comparison.between.is_everything() {
        return Err(at_model(Diagnostic::usage(format!(
            "no key or unique test names the rows of {}",
            built.node.name
        )))
        .hint("pass --by COLS, or --from and --to to replace a range"));
    }
    let drift = compared.measure(&built).map_err(at_model)?;
    let (label, mut notes) = (compared.label(), drift.notes.clone());
    let Compared {
        comparison,
        preview,
        preserved,
        volatile,
        ..
    } = compared;
    notes.retain(|note| !note.starts_with("no key"));
    if !preview.rendering.hooks(HookTime::Pre)?.is_empty() {
        notes.push("its pre-hooks are not run".into());
    }
    let (stamped, watermark): (Vec<_>, Vec<_>) = built
        .watermark()
        .into_iter()
        .partition(|time| volatile.contains(&time.name));
    let is_partial = !comparison.between.is_everything() && drift.missing + drift.changed > 0;
    if let Some(stamp) = stamped
        .first()
        .filter(|_| is_partial && !request.options.allow_loss.covers(&built.node.name))
    {
        refuse_while_rows_wait(&built, stamp).map_err(at_model)?;
    }

    let below = incremental_descendants(project, request.model);
    let names = |ids: &[NodeId]| {
        ids.iter()
            .map(|&id| project[id].name.clone())
            .collect::<Vec<_>>()
    };
    if !request.downstream && !below.is_empty() && !drift.is_clean() {
        notes.push(format!(
            "--downstream would go on to {}",
            list(names(&below))
        ));
    }
    let tables = reachable(&[request.model], |id| project.children(id))
        .into_iter()
        .filter(|&id| project[id].materialized() == "table");
    let between: Vec<_> = tables
        .filter(|&table| {
            below
                .iter()
                .any(|&child| ancestors(project, child).any(|id| id == table))
        })
        .collect();
    if request.downstream && !between.is_empty() {
        notes.push(format!(
            "a table keeps its old rows until it is run, and its children with it: {}",
            list(names(&between))
        ));
    }
    let describe = |select: &str| session.describe(select, &ReadOptions::default());
    let repair = Repair {
        steps: steps(
            &drift.periods,
            comparison.between,
            request.compare.scope.period.is_some(),
        ),
        grains: readable_grains(built.grains(), &comparison.layout, describe, &mut notes)?,
        watermark: watermark
            .into_iter()
            .next()
            .map(|time| (time, built.filter.window.seconds.unwrap_or(0))),
        batch: preview.period,
        table: built.table.clone(),
        comparison,
        preserved,
    };
    let children = if request.downstream {
        names(&below)
    } else {
        Vec::new()
    };
    Ok(RepairPlan {
        request: request.clone(),
        drift,
        children,
        notes,
        label,
        repair,
    })
}

/// Where the clock sets the watermark, any row that is written moves it to now.
fn refuse_while_rows_wait(built: &BuiltModel, stamp: &TimeColumn) -> Result<()> {
    let counts = built
        .next_run(
            &built.preview(Branch::Incremental, Between::default())?,
            false,
        )?
        .counted
        .counts;
    match counts.insert.saturating_sub(counts.delete) {
        0 => Ok(()),
        rows => Err(guard::overtakes(rows, &built.node.name)
            .note(format!("{} is made from the clock", stamp.label()))),
    }
}

/// Cuts a range at the starts of periods. Rows that have no time are in no part of it, so they need it whole.
fn steps(periods: &[PeriodDrift], range: Between, by_period: bool) -> Vec<Between> {
    let size = |period: &PeriodDrift| period.missing + period.changed + period.extra;
    let least = if by_period {
        1
    } else {
        ROWS_PER_STEP.max(periods.iter().map(size).sum::<u64>() / MAX_STEPS)
    };
    let (mut steps, mut from, mut rows) = (Vec::new(), range.from, 0);
    for period in periods
        .iter()
        .filter(|_| periods.iter().all(|period| period.start.is_some()))
    {
        if rows >= least {
            steps.push(Between {
                from,
                to: period.start,
            });
            (from, rows) = (period.start, 0);
        }
        rows += size(period);
    }
    steps.push(Between { from, to: range.to });
    steps
}

/// An error means that nothing was started.
pub fn repair(
    workspace: &Workspace,
    plan: &RepairPlan,
    listener: &dyn Listener,
    cancel: &Cancel,
) -> Result<RunReport> {
    let (project, request) = (workspace.project(), &plan.request);
    let below = if request.downstream {
        incremental_descendants(project, request.model)
    } else {
        Vec::new()
    };
    let models = [vec![request.model], below].concat();
    let writing = Writing::start(workspace, &models, true, &request.options, listener, cancel)?;
    let (mut report, mut failed) = (RunReport::default(), Vec::new());
    for id in models {
        let node = &project[id];
        let result = if cancel.is_cancelled()
            || ancestors(project, id).any(|above| failed.contains(&above))
        {
            Report::new(
                &node.name,
                node.kind,
                Status::Skipped,
                "the repair above it did not finish",
            )
        } else {
            listener.started(&node.name);
            let planned = if id == request.model {
                Ok(plan.clone())
            } else {
                plan_child(workspace, request, id, cancel)
            };
            match planned {
                Ok(plan) => writing.write(id, Operation::Repair, |job| write(job, &plan)),
                Err(error) if error.has_code(Code::NotBuilt) => {
                    Report::new(&node.name, node.kind, Status::Skipped, "it is not built")
                }
                Err(error) => Report::timed(node, |_| Err(error)),
            }
        };
        failed.extend(result.status.is_failure().then_some(id));
        listener.finished(&result);
        report.results.push(result);
    }
    Ok(report)
}

fn write(job: &Job, plan: &RepairPlan) -> Result<Outcome> {
    // With nothing to write there is no step, and the last of a repair that was cut is marked done.
    let steps = if plan.writes() {
        plan.repair.steps.clone()
    } else {
        Vec::new()
    };
    if steps.is_empty() && plan.drift.extra > 0 {
        job.note(execute::repair::left_note(plan.drift.extra));
    }
    execute::repair::repair(
        job,
        &Repair {
            steps,
            ..plan.repair.clone()
        },
    )
}

/// A child's rows need not lie in its parent's range, as a month's total does not. So it is compared whole, and takes
/// the range only if it has no key.
fn plan_child(
    workspace: &Workspace,
    parent: &Request,
    child: NodeId,
    cancel: &Cancel,
) -> Result<RepairPlan> {
    let mut request = Request {
        options: parent.options.clone(),
        ..Request::new(child)
    };
    match plan(workspace, &request, cancel) {
        Err(error)
            if error.kind == Kind::Usage && !parent.compare.scope.between().is_everything() =>
        {
            request.compare.scope = Scope {
                column: None,
                ..parent.compare.scope.clone()
            };
            plan(workspace, &request, cancel)
        }
        planned => planned,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn steps_are_few_and_cover_the_range(sizes in prop::collection::vec(1..900_000_u64, 0..80)) {
            let day = |day: i64| jiff::Timestamp::from_second(day * 86_400).ok();
            let periods: Vec<_> = sizes.iter().zip(1..).map(|(&missing, at)| PeriodDrift { start: day(at), missing, extra: 0, changed: 0 }).collect();
            let range = Between { from: day(0), to: None };
            let steps = steps(&periods, range, false);
            prop_assert!(steps.len() as u64 <= MAX_STEPS + 1);
            prop_assert_eq!((steps[0].from, steps[steps.len() - 1].to), (range.from, range.to));
            prop_assert!(steps.windows(2).all(|pair| pair[0].to == pair[1].from && pair[0].from < pair[1].from));
        }
    }
}
