//! Writes batches into a table that exists.

use super::model::{Pass, verify_contract};
use super::{Job, Outcome, Phase, Progress, Writer};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::guard;
use crate::incremental::{Grain, Settings, Strategy, bracketed};
use crate::plan::ctid_diff::{CtidDiff, PAIRS};
use crate::plan::{BatchStats, Change, Keyed, Plan, Rule, WRITE_TUNING, tune, under, untune};
use crate::probe::counts::{ChangeCounts, Counts, CountsQuery, Duplicates, Recount};
use crate::probe::rekey::RekeyQuery;
use crate::probe::summary::SummaryQuery;
use crate::sql::Dialect;
use crate::warehouse::{Column, ReadOptions, Table};
use crate::words::{count, grouped};

pub(crate) struct Increment<'a> {
    job: &'a Job<'a>,
    writer: &'a dyn Writer,
    settings: &'a Settings,
    table: Table,
    is_guarded: bool,
    /// The columns of the batch staged last.
    staged: Option<Vec<Column>>,
    /// How the last batch was paired, which decides the columns of its pairs.
    paired_one_to_one: Option<bool>,
    /// `None` once a project's macro has written, since only it knows what it did.
    counts: Option<Counts>,
    rows_affected: u64,
    /// For each grain that is judged after the write, the query that counts its duplicates.
    recounts: Vec<(Grain, String)>,
}

impl<'a> Increment<'a> {
    pub fn new(job: &'a Job, writer: &'a dyn Writer, settings: &'a Settings, table: Table) -> Self {
        let counts = Some(Counts::default());
        Self {
            job,
            writer,
            settings,
            table,
            is_guarded: true,
            staged: None,
            paired_one_to_one: None,
            counts,
            rows_affected: 0,
            recounts: Vec::new(),
        }
    }

    /// For a table that is judged as a whole when it is complete.
    pub fn unguarded(self) -> Self {
        Self {
            is_guarded: false,
            ..self
        }
    }

    /// `has_hooks` says that post-hooks will run before `check`.
    pub fn write(&mut self, pass: &Pass, has_hooks: bool) -> Result<()> {
        let (job, dialect) = (self.job, self.job.dialect());
        job.enter(Phase::Selecting);
        let columns = job
            .session
            .describe(&pass.rendered.sql, &ReadOptions::default())?;
        verify_contract(job, &pass.rendered.sql, Some(&columns))?;
        let mut plan = Plan::new(
            job.renderer,
            job.model,
            &pass.rendering,
            &pass.rendered,
            &self.table,
            &columns,
            pass.period,
        )?;
        plan.keep_grains(|select| job.session.describe(select, &ReadOptions::default()))?;
        plan.notes.iter().for_each(|note| job.note(note));
        if !self.is_guarded {
            plan.grains.clear();
        }
        let (batch, stats) = self.stage(&plan, columns)?;

        // Where DDL commits, the guards must have spoken before it, so they see the table as if it were altered.
        if dialect.has_transactional_ddl() {
            self.alter(&plan)?;
        }
        let relation = self.table.relation.to_string();
        let stored = if dialect.has_transactional_ddl() {
            relation.clone()
        } else {
            plan.layout.as_altered(&self.table.relation)
        };
        let probe = Change {
            layout: &plan.layout,
            rule: &plan.rule,
            table: &stored,
            batch: &batch,
            stats: &stats,
        };
        job.enter(Phase::Checking);
        let is_foreseeable = !has_hooks && self.table.is_plain && plan.custom_macro.is_none();
        let (diff, paired) = self.pair(probe)?.unzip();
        let at_risk = plan.grains_at_risk(&stats, diff.is_some_and(|diff| diff.is_one_to_one()));
        // A unique index stops duplicates by itself, so its grain is counted only to explain that it did.
        let can_write = diff.is_some() || plan.rule == Rule::Append;
        let (indexed, open): (Vec<_>, Vec<_>) = at_risk
            .iter()
            .cloned()
            .partition(|grain| can_write && plan.is_proven(grain));
        let counted =
            self.count_changes(probe, if is_foreseeable { &open } else { &[] }, paired)?;
        if plan.custom_macro.is_none() {
            self.check_plan(&plan, probe, &counted)?;
        }
        if !is_foreseeable {
            self.prepare_recounts(
                &plan,
                probe,
                Change {
                    table: &relation,
                    ..probe
                },
                &at_risk,
            )?;
        }
        if !dialect.has_transactional_ddl() {
            self.alter(&plan)?;
        }

        job.enter(Phase::Writing);
        let change = Change {
            table: &relation,
            ..probe
        };
        let (code, affected) = match plan.custom_macro {
            Some(_) => self.write_by_macro(pass, &plan, &batch)?,
            None => self
                .write_by_rule(&plan, change, counted.counts, diff)
                .or_else(|error| {
                    if is_unique_violation(&error) {
                        check_duplicates(
                            job,
                            &self.count_changes(probe, &indexed, paired)?.duplicates,
                            self.settings,
                            false,
                        )?;
                    }
                    Err(as_refusal(error))
                })?,
        };
        self.rows_affected += affected;
        pass.rendering.set_main_result(code, affected);
        Ok(())
    }

    /// Judges what could not be foreseen, now that the write and the hooks are done.
    pub fn check(&mut self) -> Result<()> {
        let (grains, queries): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.recounts).into_iter().unzip();
        if self.job.dialect() == Dialect::Postgres && !queries.is_empty() {
            self.job
                .send_ahead(tune(&WRITE_TUNING, self.job.dialect()))?;
        }
        let replies = self.job.send_all(queries)?;
        let found: Vec<_> = grains
            .iter()
            .zip(&replies)
            .map(|(grain, reply)| Recount { grain }.read(reply))
            .collect();
        check_duplicates(self.job, &found, self.settings, false)
    }

    pub fn outcome(&self) -> Outcome {
        let message = match self.counts {
            Some(Counts {
                insert,
                update,
                unchanged,
                delete,
                ..
            }) => {
                let deleted = if delete > 0 {
                    format!(", {} deleted", grouped(delete))
                } else {
                    String::new()
                };
                format!(
                    "{} inserted, {} updated, {} unchanged{deleted}",
                    grouped(insert),
                    grouped(update),
                    grouped(unchanged)
                )
            }
            None => format!(
                "{} written by the project's macro",
                count(self.rows_affected, "row")
            ),
        };
        Outcome {
            message,
            rows_affected: self.rows_affected,
            counts: self.counts,
            ..Outcome::default()
        }
    }

    /// Gives the staged batch's name, and what is known of it.
    fn stage(&mut self, plan: &Plan, columns: Vec<Column>) -> Result<(String, BatchStats)> {
        let job = self.job;
        let watermark_scan = plan.watermark_scan(true);
        let stage = |name: &str, select: &str| self.writer.stage(name, select, false).1;
        let mut statements = watermark_scan
            .as_ref()
            .map(|watermark_scan| watermark_scan.statements(stage))
            .unwrap_or_default();
        let select = watermark_scan
            .as_ref()
            .map_or(&plan.select, |watermark_scan| &watermark_scan.select);
        let (batch, staging) =
            self.writer
                .stage("batch", select, self.staged.as_ref() == Some(&columns));
        statements.extend(staging);
        self.staged = Some(columns);
        let unmatchable = plan.rule.keyed().filter(|keyed| !keyed.nulls_match);
        let (stats, null_keys) = if job.dialect() == Dialect::Postgres {
            let query = BatchStats::query(plan, &batch, watermark_scan.as_ref());
            statements.extend(tune(&WRITE_TUNING, job.dialect()));
            statements.extend(query.statements.iter().cloned());
            let stats = query.read(&job.send(statements)?);
            job.report(Progress::Rows(stats.rows));
            let null_keys = stats.null_keys;
            (stats, null_keys)
        } else {
            let key = unmatchable.and_then(|keyed| keyed.key.first());
            statements
                .extend(key.map(|key| format!("select count(*) - count({key}) from {batch}")));
            (
                BatchStats::default(),
                job.send(statements)?.count_or_zero(0, 0),
            )
        };
        if let Some(keyed) = unmatchable.filter(|_| null_keys > 0) {
            let (rows, key) = (count(null_keys, "row"), bracketed(&keyed.key));
            job.note(format!(
                "{key} is NULL in {rows} of the batch; NULL matches nothing, so each run adds them again, as in dbt"
            ));
        }
        Ok((batch, stats))
    }

    fn alter(&mut self, plan: &Plan) -> Result<()> {
        let alterations = &plan.layout.alterations;
        if !alterations.is_empty() {
            self.writer.alter(&self.table, alterations)?;
            self.table.columns = plan
                .layout
                .columns
                .iter()
                .map(|mapped| mapped.column.clone())
                .collect();
        }
        Ok(())
    }

    /// Pairs the rows by address in the first way that works, and gives that with the counts.
    fn pair<'c>(&mut self, change: Change<'c>) -> Result<Option<(CtidDiff<'c>, Counts)>> {
        for diff in CtidDiff::ways(change, &self.table) {
            let is_one_to_one = diff.is_one_to_one();
            let has_same_columns =
                self.paired_one_to_one.replace(is_one_to_one) == Some(is_one_to_one);
            let stage = |select: &str| {
                self.writer
                    .stage(
                        PAIRS.trim_start_matches("pg_temp._hw_"),
                        select,
                        has_same_columns,
                    )
                    .1
            };
            let reply = self.job.send(diff.statements(stage))?;
            if let Some((counts, _)) = diff.read_counts(&reply) {
                return Ok(Some((diff, counts)));
            }
        }
        Ok(None)
    }

    fn count_changes(
        &self,
        change: Change,
        grains: &[Grain],
        paired: Option<Counts>,
    ) -> Result<ChangeCounts> {
        let is_counted_append =
            *change.rule == Rule::Append && self.job.dialect() == Dialect::Postgres;
        let known = paired.or(is_counted_append.then(|| Counts::appending(change.stats.rows)));
        if let Some(counts) = known.filter(|_| grains.is_empty()) {
            return Ok(ChangeCounts {
                counts,
                ..ChangeCounts::default()
            });
        }
        let query = CountsQuery {
            change,
            grains,
            unstaged: None,
            whole_table: None,
            tries_one_to_one: false,
        };
        let counted = query.read(&self.job.send([query.sql()])?);
        self.job.report(Progress::Rows(counted.counts.batch_rows));
        Ok(counted)
    }

    /// The guards that can speak before anything is written.
    fn check_plan(&self, plan: &Plan, change: Change, counted: &ChangeCounts) -> Result<()> {
        let (job, counts, name) = (self.job, &counted.counts, &self.job.node().name);
        if let Some(keyed) = plan.rule.keyed() {
            if keyed.updates.is_some() && counts.contested > 0 {
                // The grains may have been left for after the hooks, which this write will never reach.
                guard::contested(
                    counts,
                    &self.count_changes(change, &plan.grains, None)?.duplicates,
                    self.settings,
                )?;
            } else if counts.contested > 0
                && counts.groups == 0
                && self.settings.strategy == Strategy::DeleteInsert
            {
                let (values, key) = (count(counts.contested, "value"), bracketed(&keyed.key));
                job.note(format!(
                    "{key} has stopped being unique: {values} had one row, and now have several"
                ));
            }
        }
        if !self.is_guarded {
            return Ok(());
        }
        check_duplicates(job, &counted.duplicates, self.settings, false)?;
        if guard::may_be_rekeyed(counts) && !job.options.allow_duplicates.covers(name) {
            let query = plan.rekey_query(change, None);
            guard::rekeyed(RekeyQuery::read(&job.send(query)?), name, self.settings)?;
        }
        if plan.rule.replaces_table() && !job.options.allow_loss.covers(name) {
            let [old, new] = [change.table, change.batch].map(|rows| {
                SummaryQuery::new(
                    rows,
                    &self.table.columns,
                    plan.time_column.as_deref(),
                    job.dialect(),
                )
            });
            super::rebuild::check_loss(
                job,
                (change.table, old.read(&job.send([&old.sql])?)),
                (change.batch, new.read(&job.send([&new.sql])?)),
                &plan.grains,
            )?;
        }
        Ok(())
    }

    /// Keeps the duplicates that the batch's values have now, to tell them later from those that the run adds.
    fn prepare_recounts(
        &mut self,
        plan: &Plan,
        before: Change,
        after: Change,
        at_risk: &[Grain],
    ) -> Result<()> {
        let mut statements = Vec::new();
        // A unique index stops a hook's duplicates by itself.
        for (index, grain) in plan
            .grains
            .iter()
            .filter(|grain| !plan.is_proven(grain))
            .enumerate()
        {
            let recount = Recount { grain };
            // The pairs have shown that a grain which is not at risk has none now.
            let select = format!(
                "select * from ({}) as repeated where {}",
                recount.before(&before),
                at_risk.contains(grain)
            );
            let (kept, staging) = self
                .writer
                .stage(&format!("repeated{index}"), &select, false);
            statements.extend(staging);
            let query = recount.after(&after, &kept);
            self.recounts.push((grain.clone(), query));
        }
        self.job.send(statements).map(drop)
    }

    /// Gives the code and the row count that dbt's statement would.
    fn write_by_rule(
        &mut self,
        plan: &Plan,
        change: Change,
        counts: Counts,
        diff: Option<CtidDiff>,
    ) -> Result<(&'static str, u64)> {
        let job = self.job;
        let is_referenced = !self.table.referenced_by.is_empty();
        let cascading = self.table.referenced_by.iter().find(|key| key.cascades);
        if let Some(key) = cascading.filter(|_| counts.delete > 0) {
            let from = key.from.label(job.dialect());
            return Err(Diagnostic::refused(format!(
                "deleting {} would cascade into {from}, by its foreign key {}",
                count(counts.delete, "row"),
                key.name
            ))
            .hint("use a unique_key that names one row, so that rows are updated in place"));
        }
        let skips_unchanged = self.table.is_plain;
        let changes_nothing =
            counts.insert + counts.update + counts.delete == 0 && !job.is_recording;
        let mut statements = match (diff, change.rule.keyed()) {
            (Some(_), _) if changes_nothing => Vec::new(),
            (Some(diff), _) => diff.writes(is_referenced),
            (None, Some(keyed)) if is_referenced && counts.delete == 0 => {
                vec![change.merge(keyed, skips_unchanged)]
            }
            (None, Some(keyed @ Keyed { updates: None, .. }))
                if job.dialect() == Dialect::Snowflake && counts.unchanged > 0 =>
            {
                [change.prune(keyed), change.statements(true)].concat()
            }
            _ => change.statements(skips_unchanged),
        };
        let is_postgres = job.dialect() == Dialect::Postgres;
        // The table may lead the joins of a write by key, so loops are ruled out where no index can serve them.
        let is_by_key = diff.is_none() && change.rule.keyed().is_some();
        if is_postgres && is_by_key && (change.stats.null_keys > 0 || !plan.has_indexed_key()) {
            statements = under(&[("enable_nestloop", "off")], statements);
        }
        self.writer.begin_writes()?;
        if self.table.indexes.iter().any(|index| index.is_unique) && is_postgres {
            job.attempt_statements(&statements)?;
        } else {
            job.send(statements)?;
        }
        if is_postgres {
            job.send_ahead(untune(&WRITE_TUNING, job.dialect()))?;
        }
        if let Some(total) = &mut self.counts {
            *total += counts;
        }
        Ok(
            match change.rule.keyed().and_then(|keyed| keyed.updates.as_ref()) {
                Some(_) => ("MERGE", counts.insert + counts.update + counts.unchanged),
                None => ("INSERT", counts.batch_rows),
            },
        )
    }

    fn write_by_macro(
        &mut self,
        pass: &Pass,
        plan: &Plan,
        batch: &str,
    ) -> Result<(&'static str, u64)> {
        let columns: Vec<_> = plan
            .layout
            .written()
            .map(|mapped| mapped.column.clone())
            .collect();
        let script = pass
            .rendering
            .strategy_sql(self.settings.strategy.name(), batch, &columns)?;
        // The macro's own `begin` and `commit` would end the transaction before the guards have spoken.
        let statements = crate::sql::script::statements(&script, self.job.dialect()).into_iter();
        let statements = statements
            .filter(|sql| !crate::sql::script::kind(sql, self.job.dialect()).bounds_transaction());
        self.writer.begin_writes()?;
        self.counts = None;
        let untuned = untune(&WRITE_TUNING, self.job.dialect());
        Ok((
            "INSERT",
            self.job
                .send(untuned.as_deref().into_iter().chain(statements))?
                .affected,
        ))
    }
}

/// Refuses the duplicates that a write adds, unless they are allowed, and notes the others.
pub(crate) fn check_duplicates(
    job: &Job,
    found: &[Duplicates],
    settings: &Settings,
    is_build: bool,
) -> Result<()> {
    for found in found {
        if !job.options.allow_duplicates.covers(&job.node().name) {
            guard::duplicates(found, settings, is_build)?;
        }
        guard::duplicates_warning(found)
            .into_iter()
            .for_each(|warning| job.note(warning));
    }
    Ok(())
}

/// A unique index stops duplicates by itself, and its error names the key.
pub(crate) fn as_refusal(error: Diagnostic) -> Diagnostic {
    if !is_unique_violation(&error) {
        return error;
    }
    let mut refusal = Diagnostic::refused(format!(
        "the run would leave duplicates that a unique index forbids: {}",
        error.message
    ));
    refusal.notes = error.notes.clone();
    refusal.hint("`highwater check` shows the rows")
}

pub(crate) fn is_unique_violation(error: &Diagnostic) -> bool {
    error.has_code(Code::UniqueViolation)
}
