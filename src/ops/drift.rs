//! The table against its model's full select: missing, changed and extra rows, by period and by column.

use std::sync::Arc;

use serde::Serialize;

use super::built_model::{BuiltModel, tuned};
use super::columns::{column_named, typed_sql};
use super::fix::{Action, Fix};
use super::relatives::incremental_descendants;
use super::row_key::RowKey;
use super::safeguards::{self, HookWrites};
use super::{Branch, Preview, Report, Scope, Status, Workspace, history, repair};
use crate::compare::aggregates::Aggregates;
use crate::compare::checksums::BucketChecksums;
pub use crate::compare::comparison::{ColumnDrift, PeriodDrift};
use crate::compare::comparison::{
    Comparison, Ctes, Differences, RowFilter, unaltered_layout, widen_numbers,
};
use crate::compare::repair::{RepairCounts, RepairSql, Safeguards};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::backup::Operation;
use crate::incremental::bracketed;
use crate::plan::{Layout, NO_NESTED_LOOPS, Rule, Setting, for_one_query, list};
use crate::probe::timeline::Between;
use crate::project::NodeId;
use crate::render::HookTime;
use crate::sql::expression;
use crate::time::{Period, short_instant};
use crate::warehouse::{Column, ReadOptions, Reply, Session};
use crate::words::{count, grouped};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub scope: Scope,
    /// The columns that name a row, in place of the model's grain or key.
    pub by: Vec<String>,
    pub ignore_columns: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Drift {
    pub name: String,
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    /// The stored rows that were compared.
    pub rows: u64,
    /// What the rows were matched by.
    pub key: Vec<String>,
    /// The column that the periods are of.
    pub column: Option<String>,
    /// Only those that differ, oldest first.
    pub periods: Vec<PeriodDrift>,
    pub columns: Vec<ColumnDrift>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
    #[serde(skip)]
    pub query: Option<String>,
}

impl Drift {
    pub fn is_clean(&self) -> bool {
        self.error.is_none() && self.missing + self.extra + self.changed == 0
    }

    /// `1 missing, 2 changed, 1 extra, of 30 stored rows`.
    pub fn summary(&self) -> String {
        let stored = count(self.rows, "stored row");
        if self.is_clean() {
            return format!("no drift in {stored}");
        }
        let [missing, changed, extra] = [self.missing, self.changed, self.extra].map(grouped);
        format!("{missing} missing, {changed} changed, {extra} extra, of {stored}")
    }

    /// `revenue (5,200), plan (3)`.
    pub fn changed_columns(&self) -> String {
        list(
            self.columns
                .iter()
                .map(|column| format!("{} ({})", column.name, grouped(column.rows))),
        )
    }

    /// The missing, changed and extra rows of each of the last `listed` periods, after the sums of any earlier ones.
    pub fn by_period(&self, listed: usize) -> Vec<(String, [u64; 3])> {
        let (earlier, last) = self
            .periods
            .split_at(self.periods.len().saturating_sub(listed));
        let Differences {
            missing,
            changed,
            extra,
        } = Differences::of(earlier);
        let sums = (!earlier.is_empty()).then(|| {
            (
                format!("{} earlier", earlier.len()),
                [missing, changed, extra],
            )
        });
        let row = |period: &PeriodDrift| {
            (
                period.start.map_or("no time".into(), short_instant),
                [period.missing, period.changed, period.extra],
            )
        };
        sums.into_iter().chain(last.iter().map(row)).collect()
    }

    /// The first and the last period that meet a condition.
    pub(super) fn span(&self, wanted: fn(&PeriodDrift) -> bool) -> Option<String> {
        let mut starts = self
            .periods
            .iter()
            .filter(|period| wanted(period))
            .filter_map(|period| period.start);
        let first = short_instant(starts.next()?);
        Some(starts.next_back().map_or(first.clone(), |last| {
            format!("{first} to {}", short_instant(last))
        }))
    }
}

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
        if !drift.is_clean() {
            advise(&built, request, compared, &mut drift)?;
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
    let safeguards = compared.safeguards(built, &hooks, false);
    let may_protect = safeguards.carries_values || !safeguards.aggregates.columns.is_empty();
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

/// A comparison made ready.
pub(super) struct Compared {
    pub comparison: Comparison,
    /// The full select.
    pub preview: Preview,
    /// The catalog names of the columns that the clock or chance makes.
    pub volatile: Vec<String>,
    pub notes: Vec<String>,
    /// The user named the key, and so vouches that it names one row.
    is_key_given: bool,
}

/// What a repair would find and do.
pub(super) struct Foreseen {
    pub drift: Drift,
    pub counts: RepairCounts,
    /// A select of the table as the repair would leave it, if it writes.
    pub repaired: Option<String>,
}

impl Compared {
    pub fn new(built: &BuiltModel, request: &Request) -> Result<Self> {
        let dialect = built.dialect;
        let scope = &request.scope;
        // Only a range on its own event time says which of its batches a microbatch model needs.
        let batches = if scope.column.is_none() {
            scope.between()
        } else {
            Between::default()
        };
        let preview = built.preview(Branch::Full, batches)?;
        let mut layout =
            unaltered_layout(&built.table.columns, &built.describe(&preview)?, dialect);
        let mut notes = Vec::new();
        // A contract's types are what a rebuild would store too.
        if !built.node.has_enforced_contract() {
            for types in widen_numbers(&mut layout) {
                notes.push(format!(
                    "{types}, so only a full refresh stores every digit"
                ));
            }
        }
        let shared: Vec<Column> = layout
            .written()
            .map(|mapped| mapped.column.clone())
            .collect();
        let is_shared = |name: &String| shared.iter().any(|column| column.name == *name);
        let mut volatile = built.volatile_columns(&preview.rendered.sql);
        volatile.retain(is_shared);
        let ignored = ignored_columns(built, request, &layout, &volatile, &mut notes)?;

        let is_usable = |sql: &String| {
            let names = expression::names(sql, dialect);
            names.iter().any(is_shared) && !names.iter().any(|name| volatile.contains(name))
        };
        let key = if request.by.is_empty() {
            RowKey::of(built.workspace.project(), built.id, &is_usable)
        } else {
            let parts = request
                .by
                .iter()
                .map(|part| typed_sql(&shared, part, dialect));
            RowKey {
                columns: parts.collect::<Result<_>>()?,
                is_grain: false,
            }
        };
        let time = built.time_column(scope.column.as_deref())?.filter(|time| {
            is_usable(&time.sql()) || (scope.column.is_some() && volatile.contains(&time.name))
        });
        if time.is_none() && (!scope.between().is_everything() || scope.column.is_some()) {
            return Err(built.needs_time_column());
        }
        if shared.is_empty() {
            return Err(
                Diagnostic::refused("the model and its table share no column")
                    .hint("run with --full-refresh"),
            );
        }
        let comparison = Comparison {
            table: built.relation(),
            period: scope.period.unwrap_or(Period::Day),
            between: scope.between(),
            key: key.columns,
            is_grain: key.is_grain,
            ignored,
            layout,
            time,
        };
        Ok(Self {
            comparison,
            preview,
            volatile,
            notes,
            is_key_given: !request.by.is_empty(),
        })
    }

    /// Reads a query that holds the model's select. The model's own settings win over `settings`.
    fn read(&self, built: &BuiltModel, query: &str, settings: &[Setting]) -> Result<Reply> {
        let own = self.preview.read_options.settings.clone();
        let settings = [for_one_query(settings, built.dialect), own].concat();
        let options = ReadOptions {
            settings: tuned(built.dialect, &settings),
            timeout: built.timeout,
        };
        built.session.read(query, &options)
    }

    pub fn measure(&self, built: &BuiltModel) -> Result<Drift> {
        let read = |query: &str, settings: &[Setting]| self.read(built, query, settings);
        let drift = measure(&self.comparison, &self.preview.rendered.sql, &read)?;
        let mut notes = self.notes.clone();
        if self.comparison.key.is_empty() {
            notes.push(
                "no key or unique test names its rows, so one that changed counts as missing and \
                 as extra; --by COLS names a key"
                    .into(),
            );
        }
        Ok(Drift {
            name: built.node.name.clone(),
            notes,
            ..drift
        })
    }

    /// What a repair must heed. Unless loss is allowed, it also stops comparing the columns that
    /// hooks set, so that no update takes their values back.
    pub fn safeguards(
        &mut self,
        built: &BuiltModel,
        hooks: &HookWrites,
        allows_loss: bool,
    ) -> Safeguards {
        let layout = &self.comparison.layout;
        let names = layout.written().map(|mapped| mapped.column.name.clone());
        let shared: Vec<_> = names.collect();
        if !allows_loss {
            let mut set = shared.clone();
            set.retain(|name| hooks.columns.contains(name));
            self.notes.extend(not_compared(
                built,
                &set,
                "a hook sets them; --allow-loss overwrites them",
            ));
            self.comparison.ignored.extend(set);
        }
        let watermark = built.filter.watermark.clone();
        Safeguards {
            allows_loss,
            carries_values: safeguards::carries_values(built),
            may_name_groups: !self.comparison.is_grain && !self.is_key_given,
            aggregates: Aggregates {
                since: self.preview.period.map(|period| period.start),
                ..safeguards::aggregates(built, &self.comparison)
            },
            hook_deletes: hooks.deletes.clone(),
            watermark: watermark
                .filter(|name| shared.contains(name) && !self.volatile.contains(name)),
            window: built.filter.window.seconds.unwrap_or(0),
        }
    }

    /// Counts what a repair would do if the model's select were `select`, which may read `upstream`.
    pub fn foresee(
        &self,
        built: &BuiltModel,
        safeguards: &Safeguards,
        select: &str,
        upstream: &Ctes,
    ) -> Result<Foreseen> {
        let comparison = &self.comparison;
        let read =
            |query: &str, settings: &[Setting]| self.read(built, &upstream.around(query), settings);
        let fresh = comparison.fresh(select);
        let near = comparison.in_range(&fresh);
        let checksums = BucketChecksums::take(comparison, &near, |query| read(query, &[]))?;
        let mut ctes = Ctes::new(built.dialect);
        let mut hold = |name: &str, select: String| Ok(ctes.hold(name, &select));
        let paired = comparison.pair(&fresh, &near, &checksums.filter, &mut hold)?;
        let sql = RepairSql::prepare(comparison, safeguards, &fresh, &paired, &mut hold)?;
        let query = ctes.before(&format!(
            "select * from ({}) as report\ncross join ({}) as counts",
            comparison.report_query(&paired),
            sql.counts_query()
        ));
        let reply = read_report(&checksums, &query, &read)?;
        let counts = if reply.rows.is_empty() {
            RepairCounts::default()
        } else {
            sql.read_counts(&reply, comparison.report_width())?
        };
        let drift = Drift {
            name: built.node.name.clone(),
            notes: self.notes.clone(),
            ..summarize(comparison, &checksums, &reply, &read)?
        };
        let repaired = (counts.written() > 0).then(|| ctes.before(&sql.repaired_select()));
        Ok(Foreseen {
            drift,
            counts,
            repaired,
        })
    }

    /// `matched by order_id, sold_at from 2026-03-01`.
    pub fn label(&self) -> String {
        let Comparison {
            key, time, between, ..
        } = &self.comparison;
        let mut parts = Vec::new();
        if !key.is_empty() {
            parts.push(format!("matched by {}", bracketed(key)));
        }
        if let (Some(time), false) = (time, between.is_everything()) {
            parts.push(format!("{} {}", time.label(), between.label()));
        }
        if parts.is_empty() {
            "with no key".into()
        } else {
            list(parts)
        }
    }
}

/// The catalog names of the columns that are neither compared nor updated.
fn ignored_columns(
    built: &BuiltModel,
    request: &Request,
    layout: &Layout,
    volatile: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let dialect = built.dialect;
    let gone: Vec<_> = layout
        .columns
        .iter()
        .filter(|mapped| mapped.source.is_none() && !mapped.column.is_generated)
        .map(|mapped| mapped.column.name.clone())
        .collect();
    let rule = Rule::of(built.node, &built.settings, layout, None).ok();
    let updates = rule
        .as_ref()
        .and_then(|rule| rule.keyed()?.updates.as_ref());
    let key = built
        .settings
        .key
        .iter()
        .flat_map(|part| expression::names(part, dialect));
    let key: Vec<_> = key.collect();
    let frozen: Vec<_> = layout
        .written()
        .map(|mapped| mapped.column.name.clone())
        .filter(|name| {
            updates.is_some_and(|updates| !updates.contains(name)) && !key.contains(name)
        })
        .collect();
    notes.extend(not_compared(
        built,
        volatile,
        "made from the clock or from chance",
    ));
    notes.extend(not_compared(built, &layout.ignored, "not in the table"));
    notes.extend(not_compared(built, &gone, "no longer in the model"));
    notes.extend(not_compared(
        built,
        &frozen,
        "the merge keeps their first values",
    ));

    let mut ignored = [volatile, &frozen].concat();
    for written in &request.ignore_columns {
        ignored.push(
            column_named(&built.table.columns, written, dialect)?
                .name
                .clone(),
        );
    }
    Ok(ignored)
}

fn not_compared(built: &BuiltModel, columns: &[String], why: &str) -> Option<String> {
    let names = list(columns.iter().map(|name| built.dialect.display_name(name)));
    (!columns.is_empty()).then(|| format!("not compared: {names} ({why})"))
}

/// Sends a query under some settings.
type Read<'a> = dyn Fn(&str, &[Setting]) -> Result<Reply> + 'a;

pub(super) fn measure(comparison: &Comparison, select: &str, read: &Read) -> Result<Drift> {
    let near = comparison.in_range(&comparison.fresh(select));
    let checksums = BucketChecksums::take(comparison, &near, |query| read(query, &[]))?;
    let reply = read_report(
        &checksums,
        &comparison.query(select, &checksums.filter)?,
        read,
    )?;
    Ok(Drift {
        query: Some(comparison.query(select, &RowFilter::default())?),
        ..summarize(comparison, &checksums, &reply, read)?
    })
}

/// A range that is newer than the statistics looks like one row, for which the planner would join
/// by nested loops.
fn read_report(checksums: &BucketChecksums, query: &str, read: &Read) -> Result<Reply> {
    if checksums.is_clean {
        return Ok(Reply::default());
    }
    read(query, &[NO_NESTED_LOOPS])
}

fn summarize(
    comparison: &Comparison,
    checksums: &BucketChecksums,
    report: &Reply,
    read: &Read,
) -> Result<Drift> {
    let rows = match checksums.stored_rows {
        Some(rows) => rows,
        None => read(&comparison.count_query(), &[])?.count(0, 0)?,
    };
    let (periods, columns) = comparison.read(report)?;
    let Differences {
        missing,
        extra,
        changed,
    } = Differences::of(&periods);
    Ok(Drift {
        missing,
        extra,
        changed,
        rows,
        key: comparison.key.clone(),
        column: comparison.time.as_ref().map(|time| time.label()),
        periods,
        columns,
        ..Drift::default()
    })
}
