//! What a write would do, as SQL. No I/O: `check` probes these statements and `run` executes them.

mod apply;
mod bitmap;
pub mod census;
mod change;
pub mod contract;
pub mod create;
pub mod dedupe;
pub mod drift;
pub mod extent;
mod forecast;
mod hash;
pub mod health;
mod increment;
mod layout;
pub mod pairing;
mod profile;
pub mod rekey;
mod rule;
mod shortlist;
mod survey;
pub mod timeline;

pub use change::Change;
pub use forecast::{Forecast, Unstaged};
pub use increment::{Plan, readable_grains};
pub use layout::{Alteration, Layout};
pub use profile::Profile;
pub use rule::{Keyed, Rule, unknown_strategy};

use crate::sql::Dialect;

/// Our own statements are short, and hash a batch: compiling them costs more than it saves.
pub const POSTGRES_TUNING: [&str; 2] = ["set local jit = off", "set local work_mem = '64MB'"];

/// `POSTGRES_TUNING`, on the warehouse that it is for.
pub fn tuning(dialect: Dialect) -> impl Iterator<Item = String> {
    POSTGRES_TUNING
        .into_iter()
        .filter(move |_| dialect == Dialect::Postgres)
        .map(str::to_owned)
}

/// Stale statistics can make the stored rows of a window look like one. Holding those in memory and comparing each
/// with each row of the batch then seems cheap, and takes hours. This rules it out where the batch leads a left join.
pub const AVOID_RESCANS: &str = "set local enable_material to off";
pub const ALLOW_RESCANS: &str = "set local enable_material to default";

/// Postgres statements, between those that make some settings and those that take them back.
pub fn under(settings: &[(&str, &str)], statements: Vec<String>) -> Vec<String> {
    let set = settings
        .iter()
        .map(|(name, value)| format!("set local {name} to {value}"));
    set.chain(statements)
        .chain(
            settings
                .iter()
                .map(|(name, _)| format!("set local {name} to default")),
        )
        .collect()
}

/// The CTE that holds a batch which is not staged.
pub const UNSTAGED_BATCH: &str = "_hw_batch";

/// dbt's aliases, which `incremental_predicates` use.
const STORED: &str = "DBT_INTERNAL_DEST";
const BATCH: &str = "DBT_INTERNAL_SOURCE";

/// The items with commas between them.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    joined(items, ", ")
}

/// All of the conditions, or `true` for none.
pub fn all<T: AsRef<str>>(conditions: impl IntoIterator<Item = T>) -> String {
    Some(joined(conditions, " and "))
        .filter(|sql| !sql.is_empty())
        .unwrap_or_else(|| "true".into())
}

pub fn joined<T: AsRef<str>>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<T> = items.into_iter().collect();
    items
        .iter()
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(separator)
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

/// What makes Postgres compute a CTE once. Snowflake has no such word.
fn materialized(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Postgres {
        "materialized "
    } else {
        ""
    }
}

/// The condition that one of some expressions is NULL.
fn any_null(expressions: &[String]) -> String {
    joined(
        expressions.iter().map(|sql| format!("({sql}) is null")),
        " or ",
    )
}

/// `prefix0`, `prefix1` and so on.
fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

/// `a as x, b as y`.
fn aliased(expressions: &[String], names: &[String]) -> String {
    list(
        expressions
            .iter()
            .zip(names)
            .map(|(expression, name)| format!("{expression} as {name}")),
    )
}
