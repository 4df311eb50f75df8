//! Values of any type in a form that can be grouped, and their hashes.

use crate::plan::{joined, list};
use crate::sql::Dialect;
use crate::sql::data_type::is_shape;
use crate::warehouse::{Column, ValueKind};

/// A column's value, equal on two rows when they hold the same. Floats are cut to nine digits.
pub fn comparable(column: &Column, dialect: Dialect) -> String {
    let (name, data_type) = (
        dialect.quote(&column.name),
        column.data_type.to_ascii_uppercase(),
    );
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

/// A number that differs between rows that differ, but for a chance of one in 2^32.
pub fn row_hash<'a>(columns: impl IntoIterator<Item = &'a Column>, dialect: Dialect) -> String {
    if dialect == Dialect::Snowflake {
        let values = columns
            .into_iter()
            .map(|column| comparable(column, dialect));
        return format!("hash({})", list(values.chain(["0".into()])));
    }
    // Each type's own function is several times as fast as printing the row. A seed for each column keeps two from
    // trading values unseen, and the last hash keeps two rows from doing so within a sum.
    let hashes = columns.into_iter().zip(1..).map(|(column, seed)| {
        let name = dialect.quote(&column.name);
        let hash = match column.kind {
            ValueKind::Integer => format!("hashint8extended({name}::int8, {seed})"),
            ValueKind::Float => format!("hashfloat8extended({name}::float8, {seed})"),
            // This hash overlooks the sign.
            ValueKind::Decimal => {
                format!(
                    "hash_numeric_extended({name}::numeric, case when {name}::numeric < 0 then -{seed} else {seed} end)"
                )
            }
            kind if kind.is_instant() => format!("hashfloat8extended(date_part('epoch', {name}), {seed})"),
            _ => format!("hashtextextended({name}::text collate \"C\", {seed})"),
        };
        format!("coalesce({hash}, {seed} * 7919000000)")
    });
    format!("hashint8({})", joined(hashes.chain(["0".into()]), " # "))
}
