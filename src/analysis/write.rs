//! How a run writes its batch, as far as soundness depends on it.

use crate::incremental::{Settings, Strategy, partition};
use crate::project::Node;
use crate::sql::Dialect;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Write {
    Append,
    /// Each row updates the stored row of its key.
    Merge,
    /// All stored rows of the batch's keys or partitions go.
    Replace,
    /// By a macro of the project, by period, or over the whole table.
    #[default]
    Other,
}

impl Write {
    /// Also gives the expressions by which stored rows are matched.
    pub fn of(node: &Node, settings: &Settings, dialect: Dialect) -> (Self, Vec<String>) {
        let replaces_table = dialect.capabilities().dbt.insert_overwrite_replaces_table;
        match &settings.strategy {
            Strategy::Append => (Self::Append, Vec::new()),
            Strategy::Merge | Strategy::DeleteInsert if settings.key.is_empty() => {
                (Self::Append, Vec::new())
            }
            _ if settings.merges_by_key(dialect) => (Self::Merge, settings.key.clone()),
            Strategy::DeleteInsert => (Self::Replace, settings.key.clone()),
            Strategy::InsertOverwrite if !replaces_table => {
                (Self::Replace, partition(node, dialect).unwrap_or_default())
            }
            _ => (Self::Other, Vec::new()),
        }
    }
}
