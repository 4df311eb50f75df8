//! What makes a model hard to read for the next person.

use std::sync::LazyLock;

use regex::Regex;

use super::{Facts, Fault, fault};
use crate::incremental::lateness::{DAY, HOUR};

/// How each unit's word begins, in some widely used languages.
#[rustfmt::skip]
const UNITS: [(i64, &[&str]); 5] = [
    (60, &["min", "мин", "分"]),
    (HOUR, &["hour", "hr", "heure", "hora", "stund", "ore", "uur", "час", "小时", "時間", "시간"]),
    (DAY, &["day", "jour", "día", "dia", "tag", "giorn", "dag", "дн", "день", "сут", "天", "日", "일"]),
    (7 * DAY, &["week", "semaine", "semana", "woche", "settiman", "недел", "周", "週", "주"]),
    (30 * DAY, &["month", "mois", "mes", "monat", "месяц", "个月", "ヶ月", "개월"]),
];
const NUMBER_WORDS: [&str; 12] = [
    "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve",
];

static FIGURE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(&format!(
        r"([0-9]+(?:[.,][0-9]+)?|\b(?:an?|{})\b)",
        NUMBER_WORDS.join("|")
    ))
    .ok()
});

pub fn window_undocumented(facts: &Facts) -> Option<Fault> {
    let window = &facts.filter.window;
    let description = &facts.node().description;
    let seconds = window.seconds.filter(|seconds| *seconds > 0)?;
    // Figures in other digits than ours cannot be read here.
    let is_unreadable = description
        .chars()
        .any(|c| c.is_numeric() && !c.is_ascii_digit());
    if is_unreadable || states(description, seconds) {
        return None;
    }
    fault(
        facts.properties_place(),
        format!(
            "the description does not give the window of {}",
            window.text
        ),
        format!("description: Each run looks back {}.", window.text),
    )
}

/// Whether a text has a figure that is this span: in the unit that follows it, or in any if that is
/// not known.
fn states(text: &str, seconds: i64) -> bool {
    let text = text.to_lowercase();
    FIGURE
        .iter()
        .flat_map(|figure| figure.find_iter(&text))
        .any(|found| {
            let figure = found.as_str();
            let word = text[found.end()..].trim_start_matches([' ', '-', '\n']);
            let named = UNITS
                .iter()
                .find(|(_, starts)| starts.iter().any(|start| word.starts_with(start)))
                .map(|(unit, _)| *unit);
            let spelled = NUMBER_WORDS
                .iter()
                .position(|number| *number == figure)
                .map_or(1.0, |at| at as f64 + 1.0);
            let number = figure
                .replace(',', ".")
                .parse()
                .ok()
                .or(named.map(|_| spelled));
            let mut units = UNITS
                .iter()
                .map(|(unit, _)| *unit)
                .filter(|unit| named.is_none_or(|named| named == *unit));
            // Months differ in length.
            number.is_some_and(|number| {
                units.any(|unit| {
                    (number * unit as f64 / seconds as f64 - 1.0).abs()
                        < if unit > 7 * DAY { 0.04 } else { 1e-6 }
                })
            })
        })
}

pub fn filter_not_in_cte(facts: &Facts) -> Option<Fault> {
    let shape = facts.analysis.shape;
    // A filter on a total or on a window function's result has to come last.
    let must_stay = shape.has_totals || shape.reads_stored_rows || shape.has_several_inputs;
    if facts.filter.predicate.is_none() || facts.filter.cte.is_some() || must_stay {
        return None;
    }
    fault(
        facts.filter_place(),
        "the filter sits in the last select, where a reader has to look for it",
        "move it to a CTE that reads the input",
    )
}

pub fn cte_name_unclear(facts: &Facts) -> Option<Fault> {
    let name = facts.filter.cte.as_ref()?;
    let stem = name
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '_')
        .to_lowercase();
    let is_unclear = (stem.is_ascii() && stem.len() <= 1)
        || [
            "cte", "tmp", "temp", "sub", "subquery", "query", "tbl", "step",
        ]
        .contains(&stem.as_str());
    if !is_unclear {
        return None;
    }
    fault(
        facts.filter_place(),
        format!("the filter's CTE is named {name}"),
        "name it for what it holds, like new_orders",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_stated_in_any_unit_and_language() {
        for text in [
            "Looks back 2 days.",
            "a two-day window",
            "late by 48h",
            "до 48 часов",
            "回溯2天",
            "2 päivää",
        ] {
            assert!(states(text, 2 * DAY), "{text}");
        }
        for text in [
            "",
            "One row for each order.",
            "Looks back 3 days.",
            "Looks back 2 hours.",
            "двое",
        ] {
            assert!(!states(text, 2 * DAY), "{text}");
        }
        assert!(states("1.5 days", 36 * HOUR) && states("a month", 31 * DAY));
    }
}
