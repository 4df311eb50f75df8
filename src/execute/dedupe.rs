//! Removes a table's duplicates, and recomputes its key.

use super::increment::as_refusal;
use super::kept::Operation;
use super::repair::{keep, refuse_cascade, unchanged_table};
use super::{Job, Outcome, Phase, with_writer};
use crate::compare::dedupe::{Dedupe, Survey};
use crate::diagnostic::Result;
use crate::plan::tuning;
use crate::probe::census::Counts;
use crate::sql::Dialect;
use crate::words::{count, grouped};

/// `judge` sees the table as it is once the model is claimed.
pub fn dedupe(
    job: &Job,
    dedupe: &Dedupe,
    judge: impl FnOnce(&Survey) -> Result<()>,
) -> Result<Outcome> {
    with_writer(job, |writer, existing| {
        let table = unchanged_table(existing, &dedupe.table)?;
        let is_postgres = job.dialect() == Dialect::Postgres;
        writer.require_plain_sight(job.relation())?;
        job.enter(Phase::Checking);
        let tuning = tuning(job.dialect());
        let survey = Dedupe::read(&job.send(tuning.chain([dedupe.survey_query()]))?);
        judge(&survey)?;
        if survey.remove + survey.rekey == 0 {
            return Ok(Outcome {
                message: "nothing to remove".into(),
                ..Outcome::default()
            });
        }
        refuse_cascade(job, &table, survey.remove > 0)?;

        job.enter(Phase::Writing);
        let removal = if is_postgres {
            vec![dedupe.delete_by_address()]
        } else {
            let (survivors, staging) = writer.stage("survivors", &dedupe.survivors_select(), false);
            job.send(staging)?;
            dedupe.replace_with(&survivors)
        };
        let record = keep(job, writer, &table, Operation::Dedupe, false)?;
        writer.begin_writes()?;
        job.send(removal.into_iter().filter(|_| survey.remove > 0))?;
        if survey.rekey > 0 {
            match job.attempt(|| job.send(dedupe.rekey_in_place())) {
                Err(error)
                    if error.code.as_deref() == Some("23505") && table.referenced_by.is_empty() =>
                {
                    job.send(dedupe.rekey_by_reinserting())
                }
                outcome => outcome,
            }
            .map_err(as_refusal)?;
        }
        job.enter(Phase::Committing);
        writer.commit(true)?;
        let rekeyed = dedupe
            .rekey
            .as_ref()
            .map(|_| format!(", {} given a new key", grouped(survey.rekey)));
        Ok(Outcome {
            message: format!(
                "{} removed{}, {} left",
                count(survey.remove, "row"),
                rekeyed.unwrap_or_default(),
                grouped(survey.rows - survey.remove)
            ),
            rows_affected: survey.remove + survey.rekey,
            counts: Some(Counts {
                update: survey.rekey,
                delete: survey.remove,
                ..Counts::default()
            }),
            can_undo: record.is_some(),
            ..Outcome::default()
        })
    })
}
