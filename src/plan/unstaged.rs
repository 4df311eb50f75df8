//! A batch that each query selects for itself, since a reader may have no temporary tables.

/// The CTE that holds such a batch.
pub const UNSTAGED_BATCH: &str = "_hw_batch";

pub struct Unstaged {
    /// The CTEs that define `UNSTAGED_BATCH`, and what is known of it.
    pub ctes: Vec<String>,
}
