//! A batch's keys as one value of bits. Postgres' parallel workers can test a row against that, where they could not
//! join a temporary table or a CTE.

use super::hash::{self, Typed};
use super::layout::MappedColumn;
use crate::sql::Dialect;
use crate::warehouse::ValueKind;

/// Lets one stored row in 32 pass by chance.
const BITS_PER_KEY: u64 = 32;
const FEWEST_BITS: u64 = 1024;
/// About what a processor's cache holds.
pub(crate) const MAX_BITS: u64 = 1 << 23;

/// The condition that a row of `table` hashes like one of `batch` in the columns of `key`, which must have the same
/// types in both. `keys` is how many the batch has, if that is known.
pub(crate) fn condition(
    key: &[&MappedColumn],
    table: &str,
    batch: &str,
    keys: Option<u64>,
) -> String {
    let wanted = keys.map_or(MAX_BITS / 2, |keys| keys.saturating_mul(BITS_PER_KEY));
    let bits = wanted.clamp(FEWEST_BITS, MAX_BITS).next_power_of_two();
    let place = |other_side: &str| {
        let value = |mapped: &&MappedColumn| {
            let name = Dialect::Postgres.quote(&mapped.column.name);
            // Text is hashed by its collation, so each side takes on the other's, as it does when they are compared.
            match mapped.column.kind {
                ValueKind::Text => {
                    format!("coalesce({name}, (select {name} from {other_side} where false))")
                }
                _ => name,
            }
        };
        let values: Vec<Typed> = key
            .iter()
            .map(|mapped| (value(mapped), &mapped.column))
            .collect();
        format!(
            "{} & {}",
            hash::row_hash(&values, Dialect::Postgres),
            bits - 1
        )
    };
    // A bit string counts each byte's bits from the left, and `get_bit` on bytes from the right.
    format!(
        "get_bit((\n    select string_agg(substr(varbit_send(coalesce(bits, 0::bit(1024))), 5), '' order by block)\n    \
         from generate_series(0, {}) as block left join (\n      \
         select place >> 10 as block, bit_or(set_bit(0::bit(1024), (place & 1023) # 7, 1)) as bits\n      \
         from (select ({})::int as place from {batch} offset 0) as places group by 1) as blocks using (block)),\n  \
         {}) = 1",
        bits / 1024 - 1,
        place(table),
        place(batch),
    )
}
