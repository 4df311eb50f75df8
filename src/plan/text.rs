//! Small pieces that SQL text is put together from.

use itertools::Itertools;

use crate::sql::Dialect;

/// dbt's aliases, which `incremental_predicates` use.
pub(crate) const STORED: &str = "DBT_INTERNAL_DEST";
pub(crate) const BATCH: &str = "DBT_INTERNAL_SOURCE";

/// The items with commas between them.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    joined(items, ", ")
}

/// All of the conditions, or `true` for none.
pub fn all<T: AsRef<str>>(conditions: impl IntoIterator<Item = T>) -> String {
    let sql = joined(conditions, " and ");
    if sql.is_empty() { "true".into() } else { sql }
}

pub fn joined<T: AsRef<str>>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<T> = items.into_iter().collect();
    items.iter().map(AsRef::as_ref).join(separator)
}

/// The user's SQL in brackets, where a comment on its last line cannot swallow the closing one.
pub fn enclosed(sql: &str) -> String {
    if sql.contains("--") || sql.contains("//") || sql.contains('\n') {
        format!("({sql}\n)")
    } else {
        format!("({sql})")
    }
}

/// How many rows of a group meet a condition.
pub fn count_if(condition: &str) -> String {
    format!("count(case when {condition} then 1 end)")
}

/// The keyword that makes a CTE run once.
pub(crate) fn materialized(dialect: Dialect) -> &'static str {
    dialect.planner().materialized()
}

/// The condition that one of some expressions is NULL.
pub fn any_null(expressions: &[String]) -> String {
    joined(
        expressions.iter().map(|sql| format!("({sql}) is null")),
        " or ",
    )
}

/// `prefix0`, `prefix1` and so on.
pub(crate) fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

/// `a as x, b as y`.
pub(crate) fn aliased(expressions: &[String], names: &[String]) -> String {
    list(
        expressions
            .iter()
            .zip(names)
            .map(|(expression, name)| format!("{expression} as {name}")),
    )
}
