//! The quick way to write a batch into a plain Postgres table: pair the rows by their addresses in
//! one pass, then touch only those that are new or differ.

use crate::adapter::postgres::DIALECT;
use crate::adapter::postgres::hash::is_hashable;
use crate::adapter::postgres::settings::under;
use crate::diagnostic::Result;
use crate::plan::change::Matching;
use crate::plan::layout::MappedColumn;
use crate::plan::{
    AccessPath, BATCH, Change, Keyed, STORED, aliased, count_if, hash, joined, list, numbered,
};
use crate::probe::counts::{Counts, FIGURES};
use crate::sql::expression;
use crate::warehouse::{Reply, Table};

/// The addresses `incoming` and `stored`, and `differs`, which is NULL where a row is new.
pub const PAIRS: &str = "pg_temp._hw_addresses";
/// The addresses are held in arrays, which cannot spill to disk, and end at 1 GB.
const MAX_ROWS: u64 = 10_000_000;

/// The planner expects a disk seek for each index probe, and so scans the table for a batch of a
/// five-hundredth of it. But a batch's matches are mostly recent, and so in memory.
const PREFER_PROBES: (&str, &str) = ("random_page_cost", "0.25");
/// Sorting whole rows costs more than hashing them.
const AVOID_SORTS: (&str, &str) = ("enable_mergejoin", "off");

#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    /// Each key is taken to name one row on each side.
    Key,
    /// Keys name groups, and no two rows of a side are taken to be alike.
    Content,
    /// Rows that are alike are numbered, which takes a sort of each side.
    NumberedContent,
}

#[derive(Clone, Copy)]
pub(super) struct CtidDiff<'a> {
    pub change: Change<'a>,
    pub keyed: &'a Keyed,
    pub by: By,
}

impl<'a> CtidDiff<'a> {
    /// The ways to try, the quickest first. With none, the rows must be matched by key instead.
    /// Groups are paired only if they are replaced and no foreign key points into them.
    pub fn ways(change: Change<'a>, table: &Table) -> Vec<Self> {
        let has_addresses = table.is_plain && table.has_row_addresses;
        let Some(keyed) = change.rule.keyed() else {
            return Vec::new();
        };
        if !has_addresses
            || change.stats.rows > MAX_ROWS
            || change.stats.access_path == AccessPath::Plain
        {
            return Vec::new();
        }
        let key_names = keyed
            .key
            .iter()
            .flat_map(|part| expression::names(part, DIALECT));
        let hashes_key = key_names
            .filter_map(|name| change.layout.column(&name))
            .all(|mapped| is_hashable(&mapped.column));
        let can_pair_groups = keyed.updates.is_none()
            && table.referenced_by.is_empty()
            && hashes_key
            && !change.stats.is_too_wide_to_compare;
        let mut ways = Vec::new();
        if change.stats.has_unique_keys {
            ways.push(By::Key);
        }
        if can_pair_groups {
            ways.extend([By::Content, By::NumberedContent]);
        }
        ways.into_iter()
            .map(|by| Self { change, keyed, by })
            .collect()
    }

    pub fn is_one_to_one(&self) -> bool {
        self.by == By::Key
    }

    /// The statements that fill `PAIRS` and count it. `stage` gives those that fill it with a
    /// select.
    ///
    /// ```sql
    /// create temporary table _hw_addresses as
    /// select b.ctid as incoming, t.ctid as stored, … as differs from batch as b left join t on t.id = b.id
    /// ```
    pub fn statements(&self, stage: impl FnOnce(&str) -> Vec<String>) -> Vec<String> {
        let (first, later) = if self.is_one_to_one() {
            self.by_key()
        } else {
            (self.by_content(), Vec::new())
        };
        let is_listed = self
            .change
            .stats
            .candidate_filter
            .as_ref()
            .is_some_and(|candidate_filter| candidate_filter.is_complete);
        let mut settings = Vec::new();
        // Keys of two types, or of one with no hash function, can only be joined by sorting.
        let can_hash =
            |mapped: &MappedColumn| mapped.has_same_type() && is_hashable(&mapped.column);
        if self
            .keyed
            .key
            .iter()
            .filter_map(|part| self.change.layout.column_of(part))
            .all(can_hash)
        {
            settings.push(AVOID_SORTS);
        }
        if !is_listed {
            settings.push(PREFER_PROBES);
        }
        [
            under(&settings, [stage(&first), later].concat()),
            vec![self.count_query()],
        ]
        .concat()
    }

    /// Where keys name groups, each row that goes is paired with a row that comes and hashes alike,
    /// if there is one.
    fn by_content(&self) -> String {
        let change = &self.change;
        let layout = self.change.layout;
        let (keys, incoming) = change.distinct_keys(self.keyed);
        let going = change
            .matchings(self.keyed, &incoming)
            .into_iter()
            .map(|matching| {
                let candidates = change.candidates(self.keyed, &matching, "ctid as _hw_address");
                // The offset stops the planner from turning this into an inner join, which the
                // table might lead.
                let matches = format!(
                    "select {STORED}.* from {keys} left join {candidates} on {} where {}",
                    matching.condition, matching.rows
                );
                format!(
                    "select * from ({matches} offset 0) as matches where _hw_address is not null"
                )
            });
        let hash = |value: &dyn Fn(&MappedColumn) -> String| {
            let hashed = layout
                .written()
                .filter(|mapped| is_hashable(&mapped.column));
            hash::content_hash(
                hashed.map(|mapped| (value(mapped), &mapped.column)),
                DIALECT,
            )
        };
        let incoming_hash = hash(&|mapped| layout.incoming(mapped, BATCH));
        let (nth, is_usable) = match self.by {
            By::NumberedContent => ("row_number() over (partition by _hw_hash)", "true".into()),
            // Rows that are alike on both sides would multiply, so then none is paired.
            _ => (
                "1",
                format!(
                    "(select count(*) = count(distinct {incoming_hash}) from {} as {BATCH})",
                    change.batch
                ),
            ),
        };
        let side = |alias: &str, address: &str, hash: &str, from: &str| {
            format!(
                "(\n  select *, {nth} as _hw_nth from (\n    \
                 select {address}*, {hash} as _hw_hash from {from} as {alias} offset 0) as hashed) as {alias}"
            )
        };
        let key = change
            .key_of(self.keyed, BATCH)
            .into_iter()
            .zip(change.key_of(self.keyed, STORED));
        let key: Vec<_> = key
            .map(|(incoming, stored)| {
                format!("case when {BATCH}._hw_address is null then {stored} else {incoming} end")
            })
            .collect();
        let names = numbered("_hw_k", key.len());
        // The pairs of a key that are alike become one row with no addresses.
        format!(
            "select case when differs is not false then incoming end as incoming, case when differs then stored end as stored,\n  \
             differs, {names}, count(incoming) as arriving, count(stored) as matched\nfrom (\n  \
             select {BATCH}._hw_address as incoming, {STORED}._hw_address as stored, {},\n    \
             case when {STORED}._hw_address is not null then {BATCH}._hw_address is null or {} end as differs\n  \
             from {}\n  full join {}\n    on ({BATCH}._hw_hash, {BATCH}._hw_nth) = ({STORED}._hw_hash, {STORED}._hw_nth)\n  \
             where {is_usable} offset 0) as pairs\ngroup by 1, 2, 3, {names}",
            aliased(&key, &names),
            change.differs(self.keyed),
            side(BATCH, "ctid as _hw_address, ", &incoming_hash, change.batch),
            side(
                STORED,
                "",
                &hash(&|mapped| format!("{STORED}.{}", layout.name(mapped))),
                &format!("({})", joined(going, "\n      union all "))
            ),
            names = list(&names),
        )
    }

    /// The select that pairs the rows, and the statements that pair what it left.
    fn by_key(&self) -> (String, Vec<String>) {
        let change = &self.change;
        let batch = self.change.batch;
        let matchings = change.matchings(self.keyed, &change.key_of(self.keyed, BATCH));
        let mut matchings = change.first_try(self.keyed).into_iter().chain(matchings);
        // Most pairs are alike, and storing them would add a third to the time. One last row counts
        // them instead.
        let pair = |rows: &str, matching: &Matching| {
            format!(
                "with _hw_packed as materialized (\n  select {} as alike,\n    \
                 array_agg(incoming) filter (where differs is not false) as incoming,\n    \
                 array_agg(stored) filter (where differs is not false) as stored\n  \
                 from (\n    select {BATCH}.ctid as incoming, {STORED}._hw_address as stored,\n      \
                 case when {STORED}._hw_address is not null then {} end as differs\n    \
                 from {rows}\n    left join {}\n      on {} offset 0) as pairs)\n\
                 select pair.*, nullif(pair.stored is not null, false) as differs, 1::bigint as pairs\n\
                 from _hw_packed, unnest(incoming, stored) as pair (incoming, stored)\n\
                 union all select null, null, false, alike from _hw_packed",
                count_if("not differs"),
                change.differs(self.keyed),
                change.candidates(self.keyed, matching, "ctid as _hw_address"),
                matching.condition,
            )
        };
        let first = matchings
            .next()
            .map(|matching| pair(&format!("{batch} as {BATCH}"), &matching));
        let later = matchings.map(|matching| {
            let rows = format!("_hw_rest join {batch} as {BATCH} on {BATCH}.ctid = _hw_rest._hw_incoming");
            format!(
                "with _hw_rest as (delete from {PAIRS} where differs is null returning incoming as _hw_incoming)\n\
                 insert into {PAIRS}\n{}",
                pair(&rows, &matching)
            )
        });
        (first.unwrap_or_default(), later.collect())
    }

    fn count_query(&self) -> String {
        if self.is_one_to_one() {
            return format!(
                "select sum(pairs), count(*) - count(differs), {} from {PAIRS}",
                count_if("differs")
            );
        }
        format!(
            "select 0, {}, (select count(incoming) + count(stored) from {PAIRS}) from (\n  select {key}, sum(arriving) as _hw_arriving, sum(matched) as _hw_matched, \
             sum(arriving) - least(sum(matched), 1) as _hw_unmatched,\n    {} as _hw_changed, \
             sum(arriving) = 1 and sum(matched) = 1 as _hw_is_single\n  from {PAIRS} group by {key}) as _hw_keys",
            list(self.change.count_figures()),
            count_if("differs"),
            key = list(numbered("_hw_k", self.keyed.key.len())),
        )
    }

    /// The counts, and the rows that `writes` deletes and inserts if it replaces them. `None`
    /// unless each row of the batch is in one pair, as this way took for granted.
    pub fn read_counts(&self, reply: &Reply) -> Result<Option<(Counts, u64)>> {
        let stats = self.change.stats;
        if !self.is_one_to_one() {
            let counts = Counts::read(reply, 0)?;
            let written = reply.count(0, FIGURES)?;
            return Ok((counts.batch_rows == stats.rows).then_some((counts, written)));
        }
        let [pairs, insert, update] = reply.counts(0, 0)?;
        let counts = Counts {
            batch_rows: pairs,
            insert,
            update,
            unchanged: pairs - insert - update,
            null_keys: stats.null_keys,
            ..Counts::default()
        };
        Ok((pairs == stats.rows).then_some((counts, insert + 2 * update)))
    }

    /// `in_place` updates rows, and does not replace them. Replacing is kept where the rule asks
    /// for it, since rows that trade the values of a unique column cannot be updated one by one.
    pub fn writes(&self, in_place: bool) -> Vec<String> {
        let change = &self.change;
        let table = self.change.table;
        let insert = |pairs: &str| {
            change.insert(Some(format!(
                "ctid = any(array(select incoming from {PAIRS} where {pairs}))"
            )))
        };
        if !in_place {
            let delete = format!(
                "delete from {table} where ctid = any(array(select stored from {PAIRS} where differs))"
            );
            return vec![delete, insert("differs is not false")];
        }
        let assignments = change.assignments(self.keyed);
        let mut statements = Vec::new();
        if !assignments.is_empty() {
            let update = format!(
                "update {table} as {STORED} set {assignments}\n\
                 from {PAIRS} as _hw_pair join {} as {BATCH} on {BATCH}.ctid = _hw_pair.incoming\n\
                 where _hw_pair.differs and {STORED}.ctid = _hw_pair.stored",
                change.batch
            );
            // Only a nested loop goes straight to an address; the other joins would read the whole
            // table.
            statements.extend(under(
                &[("enable_hashjoin", "off"), AVOID_SORTS],
                vec![update],
            ));
        }
        statements.push(insert("differs is null"));
        statements
    }
}
