//! The table against its model's full select: missing, changed and extra rows, the cause of each,
//! and the repair that would mend the faults.

mod advice;
mod cause;
mod clues;
mod compared;
mod earlier;
mod findings;
mod report;
mod wording;

use std::sync::Arc;

pub(super) use advice::why_protected;
pub use cause::{Cause, CauseName, Difference, Sample, SampleValue};
pub(super) use compared::{Compared, Foreseen, measure};
use findings::Findings;
pub use report::{Drift, Request};

use super::built_model::BuiltModel;
use super::{Report, Status, Workspace, history};
use crate::compare::checksums::BucketChecksums;
use crate::compare::comparison::RowFilter;
pub use crate::compare::comparison::{ColumnDrift, PeriodDrift};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::backup::Operation;
use crate::plan::Tuning;
use crate::project::NodeId;
use crate::warehouse::Session;

/// Only reads. A whole table that is found right goes into the history.
pub fn drift(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    id: NodeId,
    request: &Request,
) -> Drift {
    let node = &workspace.project()[id];
    let failed = |error: Diagnostic| Drift {
        name: node.name.clone(),
        error: Some(error.at(node.place.clone())),
        ..Drift::default()
    };
    let drift = BuiltModel::open(workspace, session, id, None)
        .and_then(|built| explain(&built, request)?.with_fix(&built, request))
        .unwrap_or_else(failed);
    let whole = Request {
        show: request.show,
        ..Request::default()
    };
    if drift.is_clean() && *request == whole {
        let report = Report::new(&node.name, node.kind, Status::Success, drift.summary());
        // The answer stands without the record.
        let _ = history::append(workspace, node, Operation::Drift, "", &report);
    }
    drift
}

/// A comparison with its causes, for which no fix has been planned yet.
pub(super) struct Explained {
    pub drift: Drift,
    compared: Compared,
    /// `None` if no row differs.
    findings: Option<Findings>,
}

/// Compares the table and finds the causes. Each query is held to the model's `timeout`.
pub(super) fn explain(built: &BuiltModel, request: &Request) -> Result<Explained> {
    let compared = Compared::new(built, request)?;
    let comparison = &compared.comparison;
    let select = &compared.preview.rendered.sql;
    let read = |query: &str, tuning: Tuning| compared.read(built, query, tuning);
    let near = comparison.in_range(&comparison.fresh(select));
    let checksums =
        BucketChecksums::take(comparison, &near, |query| read(query, Tuning::Counting))?;
    let findings = if checksums.is_clean {
        None
    } else {
        Some(Findings::classify(built, &compared, &checksums.filter)?)
    };
    let findings = findings.filter(|findings| !findings.found.is_empty());
    let nothing = Default::default();
    let report = findings
        .as_ref()
        .map_or(&nothing, |findings| &findings.report);
    let mut drift = compared.named(
        built,
        compared::summarize(comparison, &checksums, report, &read)?,
    );
    drift.query = Some(comparison.query(select, &RowFilter::default())?);
    if let Some(findings) = &findings {
        drift.causes = wording::causes(built, findings);
        if request.show > 0 {
            drift.samples = findings.samples(built, &compared, &checksums.filter, request.show)?;
        }
    }
    Ok(Explained {
        drift,
        compared,
        findings,
    })
}

impl Explained {
    /// Adds the command that mends the faults among the rows of `request`.
    pub fn with_fix(self, built: &BuiltModel, request: &Request) -> Result<Drift> {
        let Self {
            mut drift,
            compared,
            findings,
        } = self;
        if let Some(findings) = findings
            && drift.is_faulty()
        {
            match advice::advise(built, request, &compared, &findings, &mut drift) {
                // The comparison stands without the advice.
                Err(error) if error.kind == Kind::Database => {
                    drift
                        .notes
                        .push(format!("no repair could be planned: {}", error.message));
                }
                advised => advised?,
            }
        }
        Ok(drift)
    }
}
