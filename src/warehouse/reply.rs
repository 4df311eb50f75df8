//! What a statement gives back.

use serde::Serialize;

use crate::diagnostic::{Diagnostic, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueKind {
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Json,
    Array,
    Other,
}

impl ValueKind {
    pub fn is_instant(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Field {
    pub name: String,
    pub kind: ValueKind,
}

/// Cells are text in the same form on both warehouses: ISO times
/// (`2026-03-09 22:00:00.00025+05:30`), plain numbers, and `t` or `f`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Reply {
    pub fields: Vec<Field>,
    pub rows: Vec<Vec<Option<String>>>,
    /// The rows written, or returned.
    pub affected: u64,
    /// The statement was only recorded, and not sent. Each count then reads as 0.
    #[serde(skip)]
    pub is_unsent: bool,
}

impl Reply {
    /// Stands for the reply to a statement that was only recorded.
    pub fn unsent() -> Self {
        Self {
            is_unsent: true,
            ..Self::default()
        }
    }
    /// `None` for NULL, and for a cell that is not there.
    pub fn cell(&self, row: usize, column: usize) -> Option<&str> {
        self.rows.get(row)?.get(column)?.as_deref()
    }

    /// A cell by its field's name, in any case.
    pub fn named(&self, row: usize, name: &str) -> Option<&str> {
        self.cell(
            row,
            self.fields
                .iter()
                .position(|field| field.name.eq_ignore_ascii_case(name))?,
        )
    }

    /// A cell that holds a count or a sum of counts, in any numeric type. NULL, the sum of no rows,
    /// is 0.
    pub fn count(&self, row: usize, column: usize) -> Result<u64> {
        if self.is_unsent {
            return Ok(0);
        }
        let cell = self.rows.get(row).and_then(|cells| cells.get(column));
        let number = cell.and_then(|cell| match cell {
            Some(text) => text.split('.').next()?.parse().ok(),
            None => Some(0),
        });
        number.ok_or_else(|| {
            Diagnostic::new(
                Kind::Database,
                format!(
                    "the warehouse's reply has no count in row {}, column {}",
                    row + 1,
                    column + 1
                ),
            )
        })
    }

    /// The counts in `N` columns, from the column `first`.
    pub fn counts<const N: usize>(&self, row: usize, first: usize) -> Result<[u64; N]> {
        let mut counts = [0; N];
        for (offset, count) in counts.iter_mut().enumerate() {
            *count = self.count(row, first + offset)?;
        }
        Ok(counts)
    }

    pub fn flag(&self, row: usize, column: usize) -> bool {
        self.cell(row, column) == Some("t")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_cannot_be_read_is_an_error() {
        let cells = [Some("12.000"), None, Some("-1"), Some("many")];
        let reply = Reply {
            rows: vec![cells.map(|cell| cell.map(str::to_owned)).to_vec()],
            ..Reply::default()
        };
        assert_eq!(reply.counts(0, 0), Ok([12, 0]));
        for (row, column) in [(0, 2), (0, 3), (0, 4), (1, 0)] {
            assert!(reply.count(row, column).is_err(), "{row}, {column}");
        }
    }
}
