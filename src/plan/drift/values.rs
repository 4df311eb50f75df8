//! Values of any type in a form that can be grouped.

use crate::sql::Dialect;
use crate::sql::data_type::is_shape;
use crate::warehouse::{Column, ValueKind};

/// A value of a column's type, equal on two rows when they hold the same. Floats are cut to nine digits.
pub fn comparable(value: &str, column: &Column, dialect: Dialect) -> String {
    let name = value.to_owned();
    let data_type = column.data_type.to_ascii_uppercase();
    match (dialect, column.kind) {
        (Dialect::Postgres, ValueKind::Float) => format!(
            "case when abs({name}) < 'infinity' then to_char({name}::float8 + 0, '9.99999999EEEE') else {name}::text end"
        ),
        (Dialect::Snowflake, ValueKind::Float) => format!(
            "case when abs({name}) between 1e-29 and 1e38 \
             then round({name}, cast(8 - floor(log(10, abs({name}))) as integer)) else {name} end"
        ),
        (_, ValueKind::Boolean | ValueKind::Integer | ValueKind::Decimal)
            if data_type != "MONEY" =>
        {
            name
        }
        (_, kind) if kind.is_instant() => name,
        // Json and geometric types have no equality, and that of a collation may overlook a change.
        (Dialect::Postgres, _) => format!("{name}::text collate \"C\""),
        (Dialect::Snowflake, _) if is_shape(&data_type, dialect) => format!("st_asewkt({name})"),
        (Dialect::Snowflake, _) if data_type.contains(" COLLATE ") => {
            format!("collate({name}, '')")
        }
        (Dialect::Snowflake, _) => name,
    }
}

/// A number for a `comparable` value, small enough to be summed.
pub fn value_hash(value: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Postgres => format!("coalesce(hashtext({value}::text), 0)"),
        Dialect::Snowflake => format!("mod(hash({value}), 4294967291)"),
    }
}
