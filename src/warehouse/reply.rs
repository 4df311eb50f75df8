//! What a statement gives back.

use serde::Serialize;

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
}

impl Reply {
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
    pub fn count(&self, row: usize, column: usize) -> u64 {
        self.cell(row, column)
            .and_then(|text| text.split('.').next()?.parse().ok())
            .unwrap_or(0)
    }

    pub fn flag(&self, row: usize, column: usize) -> bool {
        self.cell(row, column) == Some("t")
    }
}
