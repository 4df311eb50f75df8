//! What each select reads from, and whether it keeps out the rows that the model's table already has.

use std::ops::Range;

use super::outline::{Outline, Select};
use crate::sql::Relation;

pub struct Source {
    pub target: Target,
    /// The name that qualifies its columns.
    pub alias: Option<String>,
    /// The name or the subquery, without the alias.
    pub span: Range<usize>,
    /// With the alias.
    pub aliased_span: Range<usize>,
    is_outer_joined: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    OwnTable,
    Table,
    /// A subquery or a CTE, by its opening parenthesis.
    Query(usize),
    /// A function, `values`, or a join in parentheses.
    Other,
}

#[rustfmt::skip]
const NO_ALIAS: [&str; 17] = [
    "on", "using", "left", "right", "inner", "full", "cross", "natural", "asof", "limit", "offset", "fetch", "window",
    "sample", "tablesample", "pivot", "unpivot",
];

pub fn read(outline: &Outline, from: Range<usize>, this: &Relation) -> Vec<Source> {
    let parts = outline
        .split(from, &[",", "join"])
        .into_iter()
        .filter(|part| !part.is_empty());
    parts.map(|part| source(outline, part, this)).collect()
}

fn source(outline: &Outline, part: Range<usize>, this: &Relation) -> Source {
    let start = part.start + usize::from(outline.is(part.start, &["lateral", "only"]));
    let dotted = (start..part.end)
        .step_by(2)
        .take_while(|at| *at == start || outline.is_before(*at, &["."]));
    let names: Vec<String> = dotted.map_while(|at| outline.name(at)).collect();
    let end = if names.is_empty() {
        outline.partner(start).max(start) + 1
    } else {
        start + 2 * names.len() - 1
    };
    let query = |open| outline.subquery(open).map_or(Target::Other, Target::Query);
    let target = match &names[..] {
        [] => query(start),
        _ if outline.is(end, &["("]) => Target::Other,
        [name] => outline
            .cte(name, start)
            .map_or(Target::Table, |cte| query(cte.body)),
        _ if names
            .iter()
            .rev()
            .zip([&this.name, &this.schema, &this.database])
            .all(|(a, b)| a == b) =>
        {
            Target::OwnTable
        }
        _ => Target::Table,
    };
    let alias_at = end + usize::from(outline.is(end, &["as"]));
    let alias = outline
        .name(alias_at)
        .filter(|_| alias_at < part.end && !outline.is(alias_at, &NO_ALIAS));
    Source {
        target,
        span: start..end,
        aliased_span: start..if alias.is_some() { alias_at + 1 } else { end },
        alias: alias.or_else(|| names.last().cloned()),
        is_outer_joined: outline.is_before(part.start.saturating_sub(1), &["left", "outer"]),
    }
}

impl Source {
    /// Whether all of its rows come from the model's own table.
    pub fn is_own_table(&self, outline: &Outline) -> bool {
        match self.target {
            Target::OwnTable => true,
            Target::Query(open) => outline
                .selects_in(Some(open))
                .iter()
                .all(|inner| outline.is_about_own_table(*inner)),
            Target::Table | Target::Other => false,
        }
    }
}

impl Outline<'_> {
    pub fn reads_own_table(&self) -> bool {
        self.selects
            .iter()
            .flat_map(|select| &select.sources)
            .any(|source| source.target == Target::OwnTable)
    }

    pub fn has_anti_join(&self) -> bool {
        self.selects
            .iter()
            .any(|select| self.is_subtracted(select) || self.keeps_unmatched(select))
    }

    /// `not in (…)`, `not exists (…)` or `except …`, over the model's own table.
    fn is_subtracted(&self, select: &Select) -> bool {
        let start = select
            .group
            .filter(|open| open + 1 == select.span.start)
            .unwrap_or(select.span.start);
        let is_negated =
            self.is_before(start, &["in", "exists"]) && self.is_before(start - 1, &["not"]);
        select.is_about_own_table && (is_negated || self.is_before(start, &["except", "minus"]))
    }

    /// `left join` to the model's own table, `where` one of its columns `is null`.
    fn keeps_unmatched(&self, select: &Select) -> bool {
        let mut joined = select
            .sources
            .iter()
            .filter(|source| source.is_outer_joined && source.is_own_table(self));
        joined.next().is_some_and(|source| {
            let is_null_test = |at: usize| self.is(at + 3, &["is"]) && self.is(at + 4, &["null"]);
            (select.from.end..select.span.end)
                .any(|at| is_null_test(at) && self.name(at) == source.alias)
        })
    }
}
