//! The table against its model's full select: missing, changed and extra rows, by period and by
//! column, and the repair that would mend them.

mod compared;
mod report;

use std::sync::Arc;

pub(super) use compared::{Compared, Foreseen, measure};
pub use report::{Drift, Request};

use super::built_model::BuiltModel;
use super::fix::{Action, Fix};
use super::relatives::incremental_descendants;
use super::safeguards::HookWrites;
use super::{Report, Status, Workspace, history, repair};
pub use crate::compare::comparison::{ColumnDrift, PeriodDrift};
use crate::compare::comparison::{Comparison, Ctes};
use crate::compare::repair::{RepairCounts, Safeguards};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::backup::Operation;
use crate::project::NodeId;
use crate::render::HookTime;
use crate::warehouse::Session;
use crate::words::count;

/// Only reads. A whole table that is found right goes into the history.
pub fn drift(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    id: NodeId,
    request: &Request,
) -> Drift {
    let node = &workspace.project()[id];
    let measure = || {
        let built = BuiltModel::open(workspace, session, id, None)?;
        let compared = Compared::new(&built, request)?;
        let mut drift = compared.measure(&built)?;
        if drift.is_clean() {
            return Ok(drift);
        }
        match advise(&built, request, compared, &mut drift) {
            // The comparison stands without the advice.
            Err(error) if error.kind == Kind::Database => drift
                .notes
                .push(format!("no repair could be planned: {}", error.message)),
            advised => advised?,
        }
        Ok(drift)
    };
    let failed = |error: Diagnostic| Drift {
        name: node.name.clone(),
        error: Some(error.at(node.place.clone())),
        ..Drift::default()
    };
    let drift = measure().unwrap_or_else(failed);
    if drift.is_clean() && *request == Request::default() {
        let report = Report::new(&node.name, node.kind, Status::Success, drift.summary());
        // The answer stands without the record.
        let _ = history::append(workspace, node, Operation::Drift, "", &report);
    }
    drift
}

/// Adds the repair that would mend the drift, and says what that would leave.
fn advise(
    built: &BuiltModel,
    request: &Request,
    mut compared: Compared,
    drift: &mut Drift,
) -> Result<()> {
    let hooks = HookWrites::of(built, &compared.comparison)?;
    if !compared.preview.rendering.hooks(HookTime::Post)?.is_empty() {
        drift
            .notes
            .push("its post-hooks were not run, and may account for this".into());
    } else if !hooks.is_empty() {
        drift
            .notes
            .push("a hook writes to the table, and may account for this".into());
    }
    let ignored = compared.comparison.ignored.len();
    let safeguards = compared.safeguards(built, &hooks, false)?;
    let may_protect = safeguards.carries_values
        || !safeguards.aggregates.columns.is_empty()
        || compared.comparison.key.len() > 1
        || compared.comparison.ignored.len() > ignored;
    let adds_only = drift.changed + drift.extra == 0;
    let is_plain = hooks.is_empty() && (adds_only || compared.comparison.is_grain && !may_protect);
    let counts = if is_plain {
        RepairCounts {
            insert: drift.missing,
            update: drift.changed,
            kept: drift.extra,
            ..RepairCounts::default()
        }
    } else {
        let select = &compared.preview.rendered.sql;
        compared
            .foresee(built, &safeguards, select, &Ctes::new(built.dialect))?
            .counts
    };
    if hooks.unknown.is_none() || counts.insert == 0 {
        drift.fix = fix(
            built,
            request,
            &compared.comparison,
            drift,
            counts.written(),
        );
    }
    if counts.kept > 0 {
        drift.notes.push(format!(
            "the {} that the model no longer gives may be the only copy of their history; \
             `repair` deletes them only with --allow-loss",
            count(counts.kept, "row")
        ));
    }
    if counts.protected > 0 {
        drift.notes.push(format!(
            "`repair` leaves {} {}",
            count(counts.protected, "changed row"),
            why_protected(&safeguards)
        ));
    }
    Ok(())
}

pub(super) fn why_protected(safeguards: &Safeguards) -> &'static str {
    if safeguards.carries_values {
        "with values that the model carried from its own table"
    } else {
        "with aggregates of rows that the source may have purged"
    }
}

/// The repair that writes `rows` rows.
fn fix(
    built: &BuiltModel,
    request: &Request,
    comparison: &Comparison,
    drift: &Drift,
    rows: u64,
) -> Option<Fix> {
    if rows == 0 {
        return None;
    }
    let mut compare = request.clone();
    if comparison.key.is_empty() && comparison.between.is_everything() {
        let lacking = drift.periods.iter().filter(|period| period.missing > 0);
        let mut starts = lacking.filter_map(|period| period.start);
        let first = starts.next()?;
        compare.scope.from = Some(first);
        compare.scope.to = Some(
            comparison
                .period
                .add(starts.next_back().unwrap_or(first), 1),
        );
    }
    let downstream = !incremental_descendants(built.workspace.project(), built.id).is_empty();
    let action = Action::Repair(repair::Request {
        compare,
        downstream,
        ..repair::Request::new(built.id)
    });
    Some(Fix::new(
        built.workspace,
        format!("mend the {}", count(rows, "row")),
        action,
    ))
}
