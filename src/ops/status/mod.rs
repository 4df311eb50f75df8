//! Each model's state, with the evidence and the command that fixes it.

mod drifted;
mod duplicates;
mod failing;
mod future;
mod late;
mod meta;
mod sample;

use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

pub(super) use future::ahead;
pub(super) use meta::mistakes as meta_mistakes;

use super::dbt_results::DbtResults;
use super::fix::{Action, Fix};
use super::hashed_key::HashedKey;
use super::verdicts::Verdict;
use super::{Workspace, list};
use crate::diagnostic::{Diagnostic, Kind, Place, Result};
use crate::execute::Options;
use crate::incremental::{EventTimes, Microbatch, Strategy};
use crate::probe::health::Probe;
use crate::project::{Node, NodeId, NodeKind, reachable};
use crate::time::short_span;
use crate::warehouse::{Cancel, ReadOptions, Session};

pub(super) const MODELS_PER_QUERY: usize = 25;

/// Causes before their effects, and what is fine last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Error,
    NotBuilt,
    Failing,
    FutureWatermark,
    Duplicates,
    Drifted,
    Behind,
    SourceStale,
    Upstream,
    Unknown,
    /// Up to date, and not compared with its full select.
    Fresh,
    /// Up to date, and compared.
    Ok,
}

impl State {
    pub const ALL: [Self; 12] = [
        Self::Error,
        Self::NotBuilt,
        Self::Failing,
        Self::FutureWatermark,
        Self::Duplicates,
        Self::Drifted,
        Self::Behind,
        Self::SourceStale,
        Self::Upstream,
        Self::Unknown,
        Self::Fresh,
        Self::Ok,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::NotBuilt => "not-built",
            Self::FutureWatermark => "future-watermark",
            Self::Duplicates => "duplicates",
            Self::Behind => "behind",
            Self::SourceStale => "source-stale",
            Self::Upstream => "upstream",
            Self::Unknown => "unknown",
            Self::Failing => "failing",
            Self::Drifted => "drifted",
            Self::Fresh => "fresh",
            Self::Ok => "ok",
        }
    }

    pub fn needs_attention(self) -> bool {
        self < Self::Unknown
    }
}

/// How much database time `status` may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    /// About a second for each query.
    #[default]
    Glance,
    /// The same queries, with no limit on their time.
    Patient,
    /// No limit, and every table is compared whole.
    Verify,
}

impl Effort {
    pub fn is_patient(self) -> bool {
        self != Self::Glance
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub effort: Effort,
    /// Where dbt's `run_results.json` is, if not in the project's target folder.
    pub dbt_state: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ModelStatus {
    #[serde(flatten)]
    pub model: list::Model,
    pub state: State,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
    /// The ancestor that an `upstream` model waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The comparison with its full select that the state rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Verdict>,
    /// What to know even of a model that needs no attention.
    pub notes: Vec<String>,
    /// The state is unknown because measuring it took too long.
    #[serde(skip)]
    pub timed_out: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evidence {
    pub label: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
}

impl Evidence {
    /// A list as it is shown: the labels padded to one width, and each place named only once.
    pub fn aligned(list: &[Self]) -> Vec<Self> {
        let width = list.iter().map(|one| one.label.len()).max().unwrap_or(0);
        let align = |(at, one): (usize, &Self)| {
            let is_named = list[..at].iter().any(|earlier| earlier.place == one.place);
            Self {
                label: format!("{:width$}", one.label),
                text: one.text.clone(),
                place: if is_named { None } else { one.place.clone() },
            }
        };
        list.iter().enumerate().map(align).collect()
    }

    fn new(label: &str, text: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            text: text.into(),
            place: None,
        }
    }

    fn at(self, place: Option<Place>) -> Self {
        Self { place, ..self }
    }
}

/// A state with its reasons.
#[derive(Clone)]
struct Assessment {
    state: State,
    summary: String,
    evidence: Vec<Evidence>,
    fix: Option<Fix>,
    timed_out: bool,
}

impl Assessment {
    fn new(state: State, summary: impl Into<String>) -> Self {
        Self {
            state,
            summary: summary.into(),
            evidence: Vec::new(),
            fix: None,
            timed_out: false,
        }
    }

    fn timed_out(summary: impl Into<String>) -> Self {
        Self {
            timed_out: true,
            ..Self::new(State::Unknown, summary)
        }
    }

    fn failed(error: &Diagnostic) -> Self {
        match error.kind {
            Kind::Cancelled | Kind::Timeout => Self::timed_out("It could not be measured in time."),
            Kind::Locked | Kind::Refused | Kind::NotNative => Self::new(
                State::Unknown,
                format!("It could not be measured: {}.", error.message),
            ),
            _ => {
                let mut evidence =
                    vec![Evidence::new("error", &error.message).at(error.place.clone())];
                evidence.extend(error.hint.iter().map(|hint| Evidence::new("hint", hint)));
                Self {
                    evidence,
                    ..Self::new(State::Error, "It cannot be rendered or read.")
                }
            }
        }
    }
}

/// One built model, and how it may be looked at.
struct StatusProbe<'a> {
    workspace: &'a Workspace,
    model: &'a list::Model,
    node: &'a Node,
    probe: Probe,
    hashed: Option<HashedKey>,
    options: &'a ReadOptions,
    dbt_results: Option<&'a DbtResults>,
}

/// Causes first.
pub fn status(
    workspace: &Workspace,
    models: &[NodeId],
    request: &Request,
    cancel: &Cancel,
) -> Result<Vec<ModelStatus>> {
    let models = read(workspace, models, request.effort.is_patient(), cancel)?;
    let statuses = assess(workspace, models, &[], request, cancel)?;
    let mut statuses = compare(workspace, &statuses, request.effort, cancel, &|_| {})?;
    statuses.sort_by_key(|status| status.state);
    Ok(statuses)
}

/// Compares the tables of assessed models with their full selects, which turns `fresh` into `ok`
/// or `drifted`. `on_each` hears of each model as soon as it is done.
pub fn compare(
    workspace: &Workspace,
    statuses: &[ModelStatus],
    effort: Effort,
    cancel: &Cancel,
    on_each: &(dyn Fn(&ModelStatus) + Sync),
) -> Result<Vec<ModelStatus>> {
    let compared = workspace.in_parallel(statuses, cancel, |session, status| {
        let mut status = status.clone();
        drifted::compare(workspace, session, &mut status, effort)?;
        cancel.check()?;
        on_each(&status);
        Ok(status)
    })?;
    let mut compared = compared.into_iter().collect::<Result<Vec<_>>>()?;
    for at in drifted::pass_down(workspace, &mut compared) {
        on_each(&compared[at]);
    }
    Ok(compared)
}

fn read(
    workspace: &Workspace,
    models: &[NodeId],
    is_patient: bool,
    cancel: &Cancel,
) -> Result<Vec<list::Model>> {
    let mut models = list::describe(workspace, models);
    if !models.is_empty() {
        list::find_tables(workspace, &mut models, cancel)?;
        list::read_watermarks(workspace, &mut models, is_patient, cancel)?;
    }
    Ok(models)
}

/// For models whose watermarks have been read, in their order. Ancestors among `known` are not
/// looked at again. Nothing is compared yet, so the best state is `fresh`.
pub fn assess(
    workspace: &Workspace,
    models: Vec<list::Model>,
    known: &[ModelStatus],
    request: &Request,
    cancel: &Cancel,
) -> Result<Vec<ModelStatus>> {
    let project = workspace.project();
    let asked = models.len();
    let is_patient = request.effort.is_patient();
    let dbt_results = match &request.dbt_state {
        Some(folder) => Some(DbtResults::read(folder)?),
        None => DbtResults::local(workspace),
    };
    let dbt_results = dbt_results.as_ref();
    let mut statuses = assess_alone(workspace, models, dbt_results, is_patient, cancel)?;
    let stale: Vec<_> = statuses
        .iter()
        .filter(|status| status.state == State::SourceStale)
        .map(|status| status.model.id)
        .collect();
    let mut above = reachable(&stale, |id| &project[id].parents);
    for status in statuses.iter().chain(known) {
        above.remove(&status.model.id);
    }
    let unasked: Vec<_> = above
        .into_iter()
        .filter(|&id| project[id].is_incremental())
        .collect();
    statuses.extend(assess_alone(
        workspace,
        read(workspace, &unasked, is_patient, cancel)?,
        dbt_results,
        is_patient,
        cancel,
    )?);

    let mut parents_first: Vec<_> = (0..statuses.len())
        .filter(|&at| statuses[at].state == State::SourceStale)
        .collect();
    parents_first.sort_by_key(|&at| statuses[at].model.id);
    for at in parents_first {
        let above = reachable(&[statuses[at].model.id], |id| &project[id].parents);
        let causes = statuses
            .iter()
            .chain(known)
            .filter(|status| status.state < State::Fresh && above.contains(&status.model.id));
        let Some(cause) = causes
            .min_by_key(|status| (status.state, status.model.id))
            .cloned()
        else {
            continue;
        };
        let status = &mut statuses[at];
        let name = cause.model.name;
        if meta::accepts(&project[status.model.id], State::Upstream) {
            status.state = State::Fresh;
            status.summary = accepted(State::Upstream);
            continue;
        }
        status.state = State::Upstream;
        status.summary = format!("Nothing is waiting for it, because of {name} above it.");
        status
            .evidence
            .retain(|evidence| evidence.label != late::SOURCE);
        status.evidence.push(Evidence::new(
            "cause",
            format!("{name} is {}", cause.state.name()),
        ));
        (status.fix, status.cause) = (cause.fix, Some(name));
    }
    statuses.truncate(asked);
    Ok(statuses)
}

fn accepted(state: State) -> String {
    format!("Its meta accepts the state {}.", state.name())
}

/// The states that a model's own table and select show.
fn assess_alone(
    workspace: &Workspace,
    models: Vec<list::Model>,
    dbt_results: Option<&DbtResults>,
    is_patient: bool,
    cancel: &Cancel,
) -> Result<Vec<ModelStatus>> {
    let options = &list::budgeted_read(workspace.dialect(), is_patient);
    let plain: Vec<_> = models
        .iter()
        .map(|model| without_a_look(workspace, model))
        .collect();
    let unsettled = models
        .par_iter()
        .zip(&plain)
        .filter(|(_, verdict)| verdict.is_none());
    let looks: Vec<_> = unsettled
        .map(|(model, _)| StatusProbe::new(workspace, model, options, dbt_results))
        .collect();
    let repeats = workspace.in_batches(&looks, MODELS_PER_QUERY, cancel, |session, batch| {
        duplicates::count(session, batch)
    })?;
    let work: Vec<_> = looks.iter().zip(repeats).collect();
    let verdicts = workspace.in_parallel(&work, cancel, |session, (probe, repeats)| {
        probe.verdict(session, repeats)
    })?;
    let mut verdicts = verdicts.into_iter().map(|verdict| match verdict {
        Err(error) if error.kind == Kind::Connection => Err(error),
        verdict => Ok(verdict.unwrap_or_else(|error| Assessment::failed(&error))),
    });
    let verdicts: Vec<_> = plain
        .into_iter()
        .filter_map(|plain| plain.map(Ok).or_else(|| verdicts.next()))
        .collect::<Result<_>>()?;
    let status = |(model, assessment): (list::Model, Assessment)| ModelStatus {
        notes: meta::mistakes(&workspace.project()[model.id]),
        model,
        state: assessment.state,
        summary: assessment.summary,
        evidence: assessment.evidence,
        fix: assessment.fix,
        cause: None,
        comparison: None,
        timed_out: assessment.timed_out,
    };
    Ok(models.into_iter().zip(verdicts).map(status).collect())
}

fn without_a_look(workspace: &Workspace, model: &list::Model) -> Option<Assessment> {
    let is_broken = workspace.project()[model.id].error.is_some();
    match (&model.error, model.built) {
        (Some(error), built) if is_broken || built == Some(true) => Some(Assessment::failed(error)),
        (_, Some(false)) => {
            let build = Action::run(vec![format!("+{}", model.name)], Options::default());
            let fix = Some(Fix::new(workspace, "build it and its parents", build));
            Some(Assessment {
                fix,
                ..Assessment::new(
                    State::NotBuilt,
                    format!("There is no table {}.", model.relation),
                )
            })
        }
        _ if model.built.is_none()
            || (model.watermark.column.is_some() && !model.watermark.measured) =>
        {
            Some(Assessment::failed(&Diagnostic::cancelled()))
        }
        _ => None,
    }
}

impl<'a> StatusProbe<'a> {
    fn new(
        workspace: &'a Workspace,
        model: &'a list::Model,
        options: &'a ReadOptions,
        dbt_results: Option<&'a DbtResults>,
    ) -> Self {
        let node = &workspace.project()[model.id];
        let dialect = workspace.dialect();
        let watermark = &model.watermark;
        let is_time = watermark.instant.is_some() || future::is_ahead(watermark);
        let time = match &watermark.stored_name {
            Some(name) if is_time => Some(dialect.quote(name)),
            _ => None,
        };
        let probe = Probe {
            table: node.relation.to_string(),
            time,
            since: duplicates::recent_since(model),
            dialect,
        };
        Self {
            workspace,
            model,
            node,
            probe,
            hashed: HashedKey::of(workspace, model.id, &model.unique_key),
            options,
            dbt_results,
        }
    }

    fn verdict(
        &self,
        session: &Arc<dyn Session>,
        repeats: &Result<duplicates::Repeats>,
    ) -> Result<Assessment> {
        let heeds = |state| !meta::accepts(self.node, state);
        let mut failure = None;
        if heeds(State::Failing) {
            failure = failing::last_run(self);
            if let Some(verdict) = failing::next_run(self, session)? {
                return Ok(verdict);
            }
        }
        // Damage in the table is often why a run failed, so it comes first.
        let with_failure = |mut verdict: Assessment| {
            let evidence = failure.iter().flat_map(|failure| &failure.evidence);
            verdict.evidence.extend(evidence.cloned());
            verdict
        };
        let mut watermark = self.model.watermark.instant;
        if future::is_ahead(&self.model.watermark) && heeds(State::FutureWatermark) {
            match future::verdict(self, session)? {
                future::Outcome::Poisoned(verdict) => return Ok(with_failure(*verdict)),
                future::Outcome::Harmless(rest) => watermark = rest.or(watermark),
            }
        }
        if let Ok(repeats) = repeats
            && heeds(State::Duplicates)
            && let Some(verdict) = duplicates::verdict(self, session, repeats)?
        {
            return Ok(with_failure(verdict));
        }
        if let Some(failure) = failure {
            return Ok(failure);
        }
        let mut verdict = late::verdict(self, session, watermark)?;
        if verdict.state.needs_attention() && !heeds(verdict.state) {
            verdict = Assessment {
                evidence: verdict.evidence,
                ..Assessment::new(State::Fresh, accepted(verdict.state))
            };
        }
        // A model is not called fine when its keys could not be looked at.
        match repeats {
            Err(error) if verdict.state == State::Fresh => Err(error.clone()),
            _ => Ok(verdict),
        }
    }

    fn watermark_evidence(&self) -> Evidence {
        let watermark = &self.model.watermark;
        let lag = self
            .model
            .lag_seconds
            .filter(|lag| *lag >= 0)
            .map(|lag| format!(", {} ago", short_span(lag)));
        let column = watermark.column.as_deref().unwrap_or_default();
        Evidence::new(
            "watermark",
            format!(
                "{column} = {}{}",
                watermark.label(),
                lag.unwrap_or_default()
            ),
        )
    }

    /// Runs the model, and the models below it.
    fn run_fix(&self, label: String) -> Fix {
        let project = self.workspace.project();
        let has_children = project
            .children(self.model.id)
            .iter()
            .any(|&id| project[id].kind == NodeKind::Model);
        let select = format!("{}{}", self.model.name, if has_children { "+" } else { "" });
        Fix::new(
            self.workspace,
            label,
            Action::run(
                vec![select],
                Options {
                    event_times: self.missed_periods().unwrap_or_default(),
                    ..Options::default()
                },
            ),
        )
    }

    /// The range to run a microbatch model for, if a plain run would not reach back to its newest
    /// row.
    fn missed_periods(&self) -> Option<EventTimes> {
        if self.model.strategy != Strategy::Microbatch {
            return None;
        }
        let Microbatch { size, lookback, .. } = Microbatch::of(self.node).ok()?;
        let start = size.floor(self.model.watermark.instant?);
        let current = size.floor(jiff::Timestamp::now());
        (start < size.add(current, -lookback)).then(|| EventTimes {
            start: Some(start),
            end: Some(size.add(current, 1)),
        })
    }
}
