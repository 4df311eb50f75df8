//! Rows as 64-bit numbers, which a warehouse sorts and compares far faster than the values themselves.

use super::{joined, list};
use crate::sql::Dialect;
use crate::sql::data_type::{DataType, is_shape};
use crate::warehouse::{Column, ValueKind};

/// A value as SQL, and a column of its type.
pub(crate) type Typed<'a> = (String, &'a Column);

/// Whether values of this type that are equal also hash alike. That is not so for an interval or for jsonb.
pub(crate) fn is_hashable(column: &Column) -> bool {
    DataType::parse(&column.data_type) != DataType::Other
        || ["boolean", "uuid", "bytea"].contains(&column.data_type.as_str())
}

/// Whether Postgres hashes the type without printing it first.
pub(crate) fn is_quick(column: &Column) -> bool {
    is_hashable(column) && !["boolean", "bytea"].contains(&column.data_type.as_str())
}

/// A hash of the values, NULLs included. Text is hashed under its own collation.
///
/// ```sql
/// (coalesce(hashint8extended(id::int8, id::int8 # 1), …) # coalesce(hashtextextended(name, 2), …))
/// ```
pub(crate) fn row_hash(values: &[Typed], dialect: Dialect) -> String {
    if dialect == Dialect::Snowflake {
        return format!(
            "hash({})",
            list(values.iter().map(|(value, _)| value.as_str()).chain(["0"]))
        );
    }
    // Each position has its own seed, so that two columns cannot trade values unseen.
    let hashes = values.iter().zip(1_u64..).map(|((value, column), seed)| {
        let hash = match column.kind {
            // This function folds its input to 32 bits, so the seed must carry the rest.
            ValueKind::Integer => format!("hashint8extended({value}::int8, {value}::int8 # {seed})"),
            ValueKind::Float => format!("hashfloat8extended({value}::float8, {seed})"),
            // This one overlooks the sign, and barely mixes in the exponent.
            ValueKind::Decimal => format!(
                "hash_numeric_extended({value}, hash_numeric({value})::int8 * 4096 + 2 * {seed} + ({value} < 0)::int)"
            ),
            ValueKind::Text => format!("hashtextextended({value}, {seed})"),
            kind if kind.is_instant() => format!("hashfloat8extended(date_part('epoch', {value}), {seed})"),
            _ if column.data_type == "uuid" => format!("uuid_hash_extended({value}, {seed})"),
            _ => format!("hashtextextended({value}::text collate \"C\", {seed})"),
        };
        format!("coalesce({hash}, {})", seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1)
    });
    format!(
        "({})",
        joined(
            hashes.chain(values.is_empty().then(|| "0::int8".into())),
            " # "
        )
    )
}

/// A hash that differs when the content does, also under a collation that overlooks the change.
pub(crate) fn content_hash<'a>(
    values: impl IntoIterator<Item = Typed<'a>>,
    dialect: Dialect,
) -> String {
    let exact = |(value, column): Typed<'a>| match (dialect, column.kind) {
        (Dialect::Postgres, ValueKind::Text) | (Dialect::Snowflake, _) => {
            (comparable(&value, column, dialect), column)
        }
        _ => (value, column),
    };
    row_hash(&values.into_iter().map(exact).collect::<Vec<_>>(), dialect)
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

/// An aggregate that counts distinct values, NULL among them. Two that hash alike count as one, so it can show that
/// there is no duplicate, but not that there is one.
pub(crate) fn count_distinct(values: &[Typed]) -> Option<String> {
    let number = match values {
        // Keys that count up are nearly sorted already.
        [(only, column)] if matches!(DataType::parse(&column.data_type), DataType::Integer(_)) => {
            format!("coalesce({only}, {})", i64::MIN + 1)
        }
        _ if values.iter().all(|(_, column)| is_hashable(column)) => {
            row_hash(values, Dialect::Postgres)
        }
        _ => return None,
    };
    Some(format!("count(distinct {number})"))
}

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
