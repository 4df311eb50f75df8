//! A batch that is selected again by each query.

use super::{UNSTAGED_BATCH, enclosed};
use crate::sql::Dialect;

/// A batch that each query selects for itself, since a reader may have no temporary tables.
pub struct Unstaged {
    /// The CTEs that define `UNSTAGED_BATCH`, and what is known of it.
    pub(crate) ctes: Vec<String>,
}

impl Unstaged {
    pub fn new(select: &str, dialect: Dialect) -> Self {
        let select = enclosed(select);
        if dialect == Dialect::Snowflake {
            return Self {
                ctes: vec![format!("{UNSTAGED_BATCH} as {select}")],
            };
        }
        // Postgres may take a select for one row that gives a million, and then read the table once for each. The
        // second branch gives no rows and is taken for a thousand, which rules that out.
        let batch = format!(
            "{UNSTAGED_BATCH} as not materialized (\n  select * from _hw_select union all\n  \
             select _hw_select.* from regexp_split_to_table('1', ',') as _hw_none left join _hw_select on false \
             where _hw_none <> '1')"
        );
        Self {
            ctes: vec![format!("_hw_select as materialized {select}"), batch],
        }
    }
}
