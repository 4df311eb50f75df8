//! Scripts, read-only queries and transactions on one session.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::Value;

use super::catalog;
use super::errors::NO_SUCH_OBJECT;
use super::link::{Link, Statement};
use super::result::Answer;
use super::session_state::{Change, Temporaries, changes};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::sql::Dialect::Snowflake;
use crate::sql::script::{self, StatementKind};
use crate::sql::{Relation, RelationKind};
use crate::warehouse::Log;
use crate::warehouse::driver::Driver;
use crate::warehouse::{Cancel, Column, Listed, ReadOptions, Reply, Sent, Table};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Open,
    /// Snowflake has aborted it, and takes nothing but its end.
    Failed,
}

pub struct Connection {
    link: Link,
    transaction: Transaction,
    changes: BTreeSet<Change>,
    temporaries: Temporaries,
    log: Log,
}

impl Connection {
    pub fn new(link: Link, log: Log) -> Self {
        Self {
            link,
            transaction: Transaction::None,
            changes: BTreeSet::new(),
            temporaries: Temporaries::default(),
            log,
        }
    }

    fn send(&mut self, statement: &Statement) -> Result<Answer> {
        let started = Instant::now();
        let outcome = self.link.run(statement);
        let sent = Sent::ended(
            statement.sql,
            started,
            outcome.as_ref().map(|answer| Some(answer.reply.affected)),
        );
        (self.log)(Sent {
            query_id: self.link.query_id(),
            ..sent
        });
        if outcome.is_err() && self.transaction == Transaction::Open {
            self.transaction = Transaction::Failed;
        }
        outcome
    }

    fn run(&mut self, sql: &str) -> Result<Reply> {
        let kind = script::kind(sql, Snowflake);
        if kind == StatementKind::Begin && self.transaction == Transaction::None {
            // Set before sending, since the transaction may open even if the answer is lost.
            self.transaction = Transaction::Open;
        }
        self.changes.extend(changes(sql));
        let is_repeatable = matches!(
            kind,
            StatementKind::Begin
                | StatementKind::Rollback
                | StatementKind::Query
                | StatementKind::Setting
        );
        let reply = self
            .send(&Statement {
                sql,
                is_repeatable,
                ..Default::default()
            })?
            .reply;
        self.temporaries.note(sql);
        if matches!(kind, StatementKind::Commit | StatementKind::Rollback) {
            self.transaction = Transaction::None;
        }
        Ok(reply)
    }

    /// Snowflake has no read-only transaction: the pool's check that this is one query is the only
    /// guard.
    fn send_query(
        &mut self,
        sql: &str,
        options: &ReadOptions,
        describe_only: bool,
    ) -> Result<Answer> {
        let earlier = std::mem::take(&mut self.changes);
        let outcome = options
            .settings
            .iter()
            .try_for_each(|setting| self.execute(setting).map(drop));
        let timeout = options.timeout;
        let outcome = outcome.and_then(|()| {
            self.send(&Statement {
                sql,
                is_repeatable: true,
                describe_only,
                timeout,
            })
        });
        // Undo only this query's settings. Changes that the caller made earlier stay until its own
        // `reset`.
        self.changes.retain(|change| !earlier.contains(change));
        let undone = self.undo_changes();
        self.changes.extend(earlier);
        outcome.and_then(|answer| undone.map(|()| answer))
    }

    /// `None` when the schema is not there.
    fn look_up(&mut self, sql: &str) -> Result<Option<Reply>> {
        match self.run(sql) {
            Err(error) if error.has_code(NO_SUCH_OBJECT) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn kind_of(&mut self, relation: &Relation) -> Result<Option<RelationKind>> {
        if self.temporaries.has_table(relation) {
            return Ok(Some(RelationKind::Table));
        }
        let found = self
            .look_up(&catalog::search_query(relation))?
            .unwrap_or_default();
        let found = catalog::listed(&relation.database, &relation.schema, &found);
        Ok(found
            .into_iter()
            .find(|found| found.relation == *relation)
            .map(|found| found.kind))
    }

    fn undo_changes(&mut self) -> Result<()> {
        for change in self.changes.clone() {
            let undone = self
                .undoing(&change)
                .map(|undoing| self.run(&undoing))
                .transpose();
            if change == Change::Schema
                && undone
                    .as_ref()
                    .is_err_and(|error| error.kind == Kind::Database)
            {
                continue;
            }
            // No later lease may get a session that is still changed.
            self.link.is_lost |= undone.is_err();
            undone?;
        }
        self.changes.clear();
        Ok(())
    }

    fn undoing(&self, change: &Change) -> Option<String> {
        let home = |key: &str| {
            self.link.home[key]
                .as_str()
                .map(|name| Snowflake.quote(name))
        };
        let back_to = |kind, key| Some(format!("use {kind} {}", home(key)?));
        match change {
            Change::Role => back_to("role", "roleName"),
            Change::Warehouse => back_to("warehouse", "warehouseName"),
            Change::Database => back_to("database", "databaseName"),
            // It may not have existed at login.
            Change::Schema => back_to("schema", "schemaName").or_else(|| {
                let schema = Snowflake.stored_name(self.link.account.key("schema")?);
                Some(format!("use schema {}", Snowflake.quote(&schema)))
            }),
            Change::Parameter(name) => {
                Some(match self.link.account.session_parameters().get(name) {
                    Some(Value::String(text)) => {
                        format!("alter session set {name} = {}", Snowflake.literal(text))
                    }
                    Some(value) => format!("alter session set {name} = {value}"),
                    None => format!("alter session unset {name}"),
                })
            }
        }
    }
}

impl Driver for Connection {
    fn set_cancel(&mut self, cancel: Cancel) {
        self.link.cancel = cancel;
    }

    fn recycle(&mut self) -> bool {
        // Whether Snowflake has closed it meanwhile shows at the next statement.
        self.link.is_replaceable = true;
        !self.link.is_lost && self.reset().is_ok()
    }

    fn server_version(&self) -> u32 {
        0
    }

    fn execute(&mut self, script: &str) -> Result<Vec<Reply>> {
        script::statements(script, Snowflake)
            .into_iter()
            .map(|statement| self.run(statement))
            .collect()
    }

    fn read(&mut self, query: &str, options: &ReadOptions) -> Result<Reply> {
        Ok(self.send_query(query, options, false)?.reply)
    }

    fn describe(&mut self, query: &str, options: &ReadOptions) -> Result<Vec<Column>> {
        Ok(self.send_query(query, options, true)?.columns)
    }

    fn relations(&mut self, database: &str, schemas: &[&str]) -> Result<Vec<Listed>> {
        let mut all = Vec::new();
        for schema in schemas {
            let mut after = None;
            while let Some(page) =
                self.look_up(&catalog::page_query(database, schema, after.as_deref()))?
            {
                let mut listed = catalog::listed(database, schema, &page);
                listed.retain(|listed| Some(&listed.relation.name) != after.as_ref());
                after = listed.last().map(|last| last.relation.name.clone());
                all.append(&mut listed);
                if page.rows.len() < catalog::PAGE || after.is_none() {
                    break;
                }
            }
        }
        Ok(all)
    }

    fn table(&mut self, relation: &Relation) -> Result<Option<Table>> {
        let Some(kind) = self.kind_of(relation)? else {
            return Ok(None);
        };
        let described = self.run(&format!("describe table {relation}"))?;
        Ok(Some(Table {
            relation: relation.clone(),
            kind,
            columns: catalog::columns(&described),
            // Snowflake enforces neither unique nor foreign keys on its ordinary tables.
            indexes: Vec::new(),
            referenced_by: Vec::new(),
            is_plain: true,
            has_row_addresses: false,
            estimated_rows: None,
        }))
    }

    fn scan_estimate(&mut self, query: &str) -> Result<Option<u64>> {
        let plan = match self.run(&format!("explain using json\n{query}")) {
            Err(error) if error.kind == Kind::Database => return Ok(None),
            outcome => outcome?,
        };
        let plan: Option<Value> = plan
            .cell(0, 0)
            .and_then(|plan| serde_json::from_str(plan).ok());
        Ok(plan.and_then(|plan| plan["GlobalStats"]["bytesAssigned"].as_u64()))
    }

    /// Temporary objects are removed by ending the session. `drop table` is unsafe: if the
    /// temporary table were already gone, it would drop a permanent one of that name.
    fn reset(&mut self) -> Result<()> {
        if self.temporaries.is_empty() || self.transaction != Transaction::None {
            return self.undo_changes();
        }
        self.link.start_afresh();
        self.changes.clear();
        self.temporaries = Temporaries::default();
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        self.run("begin transaction").map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        match self.transaction {
            Transaction::None => Ok(()),
            Transaction::Open => self.run("commit").map(drop),
            Transaction::Failed => {
                self.rollback()?;
                Err(Diagnostic::new(
                    Kind::Database,
                    "a statement of the transaction failed, so it was rolled back",
                ))
            }
        }
    }

    fn rollback(&mut self) -> Result<()> {
        if self.link.is_lost {
            self.link.close();
        } else if self.transaction != Transaction::None {
            self.run("rollback")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripting_block_is_one_statement_and_a_transaction_is_several() {
        assert_eq!(
            script::statements("begin delete from t; return 1; end;", Snowflake).len(),
            1
        );
        assert_eq!(
            script::statements("begin; delete from t; commit;", Snowflake).len(),
            3
        );
    }
}
