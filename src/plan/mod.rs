//! What a write would do, as SQL. No I/O: `check` probes these statements and `run` executes them.

mod access_path;
mod apply;
pub(crate) mod change;
pub mod contract;
pub mod create;
mod dialect;
mod grains;
pub mod hash;
mod increment;
pub(crate) mod layout;
mod rule;
mod schema_change;
mod stats;
mod text;
mod unstaged;

pub use access_path::AccessPath;
pub use apply::WRITTEN;
pub use change::Change;
pub use dialect::{Compared, PlanDialect};
pub use grains::{Search, readable_grains};
pub use increment::Plan;
pub use layout::{Alteration, Layout};
pub use rule::{Keyed, Rule, unknown_strategy};
pub use stats::{BatchStats, Bounds, CandidateFilter};
pub(crate) use text::{BATCH, STORED, aliased, materialized, numbered};
pub use text::{all, any_null, count_if, enclosed, joined, list};
pub use unstaged::{UNSTAGED_BATCH, Unstaged};

use crate::sql::Dialect;

/// A Postgres setting and its value.
pub type Setting = (&'static str, &'static str);

/// Our own statements are short, and hash a batch: compiling them costs more than it saves.
const TUNING: [Setting; 2] = [("jit", "off"), ("work_mem", "'64MB'")];

/// Stale statistics can make the stored rows of a window look like one row. Materializing those and
/// comparing each with each row of the batch then seems cheap, and takes hours. The last setting
/// rules that out.
pub const WRITE_TUNING: [Setting; 3] = [TUNING[0], TUNING[1], ("enable_material", "off")];

/// For joins that no index serves, where a wrong row estimate would make a nested loop quadratic.
pub const NO_NESTED_LOOPS: Setting = ("enable_nestloop", "off");

/// The settings for a query that only reads. They end with it.
pub fn tuning(dialect: Dialect) -> impl Iterator<Item = String> {
    for_one_query(&TUNING, dialect).into_iter()
}

pub fn for_one_query(settings: &[Setting], dialect: Dialect) -> Vec<String> {
    if dialect != Dialect::Postgres {
        return Vec::new();
    }
    settings
        .iter()
        .map(|(name, value)| format!("set local {name} to {value}"))
        .collect()
}

/// Makes settings, and remembers the values that they had, which may be the user's own.
pub fn tune(settings: &[Setting], dialect: Dialect) -> Vec<String> {
    let remember = copy_settings(settings, dialect, "", SAVED_SETTING);
    remember
        .into_iter()
        .chain(for_one_query(settings, dialect))
        .collect()
}

/// Gives settings the values that `tune` found.
pub fn untune(settings: &[Setting], dialect: Dialect) -> Option<String> {
    copy_settings(settings, dialect, SAVED_SETTING, "")
}

const SAVED_SETTING: &str = "highwater.saved_";

fn copy_settings(settings: &[Setting], dialect: Dialect, from: &str, to: &str) -> Option<String> {
    let copies = settings.iter().map(|(name, _)| {
        format!("set_config('{to}{name}', current_setting('{from}{name}'), true)")
    });
    (dialect == Dialect::Postgres && !settings.is_empty())
        .then(|| format!("select {}", list(copies)))
}

/// Postgres statements, between those that make some settings and those that take them back.
pub fn under(settings: &[Setting], statements: Vec<String>) -> Vec<String> {
    let dialect = Dialect::Postgres;
    tune(settings, dialect)
        .into_iter()
        .chain(statements)
        .chain(untune(settings, dialect))
        .collect()
}
