//! One query that says what a change would insert, update and delete, and which duplicates it would
//! leave.

mod duplicates;
mod one_to_one;
mod pairs;
mod reply;

use serde::Serialize;

pub use duplicates::{DuplicateKey, Duplicates, Recount, sample_query};

pub(crate) use reply::FIGURES;

use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::incremental::Grain;
use crate::plan::{
    Change, Rule, STORED, Search, Unstaged, all, any_null, count_if, joined, list, numbered,
};
use crate::warehouse::Reply;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub batch_rows: u64,
    pub insert: u64,
    pub update: u64,
    pub unchanged: u64,
    pub delete: u64,
    /// Keys that several rows of the batch bring to a stored row.
    #[serde(skip)]
    pub contested: u64,
    /// Keys that the batch meets in more than one stored row.
    #[serde(skip)]
    pub groups: u64,
    /// Rows of the batch with a NULL in their key.
    #[serde(skip)]
    pub null_keys: u64,
}

impl Counts {
    /// From a row that holds a tag, and then `count_figures`.
    pub(crate) fn read(reply: &Reply, row: usize) -> Result<Self> {
        let [
            batch_rows,
            insert,
            update,
            unchanged,
            delete,
            contested,
            groups,
            null_keys,
        ] = reply.counts(row, 1)?;
        Ok(Self {
            batch_rows,
            insert,
            update,
            unchanged,
            delete,
            contested,
            groups,
            null_keys,
        })
    }

    pub fn appending(rows: u64) -> Self {
        Self {
            batch_rows: rows,
            insert: rows,
            ..Self::default()
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.batch_rows += other.batch_rows;
        self.insert += other.insert;
        self.update += other.update;
        self.unchanged += other.unchanged;
        self.delete += other.delete;
        self.contested += other.contested;
        self.groups += other.groups;
        self.null_keys += other.null_keys;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChangeCounts {
    pub counts: Counts,
    /// Counted only when the whole table was asked for.
    pub stored_rows: u64,
    /// One for each grain asked for.
    pub duplicates: Vec<Duplicates>,
}

pub struct CountsQuery<'a> {
    pub change: Change<'a>,
    pub grains: &'a [Grain],
    pub unstaged: Option<&'a Unstaged>,
    /// `None` looks only at the batch's keys. Otherwise the whole table is counted, and searched
    /// for duplicates of each grain as far as this says.
    pub whole_table: Option<Vec<Search>>,
    /// No grain can gain a duplicate if the keys pair one to one, so that is tried first. It needs
    /// the CTE `_hw_stats`.
    pub tries_one_to_one: bool,
}

impl CountsQuery<'_> {
    /// See `reply` for the shape of its rows.
    ///
    /// ```sql
    /// with _hw_pairs as (…), _hw_keys as (…)
    /// select 0, sum(_hw_arriving), … from _hw_keys
    /// union all select 1, … -- the duplicates of the first grain
    /// ```
    pub fn sql(&self) -> String {
        let change = &self.change;
        let mut ctes = Vec::new();
        let mut rows = Vec::new();
        match change.rule.keyed() {
            Some(keyed) => {
                ctes.push(change.with_pairs(keyed, self.grains, self.unstaged));
                rows.push(
                    self.unless_one_to_one(
                        self.counts_row(&list(change.count_figures()), "_hw_keys"),
                    ),
                );
                if self.tries_one_to_one {
                    ctes.push(change.one_to_one(keyed));
                    rows.push(
                        self.counts_row(
                            &list(one_to_one::COUNTS),
                            "_hw_one_to_one where _hw_holds",
                        ),
                    );
                }
            }
            None => {
                ctes.push(change.with_batch(self.unstaged, "_hw_nothing as (select 1 as one)"));
                rows.push(self.counts_row(
                    &list(change.count_figures()),
                    &format!("{} as b", change.batch),
                ));
            }
        }
        if let Some(searches) = &self.whole_table {
            ctes.push(change.stored_facts(self.grains.iter().zip(searches.iter().copied())));
        }
        for (index, grain) in self.grains.iter().enumerate() {
            let (cte, of_batch) = change.tallies(grain, index);
            ctes.extend(cte);
            let search = self
                .whole_table
                .as_ref()
                .map_or(Search::Nothing, |searches| searches[index]);
            let mut tallies = vec![self.unless_one_to_one(of_batch)];
            tallies.extend(change.stored_tallies(grain, index, search));
            rows.push(duplicates::summary(
                index + 1,
                grain,
                &joined(tallies, "\n      union all "),
                self.key_width(),
            ));
        }
        format!("{}\n{}", joined(ctes, ",\n"), joined(rows, "\nunion all\n"))
    }

    fn counts_row(&self, counts: &str, from: &str) -> String {
        let stored_rows = if self.whole_table.is_some() {
            "(select _hw_rows from _hw_stored)"
        } else {
            "0"
        };
        let no_key = ", cast(null as text)".repeat(self.key_width());
        format!("select 0, {counts}, {stored_rows}{no_key} from {from}")
    }

    /// The planner tests this condition once, and then does not run the select at all.
    fn unless_one_to_one(&self, select: String) -> String {
        if !self.tries_one_to_one || self.change.rule.keyed().is_none() {
            return select;
        }
        format!(
            "select * from ({select}) as key_by_key where not {}",
            one_to_one::HOLDS
        )
    }

    /// How many columns of the reply hold the values of a key.
    fn key_width(&self) -> usize {
        self.grains
            .iter()
            .map(|grain| grain.columns.len())
            .max()
            .unwrap_or(0)
    }

    pub fn read(&self, reply: &Reply) -> Result<ChangeCounts> {
        let row = match reply::rows_tagged(reply, 0)?[..] {
            [row] => row,
            _ if reply.is_unsent => 0,
            _ => {
                return Err(Diagnostic::new(
                    Kind::Database,
                    "the warehouse's reply does not count the batch",
                ));
            }
        };
        let grains = self.grains.iter().zip(1..);
        Ok(ChangeCounts {
            counts: Counts::read(reply, row)?,
            stored_rows: reply.count(row, FIGURES)?,
            duplicates: grains
                .map(|(grain, tag)| Duplicates::read(reply, tag, grain))
                .collect::<Result<_>>()?,
        })
    }
}

impl Change<'_> {
    /// The fields of `Counts` in order, as aggregates of `_hw_keys`, or of the batch where there is
    /// no key.
    pub(crate) fn count_figures(&self) -> [String; FIGURES - 1] {
        let zero = || "0".to_owned();
        let keyed = match self.rule {
            Rule::Keyed(keyed) => keyed,
            rule => {
                let swept = match rule {
                    Rule::Sweep { conditions } => {
                        format!(
                            "(select count(*) from {} as {STORED} where {})",
                            self.table,
                            all(conditions)
                        )
                    }
                    _ => zero(),
                };
                return [
                    "count(*)".into(),
                    "count(*)".into(),
                    zero(),
                    zero(),
                    swept,
                    zero(),
                    zero(),
                    zero(),
                ];
            }
        };
        let sum_unless_single =
            |figure: &str| format!("sum(case when _hw_is_single then 0 else {figure} end)");
        let [insert, update, unchanged, delete] = match keyed.updates {
            Some(_) => [
                "sum(_hw_unmatched)".into(),
                "sum(_hw_changed)".into(),
                "sum(_hw_matched - _hw_changed)".into(),
                zero(),
            ],
            None => [
                sum_unless_single("_hw_arriving"),
                count_if("_hw_is_single and _hw_changed = 1"),
                count_if("_hw_is_single and _hw_changed = 0"),
                sum_unless_single("_hw_matched"),
            ],
        };
        let mut contested = count_if("_hw_matched > 0 and _hw_unmatched > 0");
        if let Some(query) = self.contested_by_predicates(keyed) {
            contested = format!("greatest({contested}, ({query}))");
        }
        let has_null = any_null(&numbered("_hw_k", keyed.key.len()));
        [
            "sum(_hw_arriving)".into(),
            insert,
            update,
            unchanged,
            delete,
            contested,
            count_if("_hw_matched > 1"),
            format!("sum(case when {has_null} then _hw_arriving end)"),
        ]
    }
}
