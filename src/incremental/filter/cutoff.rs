//! Cuts a filter's cutoff out of the model's SQL, as a select that can be sent on its own.

use std::collections::BTreeMap;
use std::ops::Range;

use super::comparison::Comparison;
use super::outline::Outline;
use super::term::Term;

/// `None` if the cutoff differs from row to row.
pub fn select(outline: &Outline, comparison: &Comparison, cutoff: &Term) -> Option<String> {
    let expression = comparison.lower.clone();
    let joined = cutoff.joined.clone().filter(|source| {
        outline.selects[comparison.select]
            .sources
            .iter()
            .any(|known| known.aliased_span == *source)
    });
    let spans: Vec<_> = [expression.clone()]
        .into_iter()
        .chain(joined.clone())
        .collect();
    if cutoff.is_grouped || is_correlated(outline, comparison.select, &spans) {
        return None;
    }
    let ctes = needed_ctes(outline, spans)
        .into_values()
        .collect::<Vec<_>>()
        .join(",\n");
    let with = if ctes.is_empty() {
        String::new()
    } else {
        format!("with {ctes}\n")
    };
    let from = joined
        .map(|source| format!("\nfrom {}", outline.text(source)))
        .unwrap_or_default();
    Some(format!("{with}select {}{from}", outline.text(expression)))
}

fn is_correlated(outline: &Outline, select: usize, spans: &[Range<usize>]) -> bool {
    let is_inside = |at: usize| spans.iter().any(|span| span.contains(&at));
    let outer = outline.selects[select]
        .sources
        .iter()
        .filter(|source| !is_inside(source.span.start));
    let outer: Vec<_> = outer.filter_map(|source| source.alias.clone()).collect();
    let is_qualifier = |at: &usize| {
        outline.is(at + 1, &["."]) && !outline.is(at + 3, &["."]) && !outline.is_before(*at, &["."])
    };
    let qualifiers = spans
        .iter()
        .cloned()
        .flatten()
        .filter(is_qualifier)
        .filter_map(|at| outline.name(at));
    qualifiers.into_iter().any(|name| outer.contains(&name))
}

/// The text of each CTE that the spans read from, directly or not, by its position.
fn needed_ctes<'a>(
    outline: &Outline<'a>,
    mut pending: Vec<Range<usize>>,
) -> BTreeMap<usize, &'a str> {
    let mut needed = BTreeMap::new();
    while let Some(span) = pending.pop() {
        let tables = span
            .clone()
            .filter(|at| outline.is_before(*at, &["from", "join", ","]));
        for cte in tables.filter_map(|at| outline.cte(&outline.name(at)?, at)) {
            if !span.contains(&cte.span.start)
                && needed
                    .insert(cte.span.start, outline.text(cte.span.clone()))
                    .is_none()
            {
                pending.push(cte.span.clone());
            }
        }
    }
    needed
}
