//! A model's rows by period, with the empty and the unusually thin ones marked.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::built_model::BuiltModel;
use super::fix::{Action, Fix};
use super::relatives::incremental_descendants;
use super::{Branch, Scope, Workspace, drift, list, repair};
use crate::diagnostic::{Diagnostic, Kind, Result};
pub use crate::incremental::gaps::{GapKind, PeriodRows};
use crate::incremental::{self, gaps};
use crate::plan::enclosed;
use crate::probe::timeline::{Between, TimeColumn, daily_counts_query, whole};
use crate::project::NodeId;
use crate::time::{Period, short_instant};
use crate::warehouse::{Cancel, Session};
use crate::words::{count, grouped};

/// How many periods are looked at when no start is given, and at most.
const USUAL_PERIODS: i64 = 400;
const MAX_PERIODS: usize = 100_000;
/// How many marked periods `lines` names.
const NAMED: usize = 12;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub scope: Scope,
    /// Count what the model's full select gives for every period, and not only for those that are
    /// marked.
    pub with_rebuild: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Gaps {
    pub name: String,
    pub column: Option<String>,
    pub period: Period,
    /// The starts of the empty periods.
    pub missing: Vec<Timestamp>,
    pub thin: Vec<Timestamp>,
    /// All of them, oldest first.
    pub periods: Vec<PeriodRows>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
    #[serde(skip)]
    pub query: Option<String>,
}

impl Gaps {
    pub fn is_clean(&self) -> bool {
        self.error.is_none() && self.missing.is_empty() && self.thin.is_empty()
    }

    /// The summary, and a line for each of the last marked periods.
    pub fn lines(&self) -> Vec<String> {
        let Some((first, last)) = self.periods.first().zip(self.periods.last()) else {
            return vec!["no rows".into()];
        };
        let found = if self.is_clean() {
            "no gaps".into()
        } else {
            format!("{} empty and {} thin", self.missing.len(), self.thin.len())
        };
        let mut lines = vec![format!(
            "{found} in {} of {}, {} to {}",
            count(self.periods.len() as u64, self.period.name()),
            self.column.as_deref().unwrap_or_default(),
            short_instant(first.start),
            short_instant(last.start)
        )];
        let marked: Vec<_> = self
            .periods
            .iter()
            .filter(|period| period.mark.is_some())
            .collect();
        let unnamed = marked.len().saturating_sub(NAMED);
        lines.extend((unnamed > 0).then(|| format!("{unnamed} earlier ones, then:")));
        lines.extend(marked.iter().skip(unnamed).map(|period| {
            let usual = period.usual.map(|usual| match period.rows {
                0 => format!(", usually {}", grouped(usual)),
                rows => format!(
                    ", {}% short of the usual {}",
                    100 - rows * 100 / usual.max(1),
                    grouped(usual)
                ),
            });
            let rebuilt = period.rebuilt.map(|rebuilt| match rebuilt > period.rows {
                true => format!("; the input now gives {}", grouped(rebuilt)),
                false => "; the input has no more".into(),
            });
            let start = short_instant(period.start);
            let rows = count(period.rows, "row");
            format!(
                "{start}  {rows}{}{}",
                usual.unwrap_or_default(),
                rebuilt.unwrap_or_default()
            )
        }));
        lines
    }
}

/// Only reads.
pub fn gaps(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    id: NodeId,
    request: &Request,
) -> Gaps {
    let node = &workspace.project()[id];
    let mut gaps = Gaps {
        name: node.name.clone(),
        column: None,
        period: request.scope.period.unwrap_or(Period::Day),
        missing: Vec::new(),
        thin: Vec::new(),
        periods: Vec::new(),
        notes: Vec::new(),
        fix: None,
        error: None,
        query: None,
    };
    let found = BuiltModel::open(workspace, session, id, None)
        .and_then(|built| fill(&mut gaps, &built, request));
    Gaps {
        error: found.err().map(|error| error.at(node.place.clone())),
        ..gaps
    }
}

fn fill(gaps: &mut Gaps, built: &BuiltModel, request: &Request) -> Result<()> {
    let scope = &request.scope;
    let time = built
        .time_column(scope.column.as_deref())?
        .ok_or_else(|| built.needs_time_column())?;
    gaps.column = Some(time.label());
    // A stray date in the future would bring thousands of empty periods.
    let to = scope.to.or(Some(
        gaps.period.add(gaps.period.floor(Timestamp::now()), 2),
    ));
    let query = gaps.query.insert(time.counts_query(
        &built.relation(),
        gaps.period,
        Between {
            from: scope.from,
            to,
        },
    ));
    let counts = TimeColumn::read_counts(&built.read(query)?)?;
    if scope.period.is_none()
        && let Some(period) = coarser_period(&counts)
    {
        gaps.notes.push(format!(
            "{} holds whole {}s, so those are the periods; --period day overrides that",
            time.label(),
            period.name()
        ));
        gaps.period = period;
    }
    gaps.periods = every_period(&counts, gaps.period, scope.between())?;
    gaps::flag_gaps(&mut gaps.periods, gaps.period);
    let starts = |mark| {
        gaps.periods
            .iter()
            .filter(|period| period.mark == Some(mark))
            .map(|period| period.start)
            .collect()
    };
    (gaps.missing, gaps.thin) = (starts(GapKind::Empty), starts(GapKind::Thin));
    match add_rebuilt(gaps, built, request, &time) {
        Err(error)
            if !matches!(
                error.kind,
                Kind::Connection | Kind::Cancelled | Kind::Timeout
            ) =>
        {
            gaps.notes.push(format!(
                "what the input holds now was not counted: {}",
                error.message
            ));
        }
        outcome => outcome?,
    }
    gaps.fix = fix(gaps, built, scope);
    Ok(())
}

/// The period of a table that has rows only at the starts of weeks, months or years.
fn coarser_period(counts: &[(Timestamp, u64)]) -> Option<Period> {
    let fits = |period: &Period| {
        counts.len() >= 3
            && counts
                .iter()
                .all(|(start, _)| period.floor(*start) == *start)
    };
    [Period::Year, Period::Month, Period::Week]
        .into_iter()
        .find(fits)
}

/// Where the range is open, it ends at the first or the last row.
fn every_period(
    counts: &[(Timestamp, u64)],
    period: Period,
    range: Between,
) -> Result<Vec<PeriodRows>> {
    let Some(end) = range
        .to
        .or(counts.last().map(|(last, _)| period.add(*last, 1)))
    else {
        return Ok(Vec::new());
    };
    let newest = counts.last().map_or(end, |(last, _)| *last);
    let recent = counts
        .iter()
        .map(|(start, _)| *start)
        .find(|start| *start >= period.add(newest, -USUAL_PERIODS));
    let starts = std::iter::successors(
        range.from.map(|from| period.floor(from)).or(recent),
        |start| Some(period.add(*start, 1)),
    );
    let rows: BTreeMap<_, _> = counts.iter().copied().collect();
    let of = |start| PeriodRows {
        start,
        rows: rows.get(&start).copied().unwrap_or(0),
        rebuilt: None,
        usual: None,
        mark: None,
    };
    let periods: Vec<_> = starts
        .take_while(|start| *start < end)
        .take(MAX_PERIODS + 1)
        .map(of)
        .collect();
    if periods.len() > MAX_PERIODS {
        return Err(Diagnostic::usage(format!(
            "that is over {} periods",
            grouped(MAX_PERIODS as u64)
        ))
        .hint("narrow the range, or pass a longer --period"));
    }
    Ok(periods)
}

/// From the first to the last of the periods that are wanted, and within the scope.
fn range_of(gaps: &Gaps, scope: &Scope, wanted: impl Fn(&&PeriodRows) -> bool) -> Option<Between> {
    let first = gaps.periods.iter().find(&wanted)?;
    let last = gaps.periods.iter().rfind(&wanted)?;
    let end = gaps.period.add(last.start, 1);
    Some(Between {
        from: Some(first.start).max(scope.from),
        to: Some(scope.to.map_or(end, |to| to.min(end))),
    })
}

fn add_rebuilt(
    gaps: &mut Gaps,
    built: &BuiltModel,
    request: &Request,
    time: &TimeColumn,
) -> Result<()> {
    let Some(range) = range_of(gaps, &request.scope, |period| {
        request.with_rebuild || period.mark.is_some()
    }) else {
        return Ok(());
    };
    let preview = built.preview(Branch::Full, Between::default())?;
    let query = time.counts_query(&enclosed(&preview.rendered.sql), gaps.period, range);
    let rebuilt: BTreeMap<_, _> = TimeColumn::read_counts(&built.read_with(&preview, &query)?)?
        .into_iter()
        .collect();
    let first = range.from.map(|from| gaps.period.floor(from));
    for period in gaps
        .periods
        .iter_mut()
        .filter(|period| first <= Some(period.start) && Some(period.start) < range.to)
    {
        period.rebuilt = Some(rebuilt.get(&period.start).copied().unwrap_or(0));
    }
    Ok(())
}

fn fix(gaps: &Gaps, built: &BuiltModel, scope: &Scope) -> Option<Fix> {
    let can_be_filled =
        |period: &&PeriodRows| period.mark.is_some() && period.rebuilt > Some(period.rows);
    let Between { from, to } = range_of(gaps, scope, can_be_filled)?;
    let compare = drift::Request {
        scope: Scope {
            column: scope.column.clone(),
            from,
            to,
            period: None,
        },
        ..Default::default()
    };
    let downstream = !incremental_descendants(built.workspace.project(), built.id).is_empty();
    let periods = count(
        gaps.periods.iter().filter(can_be_filled).count() as u64,
        gaps.period.name(),
    );
    let action = Action::Repair(repair::Request {
        compare,
        downstream,
        ..repair::Request::new(built.id)
    });
    Some(Fix::new(
        built.workspace,
        format!("fill the {periods}"),
        action,
    ))
}

/// The rows of each of the last `days` days, today last, for those of the built models that can be
/// counted at a glance.
pub fn recent(
    workspace: &Workspace,
    models: &[list::Model],
    days: usize,
    cancel: &Cancel,
) -> Result<Vec<Option<Vec<u64>>>> {
    let project = workspace.project();
    let dialect = workspace.dialect();
    let since = Period::Day.add(Period::Day.floor(Timestamp::now()), 1 - days as i64);
    let table_of = |model: &list::Model| {
        let node = &project[model.id];
        let is_timed =
            model.watermark.instant.is_some() || node.config.text("event_time").is_some();
        if !is_timed || model.built != Some(true) {
            return None;
        }
        let column = incremental::time_column(node, model.filter.as_ref(), dialect)?;
        Some((node.relation.to_string(), dialect.quote(&column)))
    };
    let (positions, tables): (Vec<_>, Vec<_>) = models
        .iter()
        .enumerate()
        .filter_map(|(at, model)| Some((at, table_of(model)?)))
        .unzip();
    let options = list::budgeted_read(dialect, false);
    let counted = workspace.in_batches(
        &tables,
        super::status::MODELS_PER_QUERY,
        cancel,
        |session, batch| {
            let reply = session.read(&daily_counts_query(batch, since, dialect), &options)?;
            let mut counts = vec![vec![0; days]; batch.len()];
            for row in 0..reply.rows.len() {
                let day = whole(&reply, row, 1)
                    .and_then(|day| usize::try_from(day - since.as_second() / 86_400).ok());
                if let Some(mapped) = counts
                    .get_mut(reply.count(row, 0)? as usize)
                    .zip(day)
                    .and_then(|(counts, day)| counts.get_mut(day))
                {
                    *mapped = reply.count(row, 2)?;
                }
            }
            Ok(counts)
        },
    )?;
    let mut recent = vec![None; models.len()];
    positions
        .into_iter()
        .zip(counted)
        .for_each(|(at, counts)| recent[at] = counts.ok());
    Ok(recent)
}
