//! Postgres' errors as diagnostics.

use tokio_postgres::error::{DbError, ErrorPosition, Severity};

use crate::diagnostic::{Diagnostic, Kind};
use crate::warehouse::driver::{quote_line, root_cause, without_values};

pub fn lost(why: &str) -> Diagnostic {
    Diagnostic::new(
        Kind::Connection,
        format!("the connection to Postgres was lost: {why}"),
    )
}

/// The kind is `Connection` exactly when the connection cannot be used again.
pub fn explain(error: &tokio_postgres::Error, sql: &str) -> Diagnostic {
    let Some(error) = error.as_db_error() else {
        return lost(&root_cause(error));
    };
    let code = error.code().code();
    if matches!(
        error.parsed_severity(),
        Some(Severity::Fatal | Severity::Panic)
    ) || error.severity() == "FATAL"
    {
        return lost(error.message()).code(code);
    }
    let mut diagnostic = match code {
        "57014" => Diagnostic::new(Kind::Timeout, error.message()),
        "55P03" | "40P01" => Diagnostic::new(Kind::Locked, error.message()),
        // SQLSTATE class 22 (data exception) quotes the offending value.
        _ if code.starts_with("22") && code != "22023" => without_values(error.message()),
        _ => Diagnostic::new(Kind::Database, error.message()),
    };
    if let Some((first, rest)) = diagnostic.message.clone().split_once('\n') {
        diagnostic.message = first.to_owned();
        diagnostic.notes.extend(rest.lines().map(str::to_owned));
    }
    diagnostic.notes.extend(offending_line(error, sql));
    let evidence = [error.detail(), error.where_()].into_iter().flatten();
    diagnostic
        .notes
        .extend(evidence.flat_map(str::lines).map(str::to_owned));
    let is_pasted = code.starts_with("42") && error.message().contains('\u{a0}');
    let hint = is_pasted
        .then_some("the SQL holds a no-break space; replace it with a plain one")
        .or(error.hint());
    diagnostic.hint = hint.map(str::to_owned);
    diagnostic.code(code)
}

fn offending_line(error: &DbError, sql: &str) -> Option<String> {
    let (position, sql) = match error.position()? {
        ErrorPosition::Original(position) => (*position, sql),
        ErrorPosition::Internal { position, query } => (*position, query.as_str()),
    };
    // The position counts characters from 1, and lies past the end when the text stops too early.
    let sql = sql.trim_end();
    let at = sql
        .char_indices()
        .nth(position.checked_sub(1)? as usize)
        .map_or(sql.len(), |(at, _)| at);
    let (before, after) = sql.split_at(at);
    Some(quote_line(
        before.rsplit('\n').next()?,
        after.lines().next().unwrap_or_default(),
    ))
}
