//! Puts a kept copy's rows back in a model's table.

use super::kept::{Kept, Operation, Record};
use super::writer::Blueprint;
use super::{Job, Outcome, Phase, with_writer};
use crate::diagnostic::Result;
use crate::probe::extent::Extent;
use crate::sql::RelationKind;
use crate::words::{count, grouped};

/// The rows that it replaces are kept in their turn, so an undo can be undone.
pub fn restore(job: &Job, kept: &Kept) -> Result<Outcome> {
    with_writer(job, |writer, current| {
        let count_rows = |table| {
            job.send([format!("select count(*) from {table}")])
                .map(|reply| reply.count(0, 0))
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
        let blueprint = Blueprint {
            select: &select,
            contract: None,
            is_provisional: true,
            has_hooks: false,
            is_restoration: true,
        };
        job.enter(Phase::Selecting);
        let (built, rows) = writer.build(&blueprint, current.as_ref())?;
        job.enter(Phase::Swapping);
        writer.install(&built, &blueprint, current.as_ref(), record.as_ref())?;
        job.enter(Phase::Committing);
        let discard = [format!("drop table {}", kept.copy)];
        if job.dialect().has_transactional_ddl() {
            job.send(discard)?;
            writer.commit(true)?;
        } else {
            writer.commit(false)?;
            job.send(discard)?;
        }
        let extent = |rows| Extent {
            rows,
            ..Extent::default()
        };
        Ok(Outcome {
            message: format!(
                "took back the {}: {}, was {}",
                kept.record.operation.name(),
                count(rows, "row"),
                grouped(before.unwrap_or(0))
            ),
            rows_affected: rows,
            before: before.map(extent),
            after: Some(extent(rows)),
            can_undo: record.is_some(),
            ..Outcome::default()
        })
    })
}
