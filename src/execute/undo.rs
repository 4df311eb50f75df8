//! Puts a kept copy's rows back in a model's table.

use super::backup::{Backup, Operation, Record};
use super::writer::TableSpec;
use super::{Job, Outcome, Phase, with_writer};
use crate::diagnostic::Result;
use crate::probe::summary::TableSummary;
use crate::sql::RelationKind;
use crate::words::{count, grouped};

/// The rows that it replaces are kept in their turn, so an undo can be undone.
pub fn restore(job: &Job, kept: &Backup) -> Result<Outcome> {
    with_writer(job, |writer, current| {
        let count_rows = |table| {
            job.send([format!("select count(*) from {table}")])
                .map(|reply| reply.count_or_zero(0, 0))
        };
        let before = current
            .as_ref()
            .filter(|table| table.kind == RelationKind::Table)
            .map(|table| count_rows(&table.relation))
            .transpose()?;
        let record = before
            .filter(|_| !job.options.no_undo)
            .map(|rows| Record::new(job, Operation::Undo, rows));
        writer.require_plain_sight(&kept.copy)?;
        let select = format!("select * from {}", kept.copy);
        let spec = TableSpec {
            select: &select,
            contract: None,
            is_provisional: true,
            has_hooks: false,
            is_restoration: true,
        };
        job.enter(Phase::Selecting);
        let (built, rows) = writer.build(&spec, current.as_ref())?;
        job.enter(Phase::Swapping);
        writer.install(&built, &spec, current.as_ref(), record.as_ref())?;
        job.enter(Phase::Committing);
        let discard = [format!("drop table {}", kept.copy)];
        if job.dialect().has_transactional_ddl() {
            job.send(discard)?;
            writer.commit(true)?;
        } else {
            writer.commit(false)?;
            job.send(discard)?;
        }
        let summary = |rows| TableSummary {
            rows,
            ..TableSummary::default()
        };
        Ok(Outcome {
            message: format!(
                "took back the {}: {}, was {}",
                kept.record.operation.name(),
                count(rows, "row"),
                grouped(before.unwrap_or(0))
            ),
            rows_affected: rows,
            before: before.map(summary),
            after: Some(summary(rows)),
            can_undo: record.is_some(),
            ..Outcome::default()
        })
    })
}
