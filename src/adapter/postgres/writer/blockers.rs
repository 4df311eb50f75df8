//! Finds and names the sessions that a write is waiting for.

use super::PostgresWriter;
use super::sql::oid;
use crate::diagnostic::Result;
use crate::execute::job::Blocker;
use crate::plan::{joined, list};
use crate::time::short_span;
use crate::warehouse::Reply;

const NAMED_AT_MOST: usize = 3;

pub(super) struct Blockers {
    pub summary: Blocker,
    /// Identifies the transaction that has been in the way for the longest.
    pub oldest: Option<String>,
}

impl PostgresWriter<'_> {
    /// The sessions that hold the model, a view above it, or any table outright.
    pub(super) fn blockers(&self) -> Result<Blockers> {
        let reply = self
            .job
            .send(["select pg_stat_clear_snapshot()", &self.blockers_query()])?;
        let rows = 0..reply.rows.len();
        let mut label = list(
            rows.clone()
                .take(NAMED_AT_MOST)
                .map(|row| describe(&reply, row)),
        );
        if label.is_empty() {
            label = "another session".into();
        }
        let is_own = rows.into_iter().any(|row| reply.flag(row, 6));
        Ok(Blockers {
            summary: Blocker { label, is_own },
            oldest: reply.cell(0, 5).map(str::to_owned),
        })
    }

    /// A session of this command counts as our own only while it gets on with its work, or two
    /// could wait for each other for ever.
    fn blockers_query(&self) -> String {
        format!(
            "with recursive wanted (oid) as (
  select {table}::oid
  union select ev_class from wanted
  join pg_depend on refclassid = 'pg_class'::regclass and refobjid = wanted.oid
  join pg_rewrite on classid = 'pg_rewrite'::regclass and pg_rewrite.oid = objid
), holders as (
  select pid, min(virtualtransaction) as transaction,
    bool_or(relation in (table wanted) or {model}) is true as holds_model,
    bool_or(mode = 'AccessExclusiveLock' and relation in (select oid from pg_class)) as excludes,
    bool_or({operation}) as is_sibling
  from pg_locks where granted and pid <> pg_backend_pid() group by pid
)
select pid, application_name, usename, state,
  extract(epoch from clock_timestamp() - xact_start)::bigint, transaction,
  holds_model and is_sibling and wait_event_type is distinct from 'Lock'
    and (excludes or state = 'active')
from pg_stat_activity join holders using (pid)
where datname = current_database() and (holds_model or excludes)
order by holds_model desc, xact_start, pid",
            table = oid(self.job.relation()),
            model = self.model_key().is_held(),
            operation = self.operation_key().is_held(),
        )
    }
}

/// `session 4711 (psql, ann, idle in transaction for 3m)`.
fn describe(reply: &Reply, row: usize) -> String {
    let seconds = reply.cell(row, 4).and_then(|seconds| seconds.parse().ok());
    let age = seconds.map(|seconds| format!("for {}", short_span(seconds)));
    let state = reply
        .cell(row, 3)
        .map(|state| joined([state].into_iter().chain(age.as_deref()), " "));
    let facts = [reply.cell(row, 1), reply.cell(row, 2), state.as_deref()];
    let facts = facts.into_iter().flatten().filter(|fact| !fact.is_empty());
    format!(
        "session {} ({})",
        reply.cell(row, 0).unwrap_or("?"),
        list(facts)
    )
}
