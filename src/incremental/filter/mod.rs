//! Reads a model's watermark and window from its rendered SQL.
//!
//! Tokens give the outline of the query, and sqlparser reads only the two sides of each comparison, so that syntax it
//! does not know elsewhere in the model does no harm. What is not understood is unknown, never guessed.

mod comparison;
mod cutoff;
pub mod items;
mod mark;
mod outline;
mod pasted;
mod shift;
mod sources;
mod term;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ops::Range;

use serde::Serialize;

use self::comparison::Comparison;
pub use self::mark::redirect;
use self::outline::Outline;
use self::pasted::Answers;
use self::shift::Shift;
use self::term::{Base, Reader, Term};
use crate::sql::{Dialect, Relation};

pub struct Input<'a> {
    pub incremental_sql: &'a str,
    /// The other branch. It tells a filter on the clock from a condition that always applies.
    pub full_sql: Option<&'a str>,
    /// Each statement sent while rendering the incremental branch, and the first cell of its answer.
    pub queries: &'a [(String, Option<String>)],
    pub this: &'a Relation,
    pub dialect: Dialect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FilterKind {
    /// Every run reads all of its input.
    #[default]
    None,
    /// Rows after the highest value in the model's own table.
    Watermark,
    /// Rows after a time counted back from now.
    Clock,
    /// Rows that the table does not have yet.
    AntiJoin,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Window {
    pub text: String,
    /// 0 for no look-back. `None` if there is no filter, or the window is no span of time or is not understood.
    pub seconds: Option<i64>,
    /// Its length if it is whole calendar months, and otherwise 0.
    #[serde(skip)]
    pub months: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Filter {
    pub kind: FilterKind,
    /// The catalog name of a column of the model's own table.
    pub watermark: Option<String>,
    pub window: Window,
    /// The catalog name of the column that is filtered: in `input_relation`, if that is known.
    pub input_column: Option<String>,
    /// As it is written.
    pub input_relation: Option<String>,
    /// Whether rows at the cutoff itself are read.
    pub inclusive: bool,
    /// Whether an empty table still takes rows.
    pub has_fallback: bool,
    /// The comparison's bytes in `incremental_sql`. `None` if it is in a statement sent while rendering.
    pub predicate: Option<Range<usize>>,
    /// A select of its own that gives the cutoff.
    pub cutoff_sql: Option<String>,
    /// The CTE that holds the comparison.
    pub cte: Option<String>,
}

impl Filter {
    fn of_kind(kind: FilterKind) -> Self {
        let text = match kind {
            FilterKind::None => "no filter",
            FilterKind::AntiJoin => "new rows",
            _ => "unknown",
        };
        Self {
            kind,
            window: Window {
                text: text.into(),
                ..Window::default()
            },
            ..Self::default()
        }
    }
}

/// One of a model's comparisons with a watermark or the clock.
#[derive(Clone, Debug)]
pub struct Bound {
    pub filter: Filter,
    /// How far the cutoff lies after its base. It is 0 for a look-back.
    pub lead_seconds: i64,
    /// The cutoff lies a known distance before its base, in time or as a number.
    pub has_window: bool,
}

impl Bound {
    /// Whether it takes rows again that the last run has read.
    pub fn overlaps(&self) -> bool {
        self.has_window || (self.filter.inclusive && self.filter.window.seconds == Some(0))
    }
}

pub fn analyse(input: Input) -> Filter {
    let queries = input.queries.iter().map(|(sql, _)| sql.as_str());
    let mut texts = queries.chain([input.incremental_sql]).chain(input.full_sql);
    if texts.any(|sql| crate::sql::token::is_too_large(sql, input.dialect)) {
        return Filter::of_kind(FilterKind::Unknown);
    }
    let outline_of = |sql| Outline::new(sql, input.this, input.dialect);
    let model = outline_of(input.incremental_sql);
    let found = bounds_in(&model, &input).into_iter();
    choose(found.map(|bound| bound.filter).collect()).unwrap_or_else(|| {
        let differs = || {
            input
                .full_sql
                .is_some_and(|full| !outline_of(full).has_same_code(&model))
        };
        let sends_own_table = || {
            input
                .queries
                .iter()
                .any(|(sql, _)| outline_of(sql).reads_own_table())
        };
        Filter::of_kind(if model.has_anti_join() {
            FilterKind::AntiJoin
        } else if model.reads_own_table() || sends_own_table() || differs() {
            FilterKind::Unknown
        } else {
            FilterKind::None
        })
    })
}

/// All of the comparisons from which `analyse` chooses one.
pub fn bounds(input: Input) -> Vec<Bound> {
    bounds_in(
        &Outline::new(input.incremental_sql, input.this, input.dialect),
        &input,
    )
}

/// Whether any select in `sql` reads `table`.
pub fn reads_table(sql: &str, table: &Relation, dialect: Dialect) -> bool {
    Outline::new(sql, table, dialect).reads_own_table()
}

fn bounds_in(model: &Outline, input: &Input) -> Vec<Bound> {
    let outline_of = |sql| Outline::new(sql, input.this, input.dialect);
    let sent: Vec<Outline> = input
        .queries
        .iter()
        .map(|(sql, _)| outline_of(sql))
        .collect();
    let cells = sent.iter().zip(input.queries);
    let answers =
        Answers::new(cells.filter_map(|(query, (_, cell))| Some((query, cell.as_deref()?))));
    let unconditional: LazyCell<HashSet<_>, _> = LazyCell::new(|| {
        let full = input.full_sql.map(outline_of);
        full.iter()
            .flat_map(|full| comparison::all(full).map(|found| full.plain_text(found.span)))
            .collect()
    });
    let mut found = lower_bounds(model, &answers, &|text| unconditional.contains(text));
    // Some models filter in a temporary table that they make while rendering.
    for statement in &sent {
        for mut bound in lower_bounds(statement, &answers, &|_| false) {
            if bound.filter.kind == FilterKind::Watermark {
                bound.filter.predicate = None;
                found.push(bound);
            }
        }
    }
    found
}

/// Each comparison that keeps only the input after a watermark or a time on the clock.
fn lower_bounds(
    outline: &Outline,
    answers: &Answers,
    is_unconditional: &dyn Fn(&str) -> bool,
) -> Vec<Bound> {
    let reader = Reader::new(outline, answers);
    let all: Vec<Comparison> = comparison::all(outline).collect();
    let read = |found: &Comparison| {
        let (input, cutoff) = reader.sides(found)?;
        let (kind, watermark) = match &cutoff.base {
            Base::Mark(column) => (FilterKind::Watermark, Some(column.clone())),
            Base::Clock => (FilterKind::Clock, None),
            _ => return None,
        };
        // A literal may equal an answer by chance, and a condition on the clock may apply in both branches.
        if (cutoff.is_pasted || kind == FilterKind::Clock)
            && is_unconditional(&outline.plain_text(found.span.clone()))
        {
            return None;
        }
        // Within another comparison's cutoff, the clock only helps to work that cutoff out.
        if kind == FilterKind::Clock
            && all.iter().any(|outer| {
                outer.lower.start < found.span.start && found.span.end < outer.lower.end
            })
        {
            return None;
        }
        let shift = net_shift(&input, &cutoff, watermark.as_deref());
        let (input_column, input_relation) = match input.base {
            Base::Input { column, relation } => (Some(column), relation),
            _ => (None, None),
        };
        let filter = Filter {
            kind,
            window: shift.map_or_else(|| Filter::of_kind(kind).window, Shift::window),
            inclusive: found.inclusive && !shift.is_some_and(Shift::is_forward),
            has_fallback: kind == FilterKind::Clock || cutoff.has_fallback || found.has_alternative,
            predicate: Some(outline.bytes(found.span.clone())),
            cutoff_sql: cutoff::select(outline, found, &cutoff),
            cte: outline
                .cte_around(found.span.start)
                .map(|cte| outline.dialect.display_name(&cte.name)),
            watermark,
            input_column,
            input_relation,
        };
        Some(Bound {
            filter,
            lead_seconds: shift.map_or(0, Shift::lead_seconds),
            has_window: shift.is_some_and(Shift::is_backward),
        })
    };
    all.iter()
        .filter(|found| !outline.is_about_own_table(found.select))
        .filter_map(read)
        .collect()
}

/// How far the cutoff lies from its base, as the input's column sees it.
fn net_shift(input: &Term, cutoff: &Term, watermark: Option<&str>) -> Option<Shift> {
    let shift = cutoff.shift?.plus(input.shift?.times(-1.0));
    // No types are known, so only a cast or a name can show that a bare number counts days.
    let ends_in_date_word = watermark.is_some_and(|column| {
        let last_word = column
            .rsplit('_')
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase();
        ["date", "day", "dt"].contains(&&*last_word)
    });
    Some(if input.is_date || ends_in_date_word {
        shift.counting_days()
    } else {
        shift
    })
}

/// Of several filters: a watermark before the clock, the column that is used most, and then the narrowest window,
/// since that is the one which late rows miss first.
fn choose(mut found: Vec<Filter>) -> Option<Filter> {
    if found
        .iter()
        .any(|filter| filter.kind == FilterKind::Watermark)
    {
        found.retain(|filter| filter.kind == FilterKind::Watermark);
    }
    let uses = |column: &Option<String>| {
        found
            .iter()
            .filter(|filter| filter.watermark == *column)
            .count()
    };
    let column = found
        .iter()
        .rev()
        .map(|filter| &filter.watermark)
        .max_by_key(|column| uses(column))?
        .clone();
    found
        .into_iter()
        .filter(|filter| filter.watermark == column)
        .min_by_key(|filter| match filter.window.seconds {
            Some(0) => 0,
            None => 1,
            Some(seconds) => seconds.saturating_add(1),
        })
}
