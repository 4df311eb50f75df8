//! Keeps two runs off one model. Snowflake has no locks to take, so a run makes an empty table that
//! only one can make. Its comment says who holds it and until when. None of this needs a running
//! warehouse.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::{DIALECT, show};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::Job;
use crate::execute::backup::fingerprint;
use crate::sql::Relation;
use crate::time::short_instant;
use crate::warehouse::Session;

const FORMAT_VERSION: u32 = 1;
const HEARTBEAT: Duration = Duration::from_secs(120);
/// Longer than a heartbeat and the five minutes for which Snowflake lets a dead client's statement
/// run on.
const LASTS: SignedDuration = SignedDuration::from_mins(10);
const ALREADY_EXISTS: &str = "42710";

/// The comment on a lease, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Holder {
    /// The format's version.
    highwater_lease: u32,
    id: String,
    user: String,
    host: String,
    process: u32,
    until: Timestamp,
}

fn this_host() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

impl Holder {
    /// Its time is up, or it ran on this machine and was killed.
    fn is_gone(&self) -> bool {
        let process = i32::try_from(self.process).ok().and_then(Pid::from_raw);
        let is_dead = |process| test_kill_process(process) == Err(rustix::io::Errno::SRCH);
        self.until < Timestamp::now() || (self.host == this_host() && process.is_some_and(is_dead))
    }

    /// With the time counted from now.
    fn renewed_comment(&self) -> String {
        let until = Timestamp::now()
            .checked_add(LASTS)
            .unwrap_or(Timestamp::MAX);
        DIALECT.literal(
            &serde_json::json!(Self {
                until,
                ..self.clone()
            })
            .to_string(),
        )
    }
}

/// `None` when there is no lease that this role can see.
fn comment_on(session: &dyn Session, table: &Relation) -> Result<Option<String>> {
    Ok(show(session, "objects", table)?
        .map(|found| found.named(0, "comment").unwrap_or_default().to_owned()))
}

fn is_held(session: &dyn Session, table: &Relation, id: &str) -> Result<bool> {
    Ok(comment_on(session, table)?
        .is_some_and(|comment| comment.is_empty() || comment.contains(id)))
}

pub(super) struct Lease {
    table: Relation,
    id: String,
    /// Dropping the sender stops the thread.
    heartbeat: (mpsc::Sender<()>, JoinHandle<()>),
}

impl Lease {
    /// Waits for another holder as for a lock.
    pub fn take(job: &Job, id: &str) -> Result<Self> {
        let session = job.session.as_ref();
        let table = job
            .relation()
            .sibling(DIALECT.fold(&format!("_hw_lease_{}", fingerprint(job.relation()))));
        let holder = Holder {
            highwater_lease: FORMAT_VERSION,
            id: id.to_owned(),
            user: std::env::var("USER").unwrap_or_else(|_| "someone".into()),
            host: this_host(),
            process: std::process::id(),
            until: Timestamp::now(),
        };
        let create = || {
            job.send([format!(
                "create transient table {table} (held boolean) comment = {}",
                holder.renewed_comment()
            )])
        };
        let other = || {
            Ok::<_, Diagnostic>(
                comment_on(session, &table)?
                    .and_then(|comment| serde_json::from_str::<Holder>(&comment).ok()),
            )
        };
        let take = || {
            let mut outcome = create();
            let is_taken = |outcome: &Result<_>| {
                outcome
                    .as_ref()
                    .is_err_and(|error: &Diagnostic| error.has_code(ALREADY_EXISTS))
            };
            if is_taken(&outcome) && other()?.is_some_and(|other| other.is_gone()) {
                job.send([format!("drop table if exists {table}")])?;
                outcome = create();
            }
            if is_taken(&outcome) {
                Err(Diagnostic::new(Kind::Locked, "the lease is taken"))
            } else {
                outcome
            }
        };
        let blocker = || {
            let who = other()?.map_or(
                "another role".into(),
                |Holder {
                     user,
                     host,
                     process,
                     until,
                     ..
                 }| {
                    format!(
                        "{user} on {host}, process {process}, until {} UTC unless renewed",
                        short_instant(until)
                    )
                },
            );
            Ok(format!(
                "another highwater run ({who}; its lease is the table {})",
                table.label(DIALECT)
            ))
        };
        job.wait_for_lock(take, blocker)?;

        // On a session of its own, since the run's is busy and DDL would commit its transaction.
        let (stop, stopped) = mpsc::channel();
        let session = job.session.clone();
        let renewed = table.clone();
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // A beat may be missed: `confirm` tells whether the lease was lost by it.
                session
                    .another()
                    .and_then(|session| renew(session.as_ref(), &renewed, &holder))
                    .ok();
            }
        });
        Ok(Self {
            table,
            id: id.to_owned(),
            heartbeat: (stop, thread),
        })
    }

    /// The second look, just before a change becomes lasting.
    pub fn confirm(&self, job: &Job) -> Result<()> {
        if job.is_recording || is_held(job.session.as_ref(), &self.table, &self.id)? {
            return Ok(());
        }
        Err(Diagnostic::new(
            Kind::Locked,
            "this run lost its lease on the model, so it gave way",
        )
        .hint("run it again"))
    }

    /// `is_confirmed` says that `confirm` has just passed.
    pub fn release(self, session: &dyn Session, is_confirmed: bool) -> Result<()> {
        let (stop, thread) = self.heartbeat;
        drop(stop);
        thread.join().ok();
        if is_confirmed || is_held(session, &self.table, &self.id)? {
            session.execute(&format!("drop table if exists {}", self.table))?;
        }
        Ok(())
    }
}

fn renew(session: &dyn Session, table: &Relation, holder: &Holder) -> Result<()> {
    if is_held(session, table, &holder.id)? {
        session.execute(&format!(
            "comment on table {table} is {}",
            holder.renewed_comment()
        ))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_of_version_1_holds_until_its_time_or_its_process_ends() {
        let comment = r#"{"highwater_lease":1,"id":"5c1d","user":"ada","host":"elsewhere","process":2147483647,"until":"2999-01-01T00:00:00Z"}"#;
        let holder: Holder = serde_json::from_str(comment).unwrap();
        assert!(!holder.is_gone());
        assert!(
            Holder {
                until: Timestamp::UNIX_EPOCH,
                ..holder.clone()
            }
            .is_gone()
        );
        assert!(
            Holder {
                host: this_host(),
                ..holder.clone()
            }
            .is_gone()
        );
        assert!(
            !Holder {
                host: this_host(),
                process: std::process::id(),
                ..holder
            }
            .is_gone()
        );
    }
}
