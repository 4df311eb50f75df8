//! Scripts, read-only queries and transactions on one connection.

use std::time::Instant;

use itertools::Itertools;

use super::catalog;
use super::connect::APPLICATION_NAME;
use super::link::{Answer, Link, Request};
use super::tap::Transaction;
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::sql::Dialect::Postgres;
use crate::sql::script::{self, StatementKind};
use crate::sql::{Relation, token};
use crate::warehouse::Log;
use crate::warehouse::driver::Driver;
use crate::warehouse::{Cancel, Column, Listed, ReadOptions, Reply, Sent, Table};

/// The SQLSTATEs that `vacuum`, `create index concurrently` and a procedure that commits raise
/// inside a transaction.
const NEEDS_NO_TRANSACTION: [&str; 2] = ["25001", "2D000"];

/// Whatever the server's default, a statement must see what was committed while the transaction
/// waited for a lock.
const BEGIN: &str = "begin isolation level read committed";

pub struct Connection {
    link: Link,
    /// The `set local` statements that each transaction starts with.
    preamble: Vec<String>,
    /// `begin` has been called but not yet sent. It goes with the first statement, to save a round
    /// trip.
    begin_is_due: bool,
    log: Log,
}

impl Connection {
    pub fn new(link: Link, preamble: Vec<String>, log: Log) -> Self {
        Self {
            link,
            preamble,
            begin_is_due: false,
            log,
        }
    }

    fn logged(
        &mut self,
        sql: &str,
        send: impl FnOnce(&mut Self) -> Result<Answer>,
    ) -> Result<Answer> {
        let sql = self.after_what_is_ahead(sql);
        let started = Instant::now();
        let outcome = send(self);
        let rows = outcome
            .as_ref()
            .map(|answer| answer.replies.last().map(|reply| reply.affected));
        (self.log)(Sent::ended(&sql, started, rows));
        outcome
    }

    fn after_what_is_ahead(&self, sql: &str) -> String {
        self.link
            .ahead
            .iter()
            .map(String::as_str)
            .chain([sql])
            .join(";\n")
    }

    /// The statements of one request share a transaction even without `begin`, so `set local` holds
    /// for them.
    fn send_script(&mut self, statements: &[&str]) -> Result<Answer> {
        let mut parts: Vec<(&str, bool)> = Vec::new();
        parts.extend(self.begin_is_due.then_some((BEGIN, false)));
        let mut needs_preamble = self.link.transaction == Transaction::None;
        for statement in statements {
            if needs_preamble {
                parts.extend(
                    self.preamble
                        .iter()
                        .map(|setting| (setting.as_str(), false)),
                );
            }
            parts.push((statement, true));
            needs_preamble = script::kind(statement, Postgres).ends_transaction(Postgres);
        }
        let outcome = self
            .link
            .send_one(parts.iter().map(|(sql, _)| *sql).join(";\n"));
        // After a syntax error nothing has run, not even `begin`.
        self.begin_is_due &= outcome.is_err() && self.link.transaction == Transaction::None;
        let mut answer = outcome?;
        let mut is_callers = parts.iter().map(|(_, is_callers)| *is_callers);
        answer.replies.retain(|_| is_callers.next().unwrap_or(true));
        Ok(answer)
    }

    /// Runs a statement that cannot be in a transaction. `set local` cannot apply, so the profile's
    /// settings are set on the session and reset in the same round trip.
    fn send_alone(&mut self, statement: &str) -> Result<Answer> {
        let settings = &self.link.settings.session;
        if settings.is_empty() {
            return self.link.send_one(statement);
        }
        let set = settings
            .iter()
            .map(|setting| format!("set {setting};"))
            .collect();
        let unset = "reset role; reset search_path; reset timezone".to_owned();
        let [set, answer, unset] = self
            .link
            .send_each([set, statement.to_owned(), unset].map(Request::Script))?;
        set.and(unset).and(answer)
    }

    /// Runs `query` in a read-only transaction or savepoint that is rolled back, all in one round
    /// trip.
    fn send_read_only(&mut self, query: &str, options: &ReadOptions) -> Result<Answer> {
        let was_idle = self.link.transaction == Transaction::None;
        // After a first query, a transaction can no longer be made writable.
        let (open, close) = if was_idle {
            (
                format!("{BEGIN} read only; {}; select", self.preamble.join("; ")),
                "rollback",
            )
        } else {
            (
                "savepoint highwater_read".into(),
                "rollback to highwater_read; release highwater_read",
            )
        };
        let mut requests = vec![Request::Script(open)];
        requests.extend(options.settings.iter().cloned().map(Request::Single));
        let limit = options
            .timeout
            .map(|limit| limit.as_millis().clamp(1, i32::MAX as u128));
        let limit = limit
            .map(|millis| format!("set local statement_timeout = {millis}"))
            .unwrap_or_default();
        requests.push(Request::Script(format!(
            "set transaction read only; {limit}"
        )));
        // A second defence against several statements, in case the server lexes the text
        // differently from us. The extended protocol rejects more than one, which aborts the
        // transaction, so the query after it does not run.
        if query.contains(';') {
            let is_utility = token::code(query, Postgres)
                .next()
                .is_some_and(|word| word.is_any(&["show", "explain"]));
            requests.push(Request::Single(format!(
                "{}{query}",
                if is_utility { "" } else { "explain\n" }
            )));
        }
        requests.extend([Request::Script(query.into()), Request::Script(close.into())]);

        let mut answers = self.link.send(requests)?;
        if answers.pop().is_some_and(|closed| closed.is_err()) {
            // A cancel request can hit the rollback too.
            self.link.send_one(close)?;
        }
        answers
            .into_iter()
            .try_fold(Answer::default(), |_, answer| answer)
    }

    fn end_transaction(&mut self, statement: &str) -> Result<()> {
        self.begin_is_due = false;
        if self.link.transaction == Transaction::None {
            return Ok(());
        }
        // In one request, so that a failure before a commit stops it, and leaves the transaction
        // open.
        let script = self.after_what_is_ahead(statement);
        self.link.ahead.clear();
        self.logged(&script, |this| this.link.send_one(&script))
            .map(drop)
    }
}

impl Driver for Connection {
    fn set_cancel(&mut self, cancel: Cancel) {
        self.link.cancel = cancel;
    }

    fn recycle(&mut self) -> bool {
        self.link.is_alive()
    }

    fn server_version(&self) -> u32 {
        self.link.server_version
    }

    fn execute(&mut self, script: &str) -> Result<Vec<Reply>> {
        let statements = script::statements(script, Postgres);
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        let is_outside = self.link.transaction == Transaction::None && !self.begin_is_due;
        let answer = self.logged(script, |this| {
            match (this.send_script(&statements), &statements[..]) {
                (Err(error), [only])
                    if is_outside
                        && script::kind(only, Postgres) == StatementKind::Other
                        && NEEDS_NO_TRANSACTION
                            .iter()
                            .any(|code| error.has_code(*code)) =>
                {
                    this.send_alone(only)
                }
                (outcome, _) => outcome,
            }
        });
        Ok(answer?.replies)
    }

    fn send_ahead(&mut self, script: &str) -> Result<()> {
        if std::mem::take(&mut self.begin_is_due) {
            self.link.ahead.extend(
                [BEGIN.to_owned()]
                    .into_iter()
                    .chain(self.preamble.iter().cloned()),
            );
            self.link.transaction = Transaction::Open;
        }
        if self.link.transaction != Transaction::Open {
            return self.execute(script).map(drop);
        }
        self.link.ahead.push(script.to_owned());
        Ok(())
    }

    fn read(&mut self, query: &str, options: &ReadOptions) -> Result<Reply> {
        Ok(self
            .logged(query, |this| this.send_read_only(query, options))?
            .replies
            .pop()
            .unwrap_or_default())
    }

    fn describe(&mut self, query: &str, options: &ReadOptions) -> Result<Vec<Column>> {
        let empty = format!("select * from (\n{query}\n) as described limit 0");
        let mut answer = self.logged(&empty, |this| this.send_read_only(&empty, options))?;
        let fields = answer.replies.pop().unwrap_or_default().fields;
        if fields.is_empty() {
            return Ok(Vec::new());
        }
        // Without the caller's settings, so that types are named as `table` names them.
        let types = self.read(
            &catalog::type_names_query(&answer.types),
            &ReadOptions::default(),
        )?;
        Ok(catalog::described(fields, &types))
    }

    fn relations(&mut self, database: &str, schemas: &[&str]) -> Result<Vec<Listed>> {
        Ok(catalog::listed(
            database,
            &self.read(&catalog::relations_query(schemas), &ReadOptions::default())?,
        ))
    }

    fn table(&mut self, relation: &Relation) -> Result<Option<Table>> {
        Ok(catalog::table(
            relation,
            &self.execute(&catalog::table_script(relation))?,
        ))
    }

    fn scan_estimate(&mut self, _query: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    fn reset(&mut self) -> Result<()> {
        // A pooler applies start-up parameters with `set`, so `reset all` undoes them and they must
        // be set again.
        let script = format!(
            "reset session authorization; reset role; reset all; discard temp; \
             set application_name = '{APPLICATION_NAME}'; set client_encoding = 'UTF8'"
        );
        if self.link.transaction == Transaction::Open {
            return self.send_ahead(&format!("{script}; {}", self.preamble.join("; ")));
        }
        self.logged(&script, |this| this.link.send_one(&script))
            .map(drop)
    }

    fn begin(&mut self) -> Result<()> {
        self.begin_is_due = self.link.transaction == Transaction::None;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        // In a failed transaction, Postgres answers `commit` by rolling back without an error.
        if self.link.transaction == Transaction::Failed {
            self.rollback()?;
            return Err(Diagnostic::new(
                Kind::Database,
                "a statement of the transaction failed, so it was rolled back",
            ));
        }
        if !self.link.is_alive() {
            return Err(super::errors::lost("nothing was committed"));
        }
        self.end_transaction("commit")
            .map_err(|error| match error.kind {
                Kind::Connection => error
                    .note("this happened during the commit, which may or may not have taken place"),
                _ => error,
            })
    }

    fn rollback(&mut self) -> Result<()> {
        self.link.ahead.clear();
        match self.end_transaction("rollback") {
            // The server rolls back when a connection ends.
            Err(error) if error.kind == Kind::Connection => Ok(()),
            outcome => outcome,
        }
    }
}
