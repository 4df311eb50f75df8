//! Data tests. They only read.

use std::sync::Arc;

use super::{Branch, Report, Status, Workspace};
use crate::diagnostic::Result;
use crate::plan::enclosed;
use crate::project::NodeId;
use crate::warehouse::{Reply, Session};
use crate::words::count;

/// Runs one test, by dbt's rules for `fail_calc`, `warn_if`, `error_if` and `severity`.
pub fn run(workspace: &Workspace, session: &Arc<dyn Session>, id: NodeId) -> Report {
    let node = &workspace.project()[id];
    Report::timed(node, |report| {
        let setting = |name, default| node.config.text(name).unwrap_or(default);
        let failures = setting("fail_calc", "count(*)");
        let warn_if = setting("warn_if", "!= 0");
        let error_if = setting("error_if", "!= 0");
        let limit = node.config.get("limit").and_then(serde_json::Value::as_u64);
        let reply = read(
            workspace,
            session,
            id,
            limit,
            &format!("{failures}, {failures} {warn_if}, {failures} {error_if}"),
        )?;
        let found = reply
            .cell(0, 0)
            .and_then(|text| text.parse::<f64>().ok())
            .unwrap_or(0.0) as u64;
        let is_error =
            reply.flag(0, 2) && setting("severity", "error").eq_ignore_ascii_case("error");
        (report.status, report.message) = match (is_error, reply.flag(0, 1)) {
            (true, _) => (
                Status::Fail,
                format!("{}, and it fails if {error_if}", count(found, "result")),
            ),
            (false, true) => (
                Status::Warn,
                format!("{}, and it warns if {warn_if}", count(found, "result")),
            ),
            (false, false) => (Status::Pass, String::new()),
        };
        report.failures = Some(found);
        if report.status != Status::Pass && node.config.flag("store_failures") == Some(true) {
            report.notes.push(
                "store_failures is set, but tests only read here, so the rows were not stored"
                    .into(),
            );
        }
        Ok(())
    })
}

/// The first `limit` rows that fail a test.
pub fn failing_rows(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    id: NodeId,
    limit: u64,
) -> Result<Reply> {
    read(workspace, session, id, Some(limit), "*")
}

fn read(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    id: NodeId,
    limit: Option<u64>,
    items: &str,
) -> Result<Reply> {
    let preview = workspace.preview(Some(session), id, Branch::Full, None)?;
    let mut rows = enclosed(&preview.rendered.sql);
    if let Some(limit) = limit {
        rows = format!("(select * from {rows} as failing limit {limit})");
    }
    session.read(
        &format!("select {items} from {rows} as dbt_internal_test"),
        &preview.read_options,
    )
}
