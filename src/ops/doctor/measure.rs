//! What `doctor` asks the warehouse. Each look stands alone, so one that fails or takes too long silences only its rules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::diagnostic::{Code, Diagnostic, Kind, Result};
use crate::doctor::{Facts, History, KeyChange, LogicChange};
use crate::execute::preflight;
use crate::guard;
use crate::incremental::Strategy;
use crate::incremental::filter::FilterKind;
use crate::incremental::lateness::only_rises;
use crate::ops::built_model::BuiltModel;
use crate::ops::drift::{self, Compared};
use crate::ops::hashed_key::HashedKey;
use crate::ops::relatives::logic_of;
use crate::ops::{Branch, Preview, Workspace, git, history, lateness, status};
use crate::plan::{enclosed, list};
use crate::probe::health::{history_query, null_keys_query, stale_keys_query};
use crate::probe::timeline::Between;
use crate::project::NodeId;
use crate::sql::Dialect;
use crate::time::{Period, parse_instant};
use crate::warehouse::{Cancel, Session};
use crate::words::{count, grouped};

const POSTGRES_LIMIT: Duration = Duration::from_secs(10);
/// Snowflake may first have to wake a warehouse.
const SNOWFLAKE_LIMIT: Duration = Duration::from_secs(60);
/// The days before the window that are compared, to see whether the logic has changed.
const SAMPLE_DAYS: i64 = 7;

type Look<'a> = fn(&Doctor<'a>, &mut Facts) -> Result<()>;

/// Whether each view that one examination has met differs from its file. Many models read the same views.
#[derive(Default)]
pub struct Views(Mutex<HashMap<NodeId, bool>>);

pub(super) struct Doctor<'a> {
    pub built: BuiltModel<'a>,
    /// The next run's select.
    pub batch: Preview,
    hashed: Option<HashedKey>,
    views: &'a Views,
}

/// Fills in `facts.measured`, and gives the hashed key if the stored keys can be computed again by it.
pub fn measure(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    facts: &mut Facts,
    notes: &mut Vec<String>,
    views: &Views,
    cancel: &Cancel,
) -> Result<Option<HashedKey>> {
    let is_postgres = workspace.dialect() == Dialect::Postgres;
    let limit = Some(if is_postgres {
        POSTGRES_LIMIT
    } else {
        SNOWFLAKE_LIMIT
    });
    facts.measured.server_version = is_postgres.then(|| session.server_version());
    let built = match BuiltModel::open(workspace, session, facts.id, limit) {
        Err(error) if error.has_code(Code::NotBuilt) => {
            notes.push("it is not built, so the rules that look at rows are silent".into());
            let preview = workspace.preview(Some(session), facts.id, Branch::Full, limit);
            facts.measured.columns = preview
                .and_then(|preview| session.describe(&preview.rendered.sql, &preview.read_options))
                .ok();
            return Ok(None);
        }
        built => built?,
    };
    facts.measured.table = Some(built.table.clone());
    let batch = match built.preview(Branch::Incremental, Between::default()) {
        Err(error)
            if matches!(
                error.kind,
                Kind::Refused | Kind::NotNative | Kind::Cancelled | Kind::Timeout
            ) =>
        {
            notes.push(format!("its rows were not looked at: {}", error.message));
            return Ok(None);
        }
        batch => batch?,
    };
    facts.measured.columns = Some(built.describe(&batch)?);
    let hashed = HashedKey::of(workspace, facts.id, &built.settings.key)
        .filter(|key| key.can_be_read_on(session.as_ref(), &built.table));
    let doctor = Doctor {
        built,
        batch,
        hashed,
        views,
    };
    let looks: [(&str, Look<'_>); 7] = [
        ("its watermark", Doctor::watermark),
        ("its keys", Doctor::keys),
        ("its delays", Doctor::delays),
        ("its totals", Doctor::totals),
        ("its history", Doctor::history),
        ("its logic", Doctor::logic),
        ("its plan", super::scans::look),
    ];
    for (what, look) in looks {
        cancel.check()?;
        match look(&doctor, facts) {
            Err(error) if error.kind == Kind::Connection => return Err(error),
            Err(error) if error.was_stopped() => {
                notes.push(format!("{what} could not be measured in time"))
            }
            // The project's own faults are for the rules to name, and a column that cannot be chosen is no fault.
            Err(error) if error.kind == Kind::Database => {
                notes.push(format!("{what} could not be measured: {}", error.message))
            }
            _ => {}
        }
    }
    Ok(doctor.hashed)
}

impl Doctor<'_> {
    fn watermark(&self, facts: &mut Facts) -> Result<()> {
        let built = &self.built;
        let is_empty = |rows: String| {
            built
                .read_with(&self.batch, &format!("select 1 from {rows} as t limit 1"))
                .map(|reply| reply.rows.is_empty())
        };
        facts.measured.is_stalled =
            is_empty(built.relation())? && is_empty(enclosed(&self.batch.rendered.sql))?;
        facts.measured.rows_ahead = status::ahead(built)?
            .filter(|ahead| ahead.is_poison)
            .map_or(0, |ahead| ahead.rows);
        Ok(())
    }

    fn keys(&self, facts: &mut Facts) -> Result<()> {
        let (built, key, measured) = (&self.built, &self.built.settings.key, &mut facts.measured);
        if key.is_empty() {
            return Ok(());
        }
        let next = built.next_run(&self.batch, true)?;
        measured.duplicates = next.counted.duplicates;
        let batch = enclosed(&self.batch.rendered.sql);
        for rows in [built.relation(), batch.clone()] {
            measured.null_keys = measured.null_keys.max(
                built
                    .read_with(&self.batch, &null_keys_query(&rows, key))?
                    .count_or_zero(0, 0),
            );
        }
        let mut rekeyed = guard::rekeyed(next.rekeyed, "", &built.settings)
            .err()
            .map(|_| next.rekeyed.returning);
        if let Some(key) = &self.hashed {
            let stale = |rows: &str| {
                built.read_with(
                    &self.batch,
                    &stale_keys_query(rows, &key.column, &key.made.expression),
                )
            };
            // The model's own rows must bear the expression out, or it has been misread.
            let (stored, incoming) = (stale(&built.relation())?, stale(&batch)?);
            let is_borne_out =
                incoming.count_or_zero(0, 0) > 0 && incoming.count_or_zero(0, 1) == 0;
            rekeyed = Some(stored.count_or_zero(0, 1))
                .filter(|rows| *rows > 0 && is_borne_out)
                .or(rekeyed);
        }
        measured.rekeyed = rekeyed.map(|rows| {
            let (place, commit) = self
                .hashed
                .as_ref()
                .map(|key| key.origin(facts.project))
                .unzip();
            KeyChange {
                rows,
                place,
                commit: commit.flatten().map(|commit| commit.label()),
            }
        });
        Ok(())
    }

    fn delays(&self, facts: &mut Facts) -> Result<()> {
        let built = &self.built;
        if !matches!(built.filter.kind, FilterKind::Watermark | FilterKind::Clock) {
            return Ok(());
        }
        let inputs = lateness::inputs(built)?;
        if let Some((input, filtered)) = inputs
            .iter()
            .find(|input| input.is_filtered)
            .zip(built.filter.input_column.as_ref())
        {
            let is_business_time = !only_rises(filtered)
                && input
                    .columns
                    .iter()
                    .any(|column| column.name == *filtered && column.kind.is_instant());
            facts.measured.unused_load_time = input
                .load_time(built)
                .map(|time| time.name)
                .filter(|name| is_business_time && name != filtered);
        }
        let found = lateness::measure(built, &inputs, &lateness::Request::default())?;
        facts.measured.p99 = found.p99_seconds.map(|p99| (p99, found.outage.is_some()));
        Ok(())
    }

    /// Holds the next batch against the full select, key by key.
    fn totals(&self, facts: &mut Facts) -> Result<()> {
        let built = &self.built;
        let is_filtered = matches!(facts.filter.kind, FilterKind::Watermark | FilterKind::Clock);
        if !is_filtered
            || !facts.shape.has_totals
            || facts.shape.reads_stored_rows
            || facts.has_own_strategy
            || built.settings.strategy == Strategy::Append
        {
            return Ok(());
        }
        let Compared {
            mut comparison,
            preview,
            ..
        } = Compared::new(built, &drift::Request::default())?;
        comparison.table = format!("{} as batch", comparison.fresh(&self.batch.rendered.sql));
        let query = comparison.query(&preview.rendered.sql, &Default::default())?;
        let (periods, _) = comparison.read(&built.read_with(&self.batch, &query)?)?;
        facts.measured.partial_totals = periods.iter().map(|period| period.changed).sum();
        Ok(())
    }

    fn history(&self, facts: &mut Facts) -> Result<()> {
        let built = &self.built;
        let Some(time) = built.time_column(None)? else {
            return Ok(());
        };
        let full = built.preview(Branch::Full, Between::default())?;
        if built
            .volatile_columns(&full.rendered.sql)
            .contains(&time.name)
        {
            return Ok(());
        }
        let reply = built.read_with(
            &full,
            &history_query(&built.relation(), &full.rendered.sql, &time.sql()),
        )?;
        let [first, last, input_starts] =
            [1, 2, 3].map(|column| reply.cell(0, column).and_then(parse_instant));
        // A few old rows that have since been updated, or deleted on purpose, are no history.
        let rows = reply.count_or_zero(0, 0);
        let is_days = |first: &jiff::Timestamp| {
            input_starts.is_none_or(|start| Period::Day.floor(*first) < Period::Day.floor(start))
        };
        let Some((first, last)) = first.filter(is_days).zip(last) else {
            return Ok(());
        };
        let scope = crate::ops::Scope {
            to: input_starts,
            ..Default::default()
        };
        let gone = Compared::new(
            built,
            &drift::Request {
                scope,
                ..Default::default()
            },
        )?
        .measure(built)
        .map(|drift| drift.extra);
        facts.measured.history = Some(History {
            rows: gone.unwrap_or(rows),
            first,
            last,
        })
        .filter(|history| history.rows * 2 > rows);
        Ok(())
    }

    fn logic(&self, facts: &mut Facts) -> Result<()> {
        let workspace = self.built.workspace;
        let mut change = LogicChange::default();
        for id in logic_of(facts.project, facts.id)
            .into_iter()
            .filter(|&id| facts.project[id].materialized() == "view")
        {
            if self.view_differs(id)? {
                change.views.push(id);
            }
        }
        let rows = self.rows_of_old_logic(facts);
        change.rows = rows.clone().unwrap_or_default();
        if !change.views.is_empty() || change.rows.is_some() {
            change.commit = git::commits(workspace, facts.id)
                .first()
                .map(git::Commit::label);
            facts.measured.logic_change = Some(change);
        }
        rows.map(drop)
    }

    fn view_differs(&self, id: NodeId) -> Result<bool> {
        if let Some(&differs) = self.views.0.lock().get(&id) {
            return Ok(differs);
        }
        let BuiltModel {
            workspace,
            session,
            timeout,
            ..
        } = self.built;
        let view = workspace.preview(Some(session), id, Branch::Full, timeout)?;
        let differs = preflight::view_differs(
            session.as_ref(),
            &workspace.project()[id].relation,
            &view.rendered.sql,
        )?;
        self.views.0.lock().insert(id, differs);
        Ok(differs)
    }

    /// After an edit of the model's file any changed row is a sign. Otherwise most of those before the window must
    /// be, since a few may be late updates. So an edit that changes no row raises no alarm.
    fn rows_of_old_logic(&self, facts: &Facts) -> Result<Option<String>, Diagnostic> {
        let built = &self.built;
        let checksum =
            history::last_full_build(built.workspace, built.node).and_then(|entry| entry.checksum);
        let is_edited = checksum.is_some_and(|checksum| checksum != history::checksum(built.node));
        // Such a model's rows may depend on its earlier runs or its hooks, and then differ from a rebuild by design.
        let has_hooks = !self
            .batch
            .rendering
            .hooks(crate::render::HookTime::Post)?
            .is_empty();
        if facts.measured.rekeyed.is_some()
            || (!is_edited
                && (facts.shape.reads_stored_rows || has_hooks || facts.shape.cut.is_some()))
        {
            return Ok(None);
        }
        let mut request = drift::Request::default();
        if !is_edited {
            let Some(time) = built.time_column(None)? else {
                return Ok(None);
            };
            let until_now = Between {
                from: None,
                to: Some(facts.now),
            };
            let newest = built.read(&format!(
                "select max({}) from {} as t where {}",
                time.sql(),
                built.relation(),
                time.within(until_now)
            ))?;
            let Some(newest) = newest.cell(0, 0).and_then(parse_instant) else {
                return Ok(None);
            };
            let end = Period::Day.add(
                Period::Day.floor(newest),
                -(built.filter.window.seconds.unwrap_or(0) / 86_400) - 1,
            );
            (request.scope.from, request.scope.to) =
                (Some(Period::Day.add(end, -SAMPLE_DAYS)), Some(end));
        }
        let drift = Compared::new(built, &request)?.measure(built)?;
        let changed = if drift.key.is_empty() {
            drift.missing.min(drift.extra)
        } else {
            drift.changed
        };
        let dropped = if is_edited && facts.measured.history.is_none() {
            drift.extra
        } else {
            0
        };
        let is_sign = if is_edited {
            changed + dropped > 0
        } else {
            changed * 2 > drift.rows
                && (drift.missing == 0 || drift.key.is_empty() || changed > drift.missing)
        };
        let columns = list(drift.columns.iter().map(|column| &column.name));
        let columns = if columns.is_empty() {
            columns
        } else {
            format!(", in {columns}")
        };
        let sample = if is_edited {
            "stored row"
        } else {
            "sampled row"
        };
        Ok(is_sign.then(|| {
            format!(
                "{} of {} differ from what it gives now{columns}",
                grouped(changed.max(dropped)),
                count(drift.rows, sample)
            )
        }))
    }
}
