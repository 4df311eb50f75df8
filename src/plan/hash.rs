//! Values as numbers, on Postgres, which sorts and tests those far faster than it groups or joins the values.
//! Equal values give equal numbers. Nothing may rest on the reverse.

use super::{joined, list};
use crate::sql::data_type::DataType;
use crate::warehouse::Column;

/// A value as SQL, and a column of its type.
pub(super) type Typed<'a> = (String, &'a Column);

/// Whether Postgres is known to have a hash function for a column's type.
pub(super) fn is_hashable(column: &Column) -> bool {
    DataType::parse(&column.data_type) != DataType::Other
        || ["boolean", "uuid", "bytea", "jsonb"].contains(&column.data_type.as_str())
}

/// Whether a type has a function that SQL can call, which takes half the time of hashing a row.
pub(super) fn is_quick(column: &Column) -> bool {
    call("", column, 0).is_some()
}

fn call(value: &str, column: &Column, seed: usize) -> Option<String> {
    let function = match DataType::parse(&column.data_type) {
        // This one folds its input to 32 bits, so the seed must carry the rest.
        DataType::Integer(_) => {
            return Some(format!("hashint8extended({value}, {value} # {seed})"));
        }
        DataType::Text(_) => "hashtextextended",
        DataType::Numeric(_) => "hash_numeric_extended",
        DataType::Timestamp { zoned: false, .. } => "timestamp_hash_extended",
        DataType::Other if column.data_type == "uuid" => "uuid_hash_extended",
        _ => return None,
    };
    Some(format!("{function}({value}, {seed})"))
}

/// A 64-bit hash of hashable values, NULLs included. Each has its own seed, so that two do not cancel.
pub(super) fn of(values: &[Typed]) -> String {
    let quick = values
        .iter()
        .zip(1..)
        .filter_map(|((value, column), seed)| call(value, column, seed));
    let others: Vec<_> = values
        .iter()
        .filter(|(_, column)| !is_quick(column))
        .map(|(value, _)| value)
        .collect();
    let others = (!others.is_empty() || values.is_empty())
        .then(|| format!("hash_record_extended(row({}), 0)", list(others)));
    format!(
        "({})",
        joined(
            quick
                .map(|hash| format!("coalesce({hash}, 0)"))
                .chain(others),
            " # "
        )
    )
}

/// An aggregate that counts distinct values, NULL among them. Two that hash alike count as one, so it can show that
/// there is no duplicate, but not that there is one.
pub(super) fn count_distinct(values: &[Typed]) -> Option<String> {
    let number = match values {
        // Keys that count up are nearly sorted already.
        [(only, column)] if matches!(DataType::parse(&column.data_type), DataType::Integer(_)) => {
            format!("coalesce({only}, {})", i64::MIN + 1)
        }
        _ => values
            .iter()
            .all(|(_, column)| is_hashable(column))
            .then(|| of(values))?,
    };
    Some(format!("count(distinct {number})"))
}
