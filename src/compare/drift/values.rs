//! A number for each value, by which two sides are summed.

use crate::sql::Dialect;

/// A number for a `comparable` value, small enough to be summed.
pub fn value_hash(value: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Postgres => format!("coalesce(hashtext({value}::text), 0)"),
        Dialect::Snowflake => format!("mod(hash({value}), 4294967291)"),
    }
}
