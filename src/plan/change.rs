//! A batch against a table: how their rows match, and when a match changes something.

use super::layout::MappedColumn;
use super::{BATCH, BatchStats, CandidateFilter, Compared, Keyed, Layout, Rule, STORED, all, list};
use crate::sql::data_type::cast_target;
use crate::sql::{Dialect, expression};

#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub layout: &'a Layout,
    pub rule: &'a Rule,
    /// The stored rows, as they can follow `from`.
    pub table: &'a str,
    /// The name of the staged batch, or of its CTE.
    pub batch: &'a str,
    pub stats: &'a BatchStats,
}

/// One way for a row of the batch to match. Each row of the batch falls under exactly one.
pub struct Matching {
    /// Which rows of the batch it is for.
    pub rows: String,
    pub condition: String,
    pub among: Option<CandidateFilter>,
}

/// The two sides of one part of a key.
pub struct Term {
    pub stored: String,
    pub incoming: String,
    pub may_be_null: bool,
    /// A range that every stored match lies in.
    pub range: Option<String>,
    /// The type to give both sides, where theirs differ.
    pub common_type: Option<String>,
}

impl Change<'_> {
    pub(crate) fn dialect(&self) -> Dialect {
        self.layout.dialect
    }

    pub(crate) fn key_of(&self, keyed: &Keyed, alias: &str) -> Vec<String> {
        keyed
            .key
            .iter()
            .map(|part| self.layout.qualify(part, alias))
            .collect()
    }

    /// The ways to match by the key, whose parts in the batch are `incoming`.
    pub(crate) fn matchings(&self, keyed: &Keyed, incoming: &[String]) -> Vec<Matching> {
        let terms =
            keyed
                .key
                .iter()
                .zip(incoming)
                .enumerate()
                .map(|(position, (part, incoming))| {
                    let stored = self.layout.qualify(part, STORED);
                    let differing = self
                        .layout
                        .column_of(part)
                        .filter(|mapped| mapped.source.is_some() && !mapped.has_same_type());
                    Term {
                        range: self
                            .range(part, &stored)
                            .or_else(|| self.truncated_range(part)),
                        stored,
                        incoming: incoming.clone(),
                        may_be_null: keyed.nulls_match
                            && !self.stats.never_null.contains(&position),
                        common_type: differing.map(|mapped| cast_target(&mapped.column.data_type)),
                    }
                });
        let mut matchings = matchings(
            &terms.collect::<Vec<_>>(),
            self.dialect(),
            self.stats.is_measured,
        );
        for matching in &mut matchings {
            matching.condition = all(std::iter::once(&matching.condition).chain(&keyed.predicates));
        }
        matchings[0].among = self
            .stats
            .candidate_filter
            .clone()
            .filter(|candidate_filter| candidate_filter.is_complete);
        matchings
    }

    /// How the batch matches the rows that are tried first, where there are such. Beside their own
    /// condition, the key's range would only make the planner expect too few.
    pub(crate) fn first_try(&self, keyed: &Keyed) -> Option<Matching> {
        let candidate_filter = self
            .stats
            .candidate_filter
            .as_ref()
            .filter(|candidate_filter| !candidate_filter.is_complete)?;
        let sides = self
            .key_of(keyed, STORED)
            .into_iter()
            .zip(self.key_of(keyed, BATCH));
        let condition = all(sides
            .map(|(stored, incoming)| format!("{stored} = {incoming}"))
            .chain(keyed.predicates.clone()));
        Some(Matching {
            rows: "true".into(),
            condition,
            among: Some(candidate_filter.clone()),
        })
    }

    /// The condition that `stored` lies within the batch's values of `expression`.
    pub(crate) fn range(&self, expression: &str, stored: &str) -> Option<String> {
        Some(
            self.stats
                .bounds(&self.layout.column_of(expression)?.column.name)?
                .hold(stored),
        )
    }

    /// The same for a partition, as a condition on its column, which an index can serve.
    fn truncated_range(&self, expression: &str) -> Option<String> {
        let (period, column) = expression::as_truncation(expression, self.dialect())?;
        let period = period.name();
        let bounds = self
            .stats
            .bounds(&self.layout.column_of(column)?.column.name)?;
        // An hour more each way, so that no change of the clocks can cut a partition.
        let stored = self.layout.qualify(column, STORED);
        let slack = format!("interval '1 {period}'");
        let floor = |bound: &str| format!("date_trunc('{period}', {bound})");
        Some(format!(
            "{stored} between {} - interval '1 hour' and {} + {slack} + interval '1 hour'",
            floor(&bounds.low),
            floor(&bounds.high)
        ))
    }

    /// The stored rows that a key may match, with `extra` beside their columns.
    pub(crate) fn candidates(&self, keyed: &Keyed, matching: &Matching, extra: &str) -> String {
        let select = format!(
            "select {extra}, * from {} as {STORED} where {}",
            self.table,
            all(&keyed.filters)
        );
        format!(
            "({}) as {STORED}",
            matching
                .among
                .as_ref()
                .map_or(select.clone(), |among| among.narrow(&select))
        )
    }

    /// The columns that a match may give another value.
    pub(crate) fn overwritten<'a>(
        &'a self,
        keyed: &'a Keyed,
    ) -> impl Iterator<Item = &'a MappedColumn> {
        self.layout
            .columns
            .iter()
            .filter(|mapped| match &keyed.updates {
                Some(updates) => updates.contains(&mapped.column.name),
                None => !mapped.column.is_generated,
            })
    }

    /// Whether writing the batch's row over the stored one would alter it, to the last byte.
    pub(crate) fn differs(&self, keyed: &Keyed) -> String {
        let columns: Vec<_> = self.overwritten(keyed).collect();
        if columns.is_empty() {
            return "false".into();
        }
        let takes_default =
            |mapped: &&MappedColumn| mapped.source.is_none() && mapped.column.has_default;
        if self.stats.is_too_wide_to_compare || columns.iter().any(takes_default) {
            return "true".into();
        }
        let compared = columns.into_iter().map(|mapped| Compared {
            column: &mapped.column,
            stored: format!("{STORED}.{}", self.layout.name(mapped)),
            incoming: self.layout.incoming(mapped, BATCH),
        });
        self.dialect()
            .planner()
            .differs(&compared.collect::<Vec<_>>())
    }

    /// `a = batch.a, …`, which gives a matched row the values that the rule leaves it with.
    pub(crate) fn assignments(&self, keyed: &Keyed) -> String {
        list(self.overwritten(keyed).map(|mapped| {
            let name = self.layout.name(mapped);
            if mapped.source.is_some() {
                format!("{name} = {BATCH}.{name}")
            } else {
                format!("{name} = default")
            }
        }))
    }

    /// Inserts the rows of the batch that meet a condition.
    pub(crate) fn insert(&self, condition: Option<String>) -> String {
        let columns = list(self.layout.written().map(|mapped| self.layout.name(mapped)));
        let condition = condition.map_or(String::new(), |condition| format!("\nwhere {condition}"));
        format!(
            "insert into {} ({columns})\nselect {columns} from {} as {BATCH}{condition}",
            self.table, self.batch
        )
    }
}

/// The ways to match the parts of a key. See `PlanDialect::matchings`.
pub(crate) fn matchings(terms: &[Term], dialect: Dialect, is_measured: bool) -> Vec<Matching> {
    dialect.planner().matchings(terms, is_measured)
}

impl Matching {
    /// For every row of the batch, among all stored rows.
    pub fn on(condition: String) -> Self {
        Self {
            rows: "true".into(),
            condition,
            among: None,
        }
    }
}

impl Term {
    pub fn equal(&self) -> String {
        format!("{} = {}", self.stored, self.incoming)
    }
}
