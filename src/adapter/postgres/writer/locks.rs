//! Taking locks without stalling readers, naming who is in the way, and giving way to dbt.

use std::time::Duration;

use super::{DIALECT, PostgresWriter, block, oid};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::backup::fingerprint;
use crate::execute::job::SAVEPOINT;
use crate::plan::{joined, list};
use crate::sql::Relation;
use crate::time::short_span;
use crate::warehouse::Table;

/// How long one try may wait. Readers queue behind it meanwhile; autovacuum gives way only after a second.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Raised when dbt waits to write the table that we hold.
const DBT_IS_WAITING: &str = "HW001";
/// Raised before the commit while dbt reads the table. The commit itself can fail on a lock, and that is not tried again.
const DBT_IS_READING: &str = "HW002";
const LOCK_NOT_AVAILABLE: &str = "55P03";

impl PostgresWriter<'_> {
    /// One lock on the model's name, which need not exist yet, and for an incremental table one that keeps out
    /// every other writer and lets readers pass. Gives what then stands under the name.
    pub(super) fn lock_model(&self) -> Result<Option<Table>> {
        let (job, relation) = (self.job, self.job.relation());
        let mut body = format!(
            "begin\n  perform pg_advisory_xact_lock({});\n",
            self.advisory_key()
        );
        if job.node().is_incremental() {
            body += &format!(
                "  if (select relkind in ('r', 'p') from pg_class where oid = {}) then\n    \
                 lock table {relation} in share row exclusive mode;\n  end if;\n{}",
                oid(relation),
                self.look_for_dbt(LOCK_NOT_AVAILABLE, LOCK_NOT_AVAILABLE)
            );
        }
        let statements = [
            lock_timeout(self.patience()),
            block(&(body + "end")),
            lock_timeout(job.options.lock_wait),
        ];
        let lock_and_look = || {
            job.send_ahead(&statements)
                .and_then(|()| job.session.table(relation))
        };
        job.wait_for_lock(|| job.attempt(lock_and_look), || self.blockers())
    }

    pub(super) fn holds_model(&self) -> Result<bool> {
        let query = format!(
            "select exists (select from pg_locks as held where pid = pg_backend_pid() and {})",
            self.is_advisory_lock()
        );
        Ok(self.job.send([query])?.cell(0, 0) != Some("f"))
    }

    /// Does `work`, which takes locks that stop readers. If one is not to be had soon, all of it is taken back, so
    /// that the readers who queued can pass, and it is tried again.
    pub(super) fn exclusively<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let job = self.job;
        let once = || {
            job.send_ahead([lock_timeout(self.patience())])?;
            let value = work()?;
            job.send_ahead([lock_timeout(job.options.lock_wait)])?;
            Ok(value)
        };
        job.wait_for_lock(
            || job.attempt(once).map_err(|error| self.explain_dbt(error)),
            || self.blockers(),
        )
    }

    /// Locks views before their table, as readers do, and within one allowance of time for all of them.
    pub(super) fn lock_for_change(&self, views: &[&Relation], tables: &[&Relation]) -> Result<()> {
        let milliseconds = self.patience().as_millis();
        let time_left = "perform set_config('lock_timeout', \
             greatest(1, extract(epoch from deadline - clock_timestamp()) * 1000)::int::text, true);";
        // `lock table` on a view would lock all that it reads. Giving it its own owner locks it alone.
        let lock_view = |view: &&Relation| {
            let name = DIALECT.literal(&view.to_string());
            format!(
                "  {time_left}\n  execute format('alter table %s owner to %s', {name}, (select relowner::regrole from pg_class where oid = {}));\n",
                oid(view)
            )
        };
        let lock_table = |table: &&Relation| {
            format!("  {time_left}\n  lock table {table} in access exclusive mode;\n")
        };
        let body = format!(
            "declare deadline timestamptz := clock_timestamp() + interval '{milliseconds} ms';\nbegin\n{}{}{}end",
            self.look_for_dbt(DBT_IS_WAITING, LOCK_NOT_AVAILABLE),
            joined(views.iter().map(lock_view), ""),
            joined(tables.iter().map(lock_table), ""),
        );
        self.job.send([block(&body)]).map(drop)
    }

    /// dbt reads its watermark before it waits for a lock, so a write that it queued behind must not commit.
    /// The look for it travels with `commit`.
    pub(super) fn giving_way_to_dbt(&self, commit: impl Fn() -> Result<()>) -> Result<()> {
        let job = self.job;
        if !job.node().is_incremental() {
            return commit();
        }
        let look = block(&format!(
            "begin\n{}end",
            self.look_for_dbt(DBT_IS_WAITING, DBT_IS_READING)
        ));
        let once = || match job.send_ahead([SAVEPOINT, &look]).and_then(|()| commit()) {
            Err(error) if is_one_of(&error, &[DBT_IS_READING]) => {
                job.step_back(Diagnostic::new(Kind::Locked, &error.message))
            }
            outcome => Ok(outcome),
        };
        job.wait_for_lock(once, || self.blockers())?
            .map_err(|error| self.explain_dbt(error))
    }

    /// Raises `if_waiting` when dbt waits to write the table, and `if_reading` while it reads it.
    fn look_for_dbt(&self, if_waiting: &str, if_reading: &str) -> String {
        let locks = format!(
            "select from pg_locks as held join pg_stat_activity using (pid)\n      \
             where application_name = 'dbt' and datname = current_database() and held.relation = {}",
            oid(self.job.relation())
        );
        format!(
            "  perform pg_stat_clear_snapshot();\n  \
             if exists ({locks} and not granted and mode <> 'AccessShareLock') then\n    \
             raise 'dbt is waiting to write the table' using errcode = '{if_waiting}';\n  \
             elsif exists ({locks} and granted) then\n    raise 'dbt is using the table' using errcode = '{if_reading}';\n  end if;\n"
        )
    }

    fn explain_dbt(&self, error: Diagnostic) -> Diagnostic {
        if !error.has_code(DBT_IS_WAITING) {
            return error;
        }
        Diagnostic::refused(
            "gave way to a dbt run that is waiting to write this table; nothing was changed",
        )
        .hint("run again when dbt has finished")
    }

    /// Rewrites the error of a statement that timed out on a lock of its own, such as one on a source.
    pub(super) fn name_blocker(&self, error: &mut Diagnostic) {
        const DEADLOCK: &str = "40P01";
        if let (false, Ok(blocker)) = (error.has_code(DEADLOCK), self.blockers()) {
            *error = self.job.gave_up(&blocker, self.job.options.lock_wait);
        }
    }

    /// The sessions that hold the model, a view on it, or any table outright, the oldest first.
    fn blockers(&self) -> Result<String> {
        let table = oid(self.job.relation());
        let query = format!(
            "select pid, application_name, usename, state, extract(epoch from clock_timestamp() - xact_start)::bigint\n\
             from pg_stat_activity join lateral (\n  \
             select bool_or(held.relation = {table} or {advisory}) as holds_model from pg_locks as held\n  \
             where held.pid = pg_stat_activity.pid and granted and (held.relation = {table} or {advisory}\n    \
             or mode = 'AccessExclusiveLock' and exists (select from pg_class where oid = held.relation))\n\
             ) as held on holds_model is not null\n\
             where pid <> pg_backend_pid() and datname = current_database() order by holds_model desc, xact_start limit 3",
            advisory = self.is_advisory_lock(),
        );
        let reply = self.job.send(["select pg_stat_clear_snapshot()", &query])?;
        let sessions = (0..reply.rows.len()).map(|row| {
            let age = reply
                .cell(row, 4)
                .and_then(|seconds| seconds.parse().ok())
                .map(|seconds| format!("for {}", short_span(seconds)));
            let state = reply
                .cell(row, 3)
                .map(|state| joined([state].into_iter().chain(age.as_deref()), " "));
            let facts = [reply.cell(row, 1), reply.cell(row, 2), state.as_deref()]
                .into_iter()
                .flatten()
                .filter(|fact| !fact.is_empty());
            format!(
                "session {} ({})",
                reply.cell(row, 0).unwrap_or("?"),
                list(facts)
            )
        });
        Ok(Some(list(sessions))
            .filter(|sessions| !sessions.is_empty())
            .unwrap_or_else(|| "another session".into()))
    }

    /// Two positive numbers that stand for the model.
    fn advisory_key(&self) -> String {
        let digits = fingerprint(self.job.relation());
        list(
            [&digits[..7], &digits[7..14]]
                .map(|half| u32::from_str_radix(half, 16).unwrap_or(0).to_string()),
        )
    }

    fn is_advisory_lock(&self) -> String {
        format!(
            "held.locktype = 'advisory' and (held.classid::bigint, held.objid::bigint) = ({})",
            self.advisory_key()
        )
    }

    pub(super) fn patience(&self) -> Duration {
        PATIENCE.min(self.job.options.lock_wait)
    }
}

/// Zero would mean for ever, and the setting is a 32-bit number.
pub(super) fn lock_timeout(time: Duration) -> String {
    format!(
        "set local lock_timeout = {}",
        time.as_millis().clamp(1, i32::MAX as u128)
    )
}

/// Whether the warehouse rejected a statement with one of these codes.
pub(super) fn is_one_of(error: &Diagnostic, codes: &[&str]) -> bool {
    error.kind == Kind::Database && codes.iter().any(|code| error.has_code(*code))
}
