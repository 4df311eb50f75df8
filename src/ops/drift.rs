//! The table against its model's full select: missing, changed and extra rows, by period and by column.

use std::sync::Arc;

use serde::Serialize;

use super::built_model::BuiltModel;
use super::columns::{column_named, typed_sql};
use super::fix::{Action, Fix};
use super::relatives::incremental_descendants;
use super::{Branch, Preview, Report, Scope, Status, Workspace, history, repair};
use crate::compare::drift::{
    BucketChecksums, Comparison, Differences, unaltered_layout, widen_numbers,
};
pub use crate::compare::drift::{ColumnDrift, PeriodDrift};
use crate::diagnostic::{Diagnostic, Result};
use crate::execute::backup::Operation;
use crate::incremental::{self, Strategy, bracketed};
use crate::plan::{Rule, list};
use crate::probe::timeline::Between;
use crate::project::NodeId;
use crate::render::HookTime;
use crate::sql::expression;
use crate::time::{Period, short_instant};
use crate::warehouse::{Column, Session};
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
        if !compared.preview.rendering.hooks(HookTime::Post)?.is_empty() && !drift.is_clean() {
            drift
                .notes
                .push("its post-hooks were not run, and may account for this".into());
        }
        drift.fix = fix(&built, request, &compared.comparison, &drift);
        if drift.extra > 0 {
            drift.notes.push(
                "the extra rows may be the only copy of their history; `repair` deletes them only with --allow-loss"
                    .into(),
            );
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

fn fix(
    built: &BuiltModel,
    request: &Request,
    comparison: &Comparison,
    drift: &Drift,
) -> Option<Fix> {
    let mut compare = request.clone();
    if comparison.key.is_empty() && comparison.between.is_everything() {
        let mut starts = drift
            .periods
            .iter()
            .filter(|period| period.missing > 0)
            .filter_map(|period| period.start);
        let first = starts.next()?;
        (compare.scope.from, compare.scope.to) = (
            Some(first),
            Some(
                comparison
                    .period
                    .add(starts.next_back().unwrap_or(first), 1),
            ),
        );
    }
    let downstream = !incremental_descendants(built.workspace.project(), built.id).is_empty();
    let action = Action::Repair(repair::Request {
        compare,
        downstream,
        ..repair::Request::new(built.id)
    });
    let rows = drift.missing + drift.changed;
    (rows > 0).then(|| {
        Fix::new(
            built.workspace,
            format!("mend the {}", count(rows, "row")),
            action,
        )
    })
}

/// A comparison made ready.
pub(super) struct Compared {
    pub comparison: Comparison,
    /// The full branch.
    pub preview: Preview,
    /// The catalog names of the columns that a repair leaves as they are.
    pub preserved: Vec<String>,
    pub volatile: Vec<String>,
    pub notes: Vec<String>,
}

impl Compared {
    pub fn new(built: &BuiltModel, request: &Request) -> Result<Self> {
        let (dialect, stored, scope) = (built.dialect, &built.table.columns, &request.scope);
        // Only a range on its own event time says which of its batches a microbatch model needs.
        let batches = if scope.column.is_none() {
            scope.between()
        } else {
            Between::default()
        };
        let preview = built.preview(Branch::Full, batches)?;
        let mut layout = unaltered_layout(stored, &built.describe(&preview)?, dialect);
        // A contract's types are what a rebuild would store too.
        let widened = if built.node.has_enforced_contract() {
            Vec::new()
        } else {
            widen_numbers(&mut layout)
        };
        let shared: Vec<Column> = layout
            .written()
            .map(|mapped| mapped.column.clone())
            .collect();
        let mut volatile = built.volatile_columns(&preview.rendered.sql);
        volatile.retain(|name| shared.iter().any(|column| column.name == *name));
        let labels = |names: &[String]| list(names.iter().map(|name| dialect.display_name(name)));

        let mut notes: Vec<_> = widened
            .iter()
            .map(|types| format!("{types}, so only a full refresh stores every digit"))
            .collect();
        let mut note = |names: String, why: &str| {
            notes.extend((!names.is_empty()).then(|| format!("not compared: {names} ({why})")))
        };
        note(labels(&volatile), "made from the clock or from chance");
        note(list(&layout.ignored), "not in the table");
        let gone = layout
            .columns
            .iter()
            .filter(|mapped| mapped.source.is_none() && !mapped.column.is_generated);
        note(
            labels(
                &gone
                    .map(|mapped| mapped.column.name.clone())
                    .collect::<Vec<_>>(),
            ),
            "no longer in the model",
        );
        let rule = Rule::of(built.node, &built.settings, &layout, None).ok();
        let updates = rule
            .as_ref()
            .and_then(|rule| rule.keyed()?.updates.as_ref());
        let in_key: Vec<_> = built
            .settings
            .key
            .iter()
            .flat_map(|part| expression::names(part, dialect))
            .collect();
        let is_kept = |name: &String| {
            updates.is_some_and(|updates| !updates.contains(name)) && !in_key.contains(name)
        };
        let mut preserved: Vec<_> = shared
            .iter()
            .map(|column| column.name.clone())
            .filter(is_kept)
            .collect();
        note(labels(&preserved), "the merge keeps their first values");
        for written in &request.ignore_columns {
            preserved.push(column_named(stored, written, dialect)?.name.clone());
        }

        let is_usable = |sql: &String| {
            let names = expression::names(sql, dialect);
            let is_shared = |name: &String| shared.iter().any(|column| column.name == *name);
            names.iter().any(is_shared) && !names.iter().any(|name| volatile.contains(name))
        };
        let (key, is_grain) = match &request.by[..] {
            [] => identity(built, &is_usable),
            by => (
                by.iter()
                    .map(|part| typed_sql(&shared, part, dialect))
                    .collect::<Result<_>>()?,
                false,
            ),
        };
        if key.is_empty() {
            notes.push("no key or unique test names its rows, so one that changed counts as missing and as extra; --by COLS names a key".into());
        }
        let time = built.time_column(scope.column.as_deref())?;
        let time = time.filter(|time| {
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
            ignored: [volatile.clone(), preserved.clone()].concat(),
            period: scope.period.unwrap_or(Period::Day),
            between: scope.between(),
            layout,
            key,
            is_grain,
            time,
        };
        Ok(Self {
            comparison,
            preview,
            preserved,
            volatile,
            notes,
        })
    }

    pub fn measure(&self, built: &BuiltModel) -> Result<Drift> {
        let read = |query: &str| built.read_with(&self.preview, query);
        let drift = measure(&self.comparison, &self.preview.rendered.sql, &read)?;
        Ok(Drift {
            name: built.node.name.clone(),
            notes: self.notes.clone(),
            ..drift
        })
    }

    /// `matched by order_id, from 2026-03-01 on sold_at`.
    pub fn label(&self) -> String {
        let Comparison {
            key, time, between, ..
        } = &self.comparison;
        let range = time
            .as_ref()
            .filter(|_| !between.is_everything())
            .map(|time| format!("{} {}", time.label(), between.label()));
        list(
            (!key.is_empty())
                .then(|| format!("matched by {}", bracketed(key)))
                .into_iter()
                .chain(range),
        )
    }
}

/// What tells a model's rows apart, and whether it is known to name one row: a grain, else its key or partition.
fn identity(built: &BuiltModel, is_usable: &dyn Fn(&String) -> bool) -> (Vec<String>, bool) {
    let grains = built
        .grains()
        .into_iter()
        .filter(|grain| grain.condition.is_none())
        .map(|grain| (grain.columns, true));
    let is_overwritten = built.settings.strategy == Strategy::InsertOverwrite;
    let partition = incremental::partition(built.node, built.dialect)
        .ok()
        .filter(|_| is_overwritten);
    let keys = [built.settings.key.clone()]
        .into_iter()
        .chain(partition)
        .map(|key| (key, false));
    grains
        .chain(keys)
        .find(|(key, _)| !key.is_empty() && key.iter().all(is_usable))
        .unwrap_or_default()
}

pub(super) fn measure(
    comparison: &Comparison,
    select: &str,
    read: &dyn Fn(&str) -> Result<crate::warehouse::Reply>,
) -> Result<Drift> {
    let checksums =
        BucketChecksums::query(comparison, &comparison.in_range(&comparison.fresh(select)))
            .map(|query| read(&query))
            .transpose()?;
    let checksums = checksums
        .as_ref()
        .map(BucketChecksums::read)
        .unwrap_or_default();
    let rows = match checksums.stored_rows {
        Some(rows) => rows,
        None => read(&comparison.count_query())?.count_or_zero(0, 0),
    };
    let (periods, columns) = if checksums.is_clean() {
        Default::default()
    } else {
        comparison.read(&read(&comparison.query(select, &checksums)?)?)
    };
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
        query: Some(comparison.query(select, &BucketChecksums::default())?),
        ..Drift::default()
    })
}
