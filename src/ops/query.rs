//! A read-only query in a model's context, so that `ref()` and `this` work in it.

use std::time::Instant;

use serde::Serialize;

use super::Workspace;
use crate::diagnostic::Result;
use crate::plan::enclosed;
use crate::project::NodeId;
use crate::render::{Access, Request};
use crate::sql::script::without_closing_semicolon;
use crate::sql::{Dialect, token};
use crate::warehouse::{Cancel, ReadOptions, Reply};
use crate::words::count;

/// No more than these leave the warehouse.
pub const MAX_ROWS: usize = 500;

#[derive(Clone, Debug, Serialize)]
pub struct Rows {
    #[serde(flatten)]
    pub reply: Reply,
    /// There are more.
    pub is_cut: bool,
    pub seconds: f64,
}

impl Rows {
    pub fn summary(&self) -> String {
        let rows = count(self.reply.rows.len() as u64, "row");
        format!(
            "{}{rows} in {}",
            if self.is_cut { "the first " } else { "" },
            crate::words::elapsed(self.seconds)
        )
    }
}

pub fn query(workspace: &Workspace, model: NodeId, text: &str, cancel: &Cancel) -> Result<Rows> {
    let session = workspace.session(cancel)?;
    let clock = Instant::now();
    let request = Request {
        access: Access::Read(session.clone()),
        incremental: true,
        ..Request::default()
    };
    let sql = workspace.renderer.open(model, request).query(text)?;
    let mut reply = session.read(&limited(&sql, workspace.dialect()), &ReadOptions::default())?;
    let is_cut = reply.rows.len() > MAX_ROWS;
    reply.rows.truncate(MAX_ROWS);
    Ok(Rows {
        reply,
        is_cut,
        seconds: clock.elapsed().as_secs_f64(),
    })
}

/// The limit is added to the query where it can be, since Snowflake keeps no order through a
/// subquery.
fn limited(sql: &str, dialect: Dialect) -> String {
    let sql = without_closing_semicolon(sql, dialect);
    let most = MAX_ROWS + 1;
    let mut depth = 0;
    let is_outermost = |token: &token::Token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0
    };
    let outer: Vec<_> = token::code(sql, dialect).filter(is_outermost).collect();
    let is_select = outer
        .first()
        .is_some_and(|first| first.is_any(&["select", "with", "values", "table", ")"]));
    match outer
        .iter()
        .position(|token| token.is_any(&["limit", "fetch", "top"]))
    {
        _ if !is_select || !crate::sql::script::is_single_query(sql, dialect) => sql.to_owned(),
        None => format!("{sql}\nlimit {most}"),
        Some(at)
            if outer
                .get(at + 1)
                .is_some_and(|own| own.text.parse().is_ok_and(|own: usize| own <= most)) =>
        {
            sql.to_owned()
        }
        Some(_) => format!("select * from {} as query limit {most}", enclosed(sql)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_selects_get_a_limit() {
        let limited = |sql| limited(sql, Dialect::Postgres);
        assert_eq!(
            limited("select (select 1 limit 1) order by 1;"),
            "select (select 1 limit 1) order by 1\nlimit 501"
        );
        assert!(limited("select 1 limit 9999").ends_with("as query limit 501"));
        for unchanged in [
            "select 1 limit 5",
            "show all",
            "delete from t",
            "select 1; drop table t",
            "",
        ] {
            assert_eq!(limited(unchanged), unchanged);
        }
    }
}
