//! A batch against a table: how their rows match, and when a match changes something.

use super::candidate_filter::CandidateFilter;
use super::layout::MappedColumn;
use super::{BATCH, BatchStats, Keyed, Layout, Rule, STORED, all, joined, list};
use crate::sql::data_type::{DataType, cast_target};
use crate::sql::{Dialect, expression};
use crate::warehouse::{Column, ValueKind};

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
pub(crate) struct Matching {
    /// Which rows of the batch it is for.
    pub rows: String,
    pub condition: String,
    pub among: Option<CandidateFilter>,
}

/// The two sides of one part of a key.
pub(crate) struct Term {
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

    /// How the batch matches the rows that are tried first, where there are such. Beside their own condition, the
    /// key's range would only make the planner expect too few.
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
        let (period, bounds) = (
            period.name(),
            self.stats
                .bounds(&self.layout.column_of(column)?.column.name)?,
        );
        // An hour more each way, so that no change of the clocks can cut a partition.
        let (stored, slack) = (
            self.layout.qualify(column, STORED),
            format!("interval '1 {period}'"),
        );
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
        let stored = |mapped: &MappedColumn| format!("{STORED}.{}", self.layout.name(mapped));
        if self.dialect() == Dialect::Snowflake {
            let same = columns.iter().map(|mapped| {
                snowflake_same(
                    mapped,
                    &stored(mapped),
                    &self.layout.incoming(mapped, BATCH),
                )
            });
            return format!("not ({})", all(same));
        }
        let (equatable, others): (Vec<_>, Vec<_>) = columns
            .into_iter()
            .partition(|mapped| equals_exactly(&mapped.column));
        let typed = |mapped: &MappedColumn, value: String| {
            let collation =
                if mapped.column.kind == ValueKind::Text && equals_exactly(&mapped.column) {
                    " collate \"C\""
                } else {
                    ""
                };
            format!(
                "{value}::{}{collation}",
                cast_target(&mapped.column.data_type)
            )
        };
        let sides = |columns: &[&MappedColumn]| {
            let row = |value: &dyn Fn(&MappedColumn) -> String| {
                format!(
                    "row({})",
                    list(columns.iter().map(|mapped| typed(mapped, value(mapped))))
                )
            };
            (!columns.is_empty()).then(|| {
                (
                    row(&stored),
                    row(&|mapped| self.layout.incoming(mapped, BATCH)),
                )
            })
        };
        let by_value = sides(&equatable).map(|(old, new)| format!("{old} is distinct from {new}"));
        // Comparing images is slower, but takes json, and tells 1.0 from 1.00. It needs the very same types on both sides.
        let by_image = sides(&others).map(|(old, new)| format!("{old}::record *<> {new}::record"));
        format!("({})", joined(by_value.into_iter().chain(by_image), " or "))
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

/// Postgres can neither hash nor index `is not distinct from`. So rows with no NULL match by plain equality, and the
/// others by one-element arrays, which hash and take NULL as equal to NULL.
///
/// The planner must not expect one stored row where there are thousands, or it compares each with the whole batch.
/// So a match has one range at most, and for a batch that was not `measured`, the tests for NULL are put so that it
/// takes them for even odds.
pub(crate) fn matchings(terms: &[Term], dialect: Dialect, is_measured: bool) -> Vec<Matching> {
    let equal = |term: &Term| format!("{} = {}", term.stored, term.incoming);
    let range = |has_value: fn(&&Term) -> bool| {
        terms
            .iter()
            .filter(has_value)
            .find_map(|term| term.range.clone())
    };
    let nullable: Vec<_> = terms.iter().filter(|term| term.may_be_null).collect();
    let null_safe = |same: &dyn Fn(&Term) -> String| {
        all(terms
            .iter()
            .map(|term| {
                if term.may_be_null {
                    same(term)
                } else {
                    equal(term)
                }
            })
            .chain(range(|term| !term.may_be_null)))
    };
    if nullable.is_empty() || dialect == Dialect::Snowflake {
        let condition =
            null_safe(&|term| format!("equal_null({}, {})", term.stored, term.incoming));
        return vec![Matching {
            rows: "true".into(),
            condition,
            among: None,
        }];
    }
    let any_null = |side: fn(&Term) -> &String| {
        let test = joined(
            nullable
                .iter()
                .map(|term| format!("{} is null", side(term))),
            " or ",
        );
        if is_measured {
            format!("({test})")
        } else {
            format!("case when {test} then true else false end")
        }
    };
    // A stored NULL lies in no range, and may still match.
    let loose_range = nullable.iter().find_map(|term| {
        Some(format!(
            "({} is null or {})",
            term.stored,
            term.range.as_ref()?
        ))
    });
    let loose_range = loose_range.filter(|_| range(|term| !term.may_be_null).is_none());
    let as_arrays = null_safe(&|term| {
        let cast = term
            .common_type
            .as_ref()
            .map_or(String::new(), |data_type| format!("::{data_type}"));
        let (stored, incoming) = (&term.stored, &term.incoming);
        format!(
            "array[{stored}{cast}] = array[{incoming}{cast}] and ({stored} is null) = ({incoming} is null)"
        )
    });
    vec![
        Matching {
            rows: format!("not {}", any_null(|term| &term.incoming)),
            condition: all(terms.iter().map(equal).chain(range(|_| true))),
            among: None,
        },
        Matching {
            rows: any_null(|term| &term.incoming),
            condition: all([any_null(|term| &term.stored), as_arrays]
                .into_iter()
                .chain(loose_range)),
            among: None,
        },
    ]
}

/// Whether two values of a Postgres column are equal only if they are the very same, text under the collation "C".
fn equals_exactly(column: &Column) -> bool {
    match DataType::parse(&column.data_type) {
        DataType::Numeric(None) | DataType::Float(_) => false,
        DataType::Other => ["boolean", "uuid", "bytea"].contains(&column.data_type.as_str()),
        _ => true,
    }
}

/// Snowflake's equality overlooks a collation's differences and a timestamp's offset, and some types have none.
fn snowflake_same(mapped: &MappedColumn, stored: &str, incoming: &str) -> String {
    let data_type = mapped.column.data_type.to_ascii_uppercase();
    let equal =
        |wrap: &dyn Fn(&str) -> String| format!("equal_null({}, {})", wrap(stored), wrap(incoming));
    let plain = equal(&str::to_owned);
    if data_type.contains(" COLLATE ") {
        equal(&|value| format!("collate({value}, '')"))
    } else if data_type.starts_with("TIMESTAMP_TZ") {
        all([plain, equal(&|value| format!("to_char({value}, 'TZHTZM')"))])
    } else if mapped.column.kind == ValueKind::Other
        && DataType::parse(&data_type) == DataType::Other
        && !data_type.starts_with("BINARY")
    {
        "false".into()
    } else {
        plain
    }
}
