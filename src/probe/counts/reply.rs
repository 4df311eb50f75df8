//! The shape of the reply to a `CountsQuery`. Each row holds a tag, `FIGURES` numbers, and the
//! values of a key. Tag 0 marks the counts, and each later tag the duplicates of one grain.

use crate::diagnostic::Result;
use crate::warehouse::Reply;

pub const FIGURES: usize = 9;

pub fn rows_tagged(reply: &Reply, tag: usize) -> Result<Vec<usize>> {
    let mut rows = Vec::new();
    for row in 0..reply.rows.len() {
        if reply.count(row, 0)? == tag as u64 {
            rows.push(row);
        }
    }
    Ok(rows)
}
