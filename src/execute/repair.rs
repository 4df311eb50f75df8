//! Writes what a comparison finds, one range of time after another.

use std::sync::Arc;

use super::backup::{self, Backup, Operation, Record, tolerate};
use super::finish::Finish;
use super::guards::{as_refusal, check_duplicates};
use super::{Job, Outcome, Phase, Progress, Writer, with_writer};
use crate::compare::drift::{BucketChecksums, Comparison, Differences, RepairSql};
use crate::diagnostic::{Diagnostic, Result};
use crate::guard;
use crate::incremental::{Grain, Settings, bracketed};
use crate::plan::{BatchStats, Change, Keyed, Rule, tuning};
use crate::probe::counts::{Counts, Recount};
use crate::probe::rekey::{RekeyQuery, Rekeyed};
use crate::probe::summary::SummaryQuery;
use crate::probe::timeline::{Between, TimeColumn};
use crate::render::{Access, Request};
use crate::sql::{Dialect, RelationKind};
use crate::time::{TimeRange, parse_instant, short_instant};
use crate::warehouse::Table;
use crate::words::{count, grouped};

#[derive(Clone, Debug)]
pub struct Repair {
    pub comparison: Comparison,
    /// The table that the comparison was made for.
    pub table: Table,
    /// Together they are the comparison's range. Each is committed on its own.
    pub steps: Vec<Between>,
    pub grains: Vec<Grain>,
    /// The catalog names of the columns that an update leaves as they are.
    pub preserved: Vec<String>,
    /// The column that the next run starts from, and how many seconds it looks back.
    pub watermark: Option<(TimeColumn, i64)>,
    /// The part of its parents that a microbatch model sees.
    pub batch: Option<TimeRange>,
}

/// What the steps so far have done.
#[derive(Default)]
struct Tally {
    counts: Counts,
    /// The rows that differ and were left, for want of `--allow-loss`.
    left: u64,
    record: Option<Record>,
}

pub fn repair(job: &Job, repair: &Repair) -> Result<Outcome> {
    let mut tally = Tally {
        record: unfinished(job)?.map(|kept| kept.record),
        ..Tally::default()
    };
    if let Some(record) = &tally.record {
        job.note(format!(
            "this finishes the repair of {} UTC, and `undo` takes back both",
            short_instant(record.at)
        ));
    }
    for (done, &between) in repair.steps.iter().enumerate() {
        let of = repair.steps.len();
        if of > 1 {
            job.report(Progress::Batch {
                number: done + 1,
                of,
            });
        }
        let comparison = Comparison {
            between,
            ..repair.comparison.clone()
        };
        with_writer(job, |writer, existing| {
            Step {
                job,
                writer,
                repair,
                comparison,
            }
            .run(existing, &mut tally)
        })
        .map_err(|error| match done {
            0 => error,
            _ => error.note(format!(
                "{done} of {of} steps are done; the same command goes on from there"
            )),
        })?;
    }
    if let Some(Backup { record, copy, .. }) = unfinished(job)? {
        tolerate(
            job.send([Record {
                is_partial: false,
                ..record
            }
            .comment_on(&copy, job.dialect())]),
        )?;
    }
    if tally.left > 0 {
        job.note(left_note(tally.left));
    }
    let Counts {
        insert,
        update,
        delete,
        ..
    } = tally.counts;
    Ok(Outcome {
        message: format!(
            "{} inserted, {} updated, {} deleted",
            grouped(insert),
            grouped(update),
            grouped(delete)
        ),
        rows_affected: insert + update + delete,
        counts: Some(tally.counts),
        can_undo: tally.record.is_some(),
        ..Outcome::default()
    })
}

pub fn left_note(rows: u64) -> String {
    format!(
        "left {} that the model no longer gives, or that share a key with such rows; the table may hold the only copy, \
         and --allow-loss deletes them",
        count(rows, "row")
    )
}

/// The copy from before a repair that has steps left, unless a later operation has kept another.
fn unfinished(job: &Job) -> Result<Option<Backup>> {
    let copies = backup::list(job.session.as_ref(), [job.relation()])?;
    Ok(copies
        .into_iter()
        .find(|kept| kept.record.table == *job.relation())
        .filter(|kept| kept.record.is_partial))
}

struct Step<'a> {
    job: &'a Job<'a>,
    writer: &'a dyn Writer,
    repair: &'a Repair,
    comparison: Comparison,
}

impl Step<'_> {
    fn run(&self, existing: Option<Table>, tally: &mut Tally) -> Result<()> {
        let Self {
            job,
            writer,
            repair,
            comparison,
        } = self;
        let table = unchanged_table(existing, &repair.table)?;
        job.enter(Phase::Rendering);
        let open = |incremental| {
            let access = Access::Write(Arc::clone(&job.session));
            job.renderer.open(
                job.model,
                Request {
                    access,
                    incremental,
                    batch: repair.batch,
                    ..Request::default()
                },
            )
        };
        let rendering = open(false);
        let rendered = rendering.select()?;
        let settings = crate::incremental::session_settings(&rendering, &rendered, job.dialect());
        let tuning = tuning(job.dialect());
        job.send(tuning.chain(settings).chain(rendered.header))?;

        job.enter(Phase::Selecting);
        let fresh = comparison.fresh(&rendered.sql);
        let near = self.stage(
            "near",
            format!("select * from {} as t", comparison.in_range(&fresh)),
        )?;
        job.enter(Phase::Checking);
        let checksums = BucketChecksums::query(comparison, &near)
            .map(|query| job.send([query]))
            .transpose()?;
        let checksums = checksums
            .as_ref()
            .map(BucketChecksums::read)
            .unwrap_or_default();
        let paired = comparison.pair(&fresh, &near, &checksums, &mut |name, select| {
            self.stage(name, select)
        })?;
        let found = Differences::of(
            &comparison
                .read(&job.send([comparison.report_query(&paired)])?)
                .0,
        );
        let deletes = comparison.key.is_empty() || job.options.allow_loss.covers(&job.node().name);
        let repair_sql = RepairSql {
            comparison,
            paired: &paired,
            deletes,
            preserved: &repair.preserved,
        };
        let batch = self.stage("batch", repair_sql.batch_select())?;
        let reply = job.send([repair_sql.count_query(&batch)])?;
        let [insert, update, delete, repeated] =
            std::array::from_fn(|column| reply.count_or_zero(0, column));
        tally.left +=
            (found.missing + found.changed + found.extra).saturating_sub(insert + update + delete);
        if insert + update + delete == 0 {
            return Ok(());
        }

        let in_place = repeated == 0 && !comparison.key.is_empty();
        let stats = BatchStats::default();
        let (layout, stored) = (&comparison.layout, &comparison.table);
        let change = Change {
            layout,
            rule: &Rule::Append,
            table: stored,
            batch: &batch,
            stats: &stats,
        };
        refuse_cascade(job, &table, delete > 0 || (!in_place && update > 0))?;
        if !job.options.allow_loss.covers(&job.node().name) {
            self.check_loss(&near)?;
            self.check_watermark(&repair_sql, &batch, &fresh)?;
        }
        if !deletes && found.extra > 0 && !job.options.allow_duplicates.covers(&job.node().name) {
            self.check_keys(change, insert)?;
        }
        let mut recounts = Vec::new();
        for (index, grain) in repair.grains.iter().enumerate() {
            let recount = Recount { grain };
            let before = self.stage(&format!("repeated{index}"), recount.before(&change))?;
            recounts.push((recount.after(&change, &before), recount));
        }

        job.enter(Phase::Writing);
        let record = match &tally.record {
            None => keep(
                job,
                *writer,
                &table,
                Operation::Repair,
                repair.steps.len() > 1,
            )?,
            kept => kept.clone(),
        };
        writer.begin_writes()?;
        job.send(repair_sql.statements(&batch, in_place))
            .map_err(as_refusal)?;
        // Post-hooks follow as they do a run, since they may be what removes or masks rows.
        let rendering = open(true);
        rendering.set_main_result("MERGE", insert + update);
        Finish::new(job, *writer, &rendering)?.run(&rendering, RelationKind::Table, || {
            let replies = job.send_all(recounts.iter().map(|(query, _)| query))?;
            let found: Vec<_> = recounts
                .iter()
                .zip(&replies)
                .map(|((_, recount), reply)| recount.read(reply))
                .collect::<Result<_>>()?;
            check_duplicates(job, &found, &Settings::of(job.node(), job.dialect()), false)
        })?;
        tally.counts += Counts {
            batch_rows: insert + update,
            insert,
            update,
            delete,
            ..Counts::default()
        };
        tally.record = record;
        Ok(())
    }

    fn stage(&self, name: &str, select: String) -> Result<String> {
        let (table, mut statements) = self.writer.stage(name, &select, false);
        if self.job.dialect() == Dialect::Postgres {
            statements.push(format!("analyze {table}"));
        }
        self.job.send(statements).map(|_| table)
    }

    /// With no key the range is replaced, which must not empty it.
    fn check_loss(&self, near: &str) -> Result<()> {
        let Self {
            job, comparison, ..
        } = self;
        let Some(time) = comparison
            .time
            .as_ref()
            .filter(|_| comparison.key.is_empty())
        else {
            return Ok(());
        };
        let columns = self
            .repair
            .table
            .column(&time.name)
            .map(std::slice::from_ref)
            .unwrap_or_default();
        let measure = |rows: &str| {
            let query = SummaryQuery::new(rows, columns, Some(&time.name), job.dialect());
            job.send([&query.sql]).and_then(|reply| query.read(&reply))
        };
        guard::loss(&measure(&comparison.in_range(&comparison.stored()))?, &measure(near)?).map_err(|mut refusal| {
            refusal.message = format!("{}, {}", comparison.between.label(), refusal.message);
            refusal.hint("narrow the range, or name a key with --by so that nothing is deleted; --allow-loss goes on")
        })
    }

    /// Rows that are new to the table raise its watermark, and the next run would skip what lies below.
    fn check_watermark(&self, repair_sql: &RepairSql, batch: &str, fresh: &str) -> Result<()> {
        let (job, whole) = (self.job, &self.repair.comparison);
        let watermark = self
            .repair
            .watermark
            .as_ref()
            .filter(|_| !whole.between.is_everything());
        let Some((column, window)) = watermark else {
            return Ok(());
        };
        let reply = job.send([repair_sql.overtakes_query(batch, column)])?;
        let [new, old] = [0, 1].map(|at| reply.cell(0, at).and_then(parse_instant));
        let cutoff = new.and_then(|new| {
            new.checked_sub(jiff::SignedDuration::from_secs(*window))
                .ok()
        });
        let Some(cutoff) = cutoff.filter(|cutoff| old < Some(*cutoff)) else {
            return Ok(());
        };
        let after = old.map(|old| format!("{} > {}", column.sql(), column.literal(old)));
        let waiting = crate::plan::all(after.into_iter().chain([column.within(Between {
            from: None,
            to: Some(cutoff),
        })]));
        match job
            .send([whole.waiting_outside_query(fresh, &waiting)])?
            .count_or_zero(0, 0)
        {
            0 => Ok(()),
            rows => Err(guard::overtakes(rows, &job.node().name)),
        }
    }

    /// After a change to a hashed key, stored rows look both extra and missing.
    fn check_keys(&self, change: Change, missing: u64) -> Result<()> {
        let (job, key) = (self.job, &self.comparison.key);
        let time_column = self.comparison.time.as_ref().map(|time| time.name.as_str());
        let query = RekeyQuery {
            derived: &crate::incremental::derived_keys(job.renderer, job.model),
            change,
            keyed: &Keyed::replacing(key.clone()),
            time_column,
            volatile: &[],
            unstaged: None,
        }
        .sql();
        let returning = RekeyQuery::read(&job.send(query)?)?.returning;
        let settings = Settings {
            key: key.clone(),
            ..Settings::of(job.node(), job.dialect())
        };
        guard::rekeyed(
            Rekeyed {
                stored: missing.min(returning),
                returning,
            },
            &job.node().name,
            &settings,
        )
        .map_err(|mut refusal| {
            let (rows, key) = (count(returning, "stored row"), bracketed(key));
            refusal.message =
                format!("{rows} come back under another {key}, and would be stored twice");
            refusal
        })
    }
}

/// The model's table, if it still has the columns that a plan was made for.
pub(crate) fn unchanged_table(existing: Option<Table>, planned: &Table) -> Result<Table> {
    let table = existing.filter(|table| table.has_columns_of(planned));
    table.ok_or_else(|| {
        Diagnostic::refused("the table's columns changed after the plan was made").hint("try again")
    })
}

pub(crate) fn refuse_cascade(job: &Job, table: &Table, deletes: bool) -> Result<()> {
    let Some(key) = table
        .referenced_by
        .iter()
        .find(|key| key.cascades && deletes)
    else {
        return Ok(());
    };
    let from = key.from.label(job.dialect());
    Err(Diagnostic::refused(format!(
        "deleting rows would cascade into {from}, by its foreign key {}",
        key.name
    ))
    .hint("`undo` could not bring those back; drop the foreign key first"))
}

/// Copies the table for `undo`, unless that is not wanted.
pub(crate) fn keep(
    job: &Job,
    writer: &dyn Writer,
    table: &Table,
    operation: Operation,
    is_partial: bool,
) -> Result<Option<Record>> {
    if job.options.no_undo {
        return Ok(None);
    }
    let rows = job
        .send([format!("select count(*) from {}", table.relation)])?
        .count_or_zero(0, 0);
    let record = Record {
        is_partial,
        ..Record::new(job, operation, rows)
    };
    writer.keep(table, &record).map(|()| Some(record))
}
