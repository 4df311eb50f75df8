//! The inequalities in a query's conditions, each turned so that its higher side comes first.

use std::ops::Range;

use super::outline::Outline;

pub struct Comparison {
    pub select: usize,
    pub span: Range<usize>,
    pub higher: Range<usize>,
    pub lower: Range<usize>,
    pub inclusive: bool,
    /// Whether an `or` beside it can let other rows through.
    pub has_alternative: bool,
}

/// No real model has more, and each one costs a parse.
const MAX_COMPARISONS: usize = 2_000;

#[rustfmt::skip]
const BOUNDARIES: [&str; 37] = [
    "(", ")", ",", ";", "<", ">", "=", "and", "or", "not", "is", "between", "where", "having", "qualify", "on", "case",
    "when", "then", "else", "end", "group", "order", "limit", "window", "union", "intersect", "except", "minus", "join",
    "inner", "left", "right", "full", "cross", "offset", "fetch",
];

pub fn all<'a>(outline: &'a Outline) -> impl Iterator<Item = Comparison> + 'a {
    outline
        .operators
        .iter()
        .filter_map(|(at, select)| read(outline, *at, *select))
        .take(MAX_COMPARISONS)
}

fn read(outline: &Outline, at: usize, select: usize) -> Option<Comparison> {
    let is_between = outline.is(at, &["between"]);
    // `<>`, `->`, `=>`, `@>`, `<@` and their like are no inequalities.
    if outline.is_before(at, &["<", ">", "-", "=", "#", "@"])
        || outline.is(at + 1, &["<", ">", "@"])
    {
        return None;
    }
    let has_equals = outline.is(at + 1, &["="]);
    let left = operand_start(outline, at)..at;
    let right_start = at + 1 + usize::from(has_equals);
    let right = right_start..operand_end(outline, right_start);
    let span = left.start..if is_between {
        operand_end(outline, right.end + 1)
    } else {
        right.end
    };

    let mut around = span.clone();
    while outline.is_before(around.start, &["("]) && outline.partner(around.start - 1) == around.end
    {
        around = around.start - 1..around.end + 1;
    }
    let is_negated = outline.is_before(around.start, &["not"]);
    if left.is_empty() || right.is_empty() || (is_between && is_negated) {
        return None;
    }
    let (higher, lower) = if outline.is(at, &["<"]) == is_negated {
        (left, right)
    } else {
        (right, left)
    };
    let has_alternative =
        outline.is_before(around.start, &["or"]) || outline.is(around.end, &["or"]);
    Some(Comparison {
        select,
        span,
        higher,
        lower,
        inclusive: is_between || has_equals != is_negated,
        has_alternative,
    })
}

fn is_boundary(outline: &Outline, at: usize) -> bool {
    let is_arrow = outline.is(at, &[">"]) && outline.is_before(at, &["-", ">", "#"]);
    let is_function = outline.is(at, &["left", "right"]) && outline.is(at + 1, &["("]);
    outline.token(at).is_none()
        || (outline.is_keyword(at, &BOUNDARIES) && !is_arrow && !is_function)
}

fn operand_start(outline: &Outline, mut start: usize) -> usize {
    while start > 0 && (outline.partner(start - 1) < start - 1 || !is_boundary(outline, start - 1))
    {
        start = outline.partner(start - 1).min(start - 1);
    }
    start
}

fn operand_end(outline: &Outline, start: usize) -> usize {
    let mut positions = outline.outermost(start..usize::MAX);
    positions
        .find(|at| outline.partner(*at) <= *at && is_boundary(outline, *at))
        .unwrap_or(start)
}
