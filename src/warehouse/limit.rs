//! Limits on the size of a result, to protect the client's memory. highwater's own queries
//! aggregate on the server and stay far below them.

use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::words::grouped;

const MAX_ROWS: usize = 1_000_000;
const MAX_MEBIBYTES: usize = 256;

/// The size of one result so far.
#[derive(Default)]
pub(crate) struct ResultSize {
    rows: usize,
    bytes: usize,
}

impl ResultSize {
    /// Refuses the result once it is past a limit.
    pub fn add(&mut self, rows: usize, bytes: usize) -> Result<()> {
        self.rows = self.rows.saturating_add(rows);
        self.bytes = self.bytes.saturating_add(bytes);
        let limit = if self.rows > MAX_ROWS {
            format!("{} rows", grouped(MAX_ROWS as u64))
        } else if self.bytes > MAX_MEBIBYTES << 20 {
            format!("{MAX_MEBIBYTES} MiB")
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(
            Kind::Database,
            format!("the query's result is past the limit of {limit}"),
        )
        .hint("filter or aggregate it in SQL, or keep it in a table with `create table … as`"))
    }

    /// Counts a row by the memory that it takes, so that NULLs count too.
    pub fn add_row(&mut self, row: &[Option<String>]) -> Result<()> {
        self.add(
            1,
            size_of_val(row) + row.iter().flatten().map(String::len).sum::<usize>(),
        )
    }
}
