//! Finding the stored rows that a batch may match, on Postgres, without joining it to the whole table.
//!
//! | the table has | the rows are found by |
//! | --- | --- |
//! | a key that counts up | its range in the batch |
//! | a unique index on the key | trying the recent rows first, and probing the index for the rest |
//! | another index on the key | probing it, if the batch is small |
//! | none of these | a parallel scan, through a bitmap of the batch's keys |

use super::hash::{self, Typed};
use super::layout::Slot;
use super::profile;
use super::survey::{Survey, Terrain};
use super::{Plan, Profile, STORED};
use crate::sql::{Dialect, expression};
use crate::warehouse::ValueKind;

/// A smaller table is read in less time than it takes to spare it.
const LARGE_TABLE: u64 = 100_000;
/// A scan through a bitmap passes about this many rows in the time of one probe of an index.
const ROWS_PER_PROBE: u64 = 64;
/// A range with up to this many values for each row of the batch is narrow enough.
const VALUES_PER_ROW: u64 = 8;
/// Lets one stored row in 32 pass by chance.
const BITS_PER_KEY: u64 = 32;
/// From one block to what a processor's cache holds.
const BITMAP_BITS: [u64; 2] = [1 << 10, 1 << 23];
const BITS_FOR_UNKNOWN_BATCH: u64 = 1 << 22;

/// The stored rows to look among.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortlist {
    /// A condition on the table's own rows. It is for keys with no NULL.
    condition: String,
    /// The survey's pages, if those are all that need be read.
    pages: Option<String>,
    /// No other row can match. Otherwise a unique index holds the key, and is probed for each that is not found.
    pub(super) is_complete: bool,
}

impl Shortlist {
    /// Narrows a select from the table, which must end in its `where` clause.
    pub(super) fn narrow(&self, select: &str) -> String {
        let condition = &self.condition;
        let Some(pages) = &self.pages else { return format!("{select} and {condition}") };
        // The offset keeps it a loop over the pages.
        format!(
            "select noted.* from {pages} as _hw_page, lateral (\n  \
             {select} and ctid between _hw_page._hw_first and _hw_page._hw_last and {condition} offset 0) as noted"
        )
    }
}

impl Plan {
    /// The expressions whose range in the batch narrows the look at the table.
    pub(super) fn bounded_columns(&self) -> Vec<String> {
        let key = self.rule.keyed().into_iter().flat_map(|keyed| &keyed.key);
        let grains = self.grains.iter().flat_map(|grain| &grain.columns);
        let column = |sql: &String| {
            expression::as_truncation(sql, self.layout.dialect).map_or(sql.as_str(), |(_, column)| column).to_owned()
        };
        let mut columns: Vec<_> = key.chain(grains).map(column).collect();
        // Beside a window, a second range would only make the planner expect too few rows.
        if let Some(window) = self.indexed_window() {
            columns.retain(|sql| self.layout.slot_of(sql).is_none_or(|slot| !is_ranged(slot)));
            columns.push(self.layout.name(window));
        }
        columns
    }

    /// A survey of the table, where the model's own `max()` would scan it and no index would then find the batch.
    /// `is_staged` says that its parts will be temporary tables, and not CTEs.
    pub fn survey(&self, is_staged: bool) -> Option<Survey> {
        let watermark = self.layout.slot(self.filter.watermark.as_ref()?).filter(|slot| is_ranged(slot))?;
        // Altering a column moves the rows.
        if !self.is_large()
            || !self.table.is_plain
            || self.leads_index(watermark)
            || !self.layout.alterations.is_empty()
        {
            return None;
        }
        // Only a batch that has been measured can show that it lies above a floor.
        let floored = self.key_slots().filter(|slot| is_staged && !self.has_indexed_key() && is_ranged(slot));
        let key: Vec<_> = floored.filter(|slot| slot.has_same_type()).collect();
        if key.is_empty() && !self.tries_recent_first() {
            return None;
        }
        let terrain = Terrain {
            table: &self.table.relation,
            estimated_rows: self.table.estimated_rows?,
            columns: [watermark].into_iter().chain(key).map(|slot| self.layout.name(slot)).collect(),
            window_seconds: self.filter.window.seconds.filter(|_| watermark.column.kind.is_instant()),
        };
        Survey::new(&terrain, &self.select, if is_staged { "pg_temp._hw_" } else { "_hw_" })
    }

    pub(super) fn shortlist(&self, batch: &str, profile: &Profile, survey: Option<&Survey>) -> Option<Shortlist> {
        let keyed = self.rule.keyed().filter(|_| self.layout.dialect == Dialect::Postgres)?;
        let complete = |condition| Shortlist { condition, pages: None, is_complete: true };
        let first = |condition| Shortlist { condition, pages: None, is_complete: false };
        if profile.is_empty {
            return Some(complete("false".into()));
        }
        if let Some(survey) = survey.filter(|_| profile.is_surveyed || self.tries_recent_first()) {
            let (condition, pages) = (survey.is_noted.clone(), Some(survey.pages.clone()));
            return Some(Shortlist { condition, pages, is_complete: profile.is_surveyed });
        }
        if let Some((time, bounds)) =
            self.indexed_window().and_then(|time| Some((time, profile.bounds(&time.column.name)?)))
        {
            return Some(first(bounds.hold(&self.stored(time))));
        }
        let lone = self.layout.slot_of(&keyed.key[0]).filter(|_| keyed.key.len() == 1);
        if let Some((slot, bounds)) = lone.and_then(|slot| Some((slot, profile.bounds(&slot.column.name)?))) {
            if slot.column.kind.is_instant() || bounds.span.is_some_and(|span| span / VALUES_PER_ROW <= profile.rows) {
                return None;
            }
            // One old key among the new would stretch the range over the whole table.
            if !profile.is_measured && self.is_key_proven() {
                let reach = format!("{}::numeric - {VALUES_PER_ROW} * {}", bounds.high, profile::UNMEASURED_ROWS);
                return Some(first(format!("{} >= greatest({}, {reach})::bigint", self.stored(slot), bounds.low)));
            }
        }
        let affordable_probes = self.table.estimated_rows.unwrap_or(0) / ROWS_PER_PROBE;
        let is_served_by_index = match profile.is_measured {
            true => self.has_indexed_key() && profile.keys < affordable_probes,
            false => self.key_slots().any(|slot| is_ranged(slot) && self.leads_index(slot)),
        };
        (self.is_large() && !is_served_by_index).then(|| self.bitmap(batch, profile)).flatten().map(complete)
    }

    /// Whether a unique index shows that a key with no NULL matches one stored row at most, and can find it.
    fn is_key_proven(&self) -> bool {
        let names: Vec<_> =
            self.key_slots().filter(|slot| slot.has_same_type()).map(|slot| slot.column.name.clone()).collect();
        self.layout.alterations.is_empty() && self.table.is_unique_within(&names)
    }

    /// Whether an index starts with a column of the key, so that the table can be probed row by row.
    pub fn has_indexed_key(&self) -> bool {
        self.key_slots().any(|slot| self.leads_index(slot))
    }

    /// A lone key that counts up needs no such help: its own range does the same.
    fn tries_recent_first(&self) -> bool {
        let counts_up = self.rule.keyed().is_some_and(|keyed| keyed.key.len() == 1) && self.key_slots().all(is_ranged);
        self.is_key_proven() && !counts_up
    }

    /// The time column, where its index finds the recent rows to try first.
    fn indexed_window(&self) -> Option<&Slot> {
        let time = self.layout.slot(self.time_column.as_ref()?)?;
        (self.tries_recent_first() && self.leads_index(time)).then_some(time)
    }

    /// The condition that a stored key hashes like one of the batch's. Parallel workers can test that, where they
    /// could not join a temporary table or a CTE.
    fn bitmap(&self, batch: &str, profile: &Profile) -> Option<String> {
        let slots: Vec<_> =
            self.key_slots().filter(|slot| slot.has_same_type() && hash::is_quick(&slot.column)).collect();
        if slots.is_empty() || !self.layout.alterations.is_empty() {
            return None;
        }
        let bits = match profile.is_measured {
            true => profile.keys.saturating_mul(BITS_PER_KEY).clamp(BITMAP_BITS[0], BITMAP_BITS[1]).next_power_of_two(),
            false => BITS_FOR_UNKNOWN_BATCH,
        };
        let place = |other_side: &str| {
            let value = |slot: &&Slot| {
                let name = self.layout.name(slot);
                // Text is hashed by its collation, so each side takes on the other's, as it does when they are compared.
                match slot.column.kind {
                    ValueKind::Text => format!("coalesce({name}, (select {name} from {other_side} where false))"),
                    _ => name,
                }
            };
            let values: Vec<Typed> = slots.iter().map(|slot| (value(slot), &slot.column)).collect();
            format!("{} & {}", hash::of(&values), bits - 1)
        };
        // A bit string counts each byte's bits from the left, and `get_bit` on bytes from the right.
        Some(format!(
            "get_bit((\n    select string_agg(substr(varbit_send(coalesce(bits, 0::bit(1024))), 5), '' order by block)\n    \
             from generate_series(0, {}) as block left join (\n      \
             select place >> 10 as block, bit_or(set_bit(0::bit(1024), (place & 1023) # 7, 1)) as bits\n      \
             from (select ({})::int as place from {batch} offset 0) as places group by 1) as blocks using (block)),\n  \
             {}) = 1",
            bits / 1024 - 1,
            place(&self.table.relation.to_string()),
            place(batch),
        ))
    }

    fn key_slots(&self) -> impl Iterator<Item = &Slot> {
        self.rule.keyed().into_iter().flat_map(|keyed| &keyed.key).filter_map(|part| self.layout.slot_of(part))
    }

    fn leads_index(&self, slot: &Slot) -> bool {
        self.table.indexes.iter().any(|index| index.columns.first() == Some(&slot.column.name))
    }

    fn is_large(&self) -> bool {
        self.table.estimated_rows.is_some_and(|rows| rows >= LARGE_TABLE)
    }

    fn stored(&self, slot: &Slot) -> String {
        format!("{STORED}.{}", self.layout.name(slot))
    }
}

fn is_ranged(slot: &Slot) -> bool {
    slot.column.kind == ValueKind::Integer || slot.column.kind.is_instant()
}
