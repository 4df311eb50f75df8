//! A session that reads for real and only records what would write, so that a run can be shown
//! without being made.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::diagnostic::Result;
use crate::sql::{Dialect, Relation, script};
use crate::warehouse::{Column, Listed, ReadOptions, Reply, Session, Table};

pub struct RecordingSession {
    session: Arc<dyn Session>,
    statements: Mutex<Vec<String>>,
}

impl RecordingSession {
    pub fn new(session: Arc<dyn Session>) -> Self {
        Self {
            session,
            statements: Mutex::default(),
        }
    }

    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.statements.lock())
    }

    fn record(&self, script: &str) -> Result<()> {
        self.statements.lock().extend(
            script::statements(script, self.dialect())
                .into_iter()
                .map(str::to_owned),
        );
        Ok(())
    }
}

impl Session for RecordingSession {
    fn dialect(&self) -> Dialect {
        self.session.dialect()
    }

    fn server_version(&self) -> u32 {
        self.session.server_version()
    }

    fn execute(&self, script: &str) -> Result<Vec<Reply>> {
        self.record(script)?;
        let statements = script::statements(script, self.dialect());
        Ok(vec![Reply::unsent(); statements.len()])
    }

    fn query(&self, script: &str) -> Result<Reply> {
        self.record(script).map(|()| Reply::unsent())
    }

    fn send_ahead(&self, script: &str) -> Result<()> {
        self.record(script)
    }

    fn read(&self, query: &str, options: &ReadOptions) -> Result<Reply> {
        self.session.read(query, options)
    }

    fn describe(&self, query: &str, options: &ReadOptions) -> Result<Vec<Column>> {
        self.session.describe(query, options)
    }

    fn scan_estimate(&self, query: &str) -> Result<Option<u64>> {
        self.session.scan_estimate(query)
    }

    fn relations(&self, database: &str, schemas: &[&str]) -> Result<Vec<Listed>> {
        self.session.relations(database, schemas)
    }

    fn table(&self, relation: &Relation) -> Result<Option<Table>> {
        self.session.table(relation)
    }

    fn begin(&self) -> Result<()> {
        self.record("begin")
    }

    fn commit(&self) -> Result<()> {
        self.record("commit")
    }

    fn rollback(&self) -> Result<()> {
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }

    fn another(&self) -> Result<Arc<dyn Session>> {
        Ok(Arc::new(Self::new(self.session.another()?)))
    }
}
