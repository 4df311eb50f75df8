//! A batch's keys as one value of bits. Postgres' parallel workers can test a row against that,
//! where they could not join a temporary table or a CTE.

use super::table_facts::TableFacts;
use crate::adapter::postgres::{DIALECT, hash};
use crate::plan::BatchStats;
use crate::plan::hash::Typed;
use crate::plan::layout::MappedColumn;
use crate::warehouse::ValueKind;

/// Lets one stored row in 32 pass by chance.
const BITS_PER_KEY: u64 = 32;
const MIN_BITS: u64 = 1024;
/// About what a processor's cache holds.
pub(super) const MAX_BITS: u64 = 1 << 23;

/// The condition that a stored row's key hashes like one of the batch's. `None` unless some column
/// of the key hashes quickly, and has the same type on both sides.
///
/// ```sql
/// get_bit((select string_agg(…) from … batch …), hashint8extended(id, …) & 1023) = 1
/// ```
pub(super) fn condition(facts: TableFacts, batch: &str, stats: &BatchStats) -> Option<String> {
    let key: Vec<_> = facts
        .key_columns()
        .filter(|mapped| mapped.has_same_type() && hash::is_quick(&mapped.column))
        .collect();
    if key.is_empty() || !facts.plan.layout.alterations.is_empty() {
        return None;
    }
    let table = &facts.plan.table.relation.to_string();
    let wanted = if stats.is_measured {
        stats.keys.saturating_mul(BITS_PER_KEY)
    } else {
        MAX_BITS / 2
    };
    let bits = wanted.clamp(MIN_BITS, MAX_BITS).next_power_of_two();
    let place = |other_side: &str| {
        let value = |mapped: &&MappedColumn| {
            let name = DIALECT.quote(&mapped.column.name);
            // Text is hashed by its collation, so each side takes on the other's, as it does when
            // they are compared.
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
        format!("{} & {}", hash::row_hash(&values), bits - 1)
    };
    // A bit string counts each byte's bits from the left, and `get_bit` on bytes from the right.
    Some(format!(
        "get_bit((\n    select string_agg(substr(varbit_send(coalesce(bits, 0::bit(1024))), 5), '' order by block)\n    \
         from generate_series(0, {}) as block left join (\n      \
         select place >> 10 as block, bit_or(set_bit(0::bit(1024), (place & 1023) # 7, 1)) as bits\n      \
         from (select ({})::int as place from {batch} offset 0) as places group by 1) as blocks using (block)),\n  \
         {}) = 1",
        bits / 1024 - 1,
        place(table),
        place(batch)
    ))
}
