//! The guard against a batch that overwrites stored rows with values that the full select does not
//! give, as when the filter cuts through a total or a window function.

use std::time::Duration;

use itertools::Itertools;

use super::evidence::Batch;
use super::inquiry::Inquiry;
use super::row_loss::RowLoss;
use crate::analysis::{self, Analysis, Catalog, Hazard, Obstacle};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::incremental::filter::FilterKind;
use crate::incremental::volatile_columns;
use crate::plan::Plan;
use crate::probe::displaced::{DisplacedQuery, Keys};
use crate::render::{Access, Request};
use crate::words::count;

/// The full select may take this long, or `PATIENCE_FACTOR` times as long as the batch took.
const MIN_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_FACTOR: u32 = 10;

/// Gives a warning if the full select could not be asked.
pub(super) fn check(inquiry: &Inquiry, batch: Batch) -> Result<Option<String>> {
    let Batch {
        plan,
        change,
        unstaged,
        counts,
        took,
        ..
    } = batch;
    let Some((keyed, row_loss)) = change.rule.keyed().zip(RowLoss::new(inquiry, batch)) else {
        return Ok(None);
    };
    if counts.update + counts.delete == 0 {
        return Ok(None);
    }
    let analysis = analyse(plan);
    if analysis.are_values_whole() {
        return Ok(None);
    }
    let query = DisplacedQuery {
        change,
        keyed,
        unstaged,
        keys: Keys::All,
        unheeded: &safe_columns(plan, &analysis).unwrap_or_else(|| row_loss.unrepeatable()),
        filtered: None,
    };
    let displaced = DisplacedQuery::read(&inquiry.read(&query.sql())?)?;
    if displaced.rows == 0 {
        return Ok(None);
    }
    let limit = MIN_PATIENCE.max(took * PATIENCE_FACTOR);
    let [wrong, were_right] =
        match inquiry.ask_full_select(|select| query.wrong_sql(select, displaced), limit)? {
            Ok(reply) => reply.counts(0, 0)?,
            Err(error) => {
                return Ok(Some(format!(
                    "the changed rows could not be compared with the full select: {}",
                    error.message
                )));
            }
        };
    let cause = analysis
        .hazards_to_values()
        .min_by_key(|hazard| hazard.confidence);
    // The input may have changed since the batch was staged, or lost its history. So a row that
    // merely differs counts only where the SQL shows a fault too.
    let rows = if cause.is_some_and(Hazard::is_fault) {
        wrong
    } else {
        were_right
    };
    if rows == 0 {
        Ok(None)
    } else {
        Err(refusal(rows, cause))
    }
}

fn analyse(plan: &Plan) -> Analysis {
    let rendering = plan.renderer.open(
        plan.model,
        Request {
            incremental: true,
            ..Request::default()
        },
    );
    let full = plan
        .renderer
        .open(plan.model, Request::full_select(Access::Offline));
    let (Ok(incremental), Ok(full)) = (rendering.select(), full.select()) else {
        let mut unknown = Analysis::stopped_by(Obstacle::NotRendered);
        unknown.shape.is_unfiltered = plan.filter.kind == FilterKind::None;
        return unknown;
    };
    let model = analysis::Model {
        id: plan.model,
        rendering: &rendering,
        incremental: &incremental,
        full_sql: &full.sql,
        period: None,
    };
    analysis::analyse(&Catalog::new(&plan.renderer), model)
}

/// The columns that need no comparing, if the analysis can tell which are at risk.
fn safe_columns(plan: &Plan, analysis: &Analysis) -> Option<Vec<String>> {
    if !analysis.is_followed()
        || analysis
            .hazards_to_values()
            .any(|hazard| hazard.columns.is_empty())
    {
        return None;
    }
    let at_risk = analysis
        .hazards_to_values()
        .flat_map(|hazard| &hazard.columns)
        .collect_vec();
    let mut safe = volatile_columns(&plan.renderer, plan.model, &plan.model_select);
    let names = plan.layout.written().map(|mapped| &mapped.column.name);
    safe.extend(names.filter(|name| !at_risk.contains(name)).cloned());
    Some(safe)
}

fn refusal(rows: u64, cause: Option<&Hazard>) -> Diagnostic {
    let mut refusal = Diagnostic::refused(format!(
        "the run would overwrite {} with values that the model's full select does not give",
        count(rows, "stored row")
    ));
    if let Some(hazard) = cause {
        refusal = refusal.note(format!("likely cause: {}", hazard.problem));
    }
    refusal.code(Code::Loss).hint("`highwater doctor` says what to change in the model; --allow-loss writes the rows as dbt would")
}
