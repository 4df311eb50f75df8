//! Removes a table's duplicates, and recomputes its key.

use super::backup::Operation;
use super::guards::as_refusal;
use super::repair::{keep, refuse_cascade, unchanged_table};
use super::{Job, Outcome, Phase, with_writer};
use crate::compare::dedupe::{Dedupe, DedupeCounts};
use crate::diagnostic::{Code, Result};
use crate::plan::tuning;
use crate::probe::counts::Counts;
use crate::sql::Dialect;
use crate::words::{count, grouped};

/// `check` sees the table as it is once the model is claimed.
pub fn dedupe(
    job: &Job,
    dedupe: &Dedupe,
    check: impl FnOnce(&DedupeCounts) -> Result<()>,
) -> Result<Outcome> {
    with_writer(job, |writer, existing| {
        let table = unchanged_table(existing, &dedupe.table)?;
        let is_postgres = job.dialect() == Dialect::Postgres;
        writer.require_plain_sight(job.relation())?;
        job.enter(Phase::Checking);
        let tuning = tuning(job.dialect());
        let counts = Dedupe::read(&job.send(tuning.chain([dedupe.counts_query()]))?);
        check(&counts)?;
        if counts.remove + counts.rekey == 0 {
            return Ok(Outcome {
                message: "nothing to remove".into(),
                ..Outcome::default()
            });
        }
        refuse_cascade(job, &table, counts.remove > 0)?;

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
        job.send(removal.into_iter().filter(|_| counts.remove > 0))?;
        if counts.rekey > 0 {
            match job.attempt(|| job.send(dedupe.rekey_in_place())) {
                Err(error)
                    if error.has_code(Code::UniqueViolation) && table.referenced_by.is_empty() =>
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
            .map(|_| format!(", {} given a new key", grouped(counts.rekey)));
        Ok(Outcome {
            message: format!(
                "{} removed{}, {} left",
                count(counts.remove, "row"),
                rekeyed.unwrap_or_default(),
                grouped(counts.rows - counts.remove)
            ),
            rows_affected: counts.remove + counts.rekey,
            counts: Some(Counts {
                update: counts.rekey,
                delete: counts.remove,
                ..Counts::default()
            }),
            can_undo: record.is_some(),
            ..Outcome::default()
        })
    })
}
