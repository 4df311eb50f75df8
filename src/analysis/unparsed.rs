//! Mistakes that keep the analysis from following a model at all.

use std::sync::LazyLock;

use regex::Regex;

use super::{Confidence, Hazard, HazardKind, Model, syntax};
use crate::sql::{Dialect, token};

static UNCALLED: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\{%-?\s*(?:el)?if\b[^%]*\bis_incremental\s*[^\s(\w]").ok());
static ASSIGNED: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\bset\s+is_incremental\b").ok());

/// `{% if is_incremental %}` tests the macro itself, which is always true.
pub fn uncalled_macro(source: &str, model: Model) -> Option<Hazard> {
    let has = |pattern: &Option<Regex>| {
        pattern
            .as_ref()
            .is_some_and(|pattern| pattern.is_match(source))
    };
    if model.incremental.sql != model.full_sql || !has(&UNCALLED) || has(&ASSIGNED) {
        return None;
    }
    let problem =
        "`is_incremental` has no brackets and is always true, so a full build is filtered too";
    Some(Hazard::new(
        HazardKind::AlwaysFiltered,
        Confidence::Proven,
        problem,
    ))
}

/// The incremental branch starts with `and` where it needs `where`, or the other way round.
pub fn wrong_keyword(model: Model, dialect: Dialect) -> Option<Hazard> {
    let sql = &model.incremental.sql;
    syntax::parse(model.full_sql, dialect).ok()?;
    let mut full = token::code(model.full_sql, dialect);
    let first_new = token::code(sql, dialect)
        .find(|token| full.next().is_none_or(|same| same.text != token.text))?;
    let swaps = [("and", "where"), ("where", "and")];
    let (wrong, right) = swaps.into_iter().find(|(wrong, _)| first_new.is(wrong))?;
    let repaired = format!(
        "{}{right}{}",
        &sql[..first_new.start],
        &sql[first_new.end()..]
    );
    syntax::parse(&repaired, dialect).ok()?;
    let problem = format!(
        "the incremental branch has `{wrong}` where `{right}` belongs, so every run after the first fails"
    );
    Some(
        Hazard::new(HazardKind::BranchFails, Confidence::Proven, problem).at(Some(first_new.start)),
    )
}
