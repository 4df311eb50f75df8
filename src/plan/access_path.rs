//! The ways to find the stored rows that a batch may match. Each gives the same result.

/// A warehouse chooses one for each batch. `Plain` is always possible, and the tests compare each
/// other path with it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter,
)]
#[strum(serialize_all = "kebab-case")]
pub enum AccessPath {
    /// Joins the batch to the table by its key, and leaves the rest to the warehouse.
    #[default]
    Plain,
    /// The batch is empty, so the table is not read.
    NoRows,
    /// Reads the rows between the batch's least and greatest key.
    KeyRange,
    /// Reads the pages in which the scan for the watermark saw a key as high as the batch's.
    ScannedPages,
    /// Tries the pages in which that scan saw a recent row, then probes a unique index.
    RecentPagesFirst,
    /// Tries the rows in the batch's range of time, then probes a unique index.
    RecentRowsFirst,
    /// Tries the highest keys, then probes a unique index.
    HighKeysFirst,
    /// Scans the table in parallel, through a bitmap of the batch's keys.
    Bitmap,
}
