//! What the catalog says of a relation.

use serde::Serialize;

use super::ValueKind;
use crate::sql::{Relation, RelationKind};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listed {
    pub relation: Relation,
    pub kind: RelationKind,
    /// The catalog's estimate, where it has one.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Table {
    pub relation: Relation,
    pub kind: RelationKind,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// As Postgres' planner last measured it.
    pub estimated_rows: Option<u64>,
    /// The table has no partitions, inheriting tables, triggers or rules, so a write has no side
    /// effects.
    pub is_plain: bool,
    /// A row can be found again by its `ctid`: the table is a local heap, and no other session writes to it.
    pub has_row_addresses: bool,
    /// Foreign keys that point at this table.
    pub referenced_by: Vec<ForeignKey>,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether both have the same names and types, in the same order.
    pub fn has_columns_of(&self, other: &Self) -> bool {
        let shape = |column: &Column| (column.name.clone(), column.data_type.clone());
        self.columns
            .iter()
            .map(shape)
            .eq(other.columns.iter().map(shape))
    }

    /// Whether some unique index is on a subset of these columns. Such an index still allows
    /// repeated NULLs.
    pub fn is_unique_within(&self, names: &[String]) -> bool {
        self.indexes.iter().any(|index| {
            index.is_unique && index.columns.iter().all(|column| names.contains(column))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Column {
    pub name: String,
    /// In full, as DDL takes it: `character varying(20)`, `raw.light[]`, `NUMBER(38,0)`.
    pub data_type: String,
    pub kind: ValueKind,
    /// It has a default or is an identity, so a row inserted without it does not hold NULL.
    pub has_default: bool,
    /// It is computed from other columns, and cannot be written.
    pub is_generated: bool,
    /// Its collation as SQL, if that takes different texts for equal, as one that ignores case does.
    #[serde(skip)]
    pub loose_collation: Option<String>,
}

/// A valid index that covers every row.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Index {
    pub name: String,
    /// Its key: column names, and expressions as the catalog prints them.
    pub columns: Vec<String>,
    /// Uniqueness is checked at each statement, and not deferred to the commit.
    pub is_unique: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ForeignKey {
    pub name: String,
    /// The referencing table.
    pub from: Relation,
    pub from_columns: Vec<String>,
    pub to_columns: Vec<String>,
    /// Deleting a referenced row deletes or changes the rows that point at it.
    pub cascades: bool,
}
