//! Values in the forms in which rows are compared and hashed.

use crate::sql::Dialect;
use crate::warehouse::Column;

/// A value as SQL, and a column of its type.
pub type Typed<'a> = (String, &'a Column);

/// See `PlanDialect::content_hash`.
pub fn content_hash<'a>(values: impl IntoIterator<Item = Typed<'a>>, dialect: Dialect) -> String {
    dialect
        .planner()
        .content_hash(&values.into_iter().collect::<Vec<_>>())
}

/// `content_hash` of columns by their bare names.
pub fn columns_hash<'a>(columns: impl IntoIterator<Item = &'a Column>, dialect: Dialect) -> String {
    content_hash(
        columns
            .into_iter()
            .map(|column| (dialect.quote(&column.name), column)),
        dialect,
    )
}

/// See `PlanDialect::comparable`.
pub fn comparable(value: &str, column: &Column, dialect: Dialect) -> String {
    dialect.planner().comparable(value, column)
}
