//! Traces a literal back to the query, sent while rendering, whose answer it is.

use super::outline::Outline;
use super::shift::Shift;
use super::term::{Base, Reader, Term};
use crate::render::table::stand_in;
use crate::time::parse_instant;

const DAY: i64 = 86_400;
/// How far Jinja may have moved an answer. No two of the offline stand-in's lie this near each other.
const NEAR_SECONDS: i64 = 366 * DAY;
const NEAR_NUMBERS: f64 = 4e8;

/// The answers that are watermarks or times on the clock.
#[derive(Default)]
pub struct Answers(Vec<(String, Term)>);

impl Answers {
    /// From each query and the first cell of its answer, in the order that they were sent.
    pub fn new<'a>(queries: impl Iterator<Item = (&'a Outline<'a>, &'a str)>) -> Self {
        let mut answers = Self::default();
        for (query, cell) in queries {
            let term = Reader::new(query, &answers).first_column(None);
            let term = term.filter(|term| matches!(term.base, Base::Mark(_) | Base::Clock));
            answers.0.extend(term.map(|term| {
                (
                    cell.to_owned(),
                    Term {
                        is_pasted: true,
                        joined: None,
                        ..term
                    },
                )
            }));
        }
        answers
    }

    /// What a literal stands for, allowing for what Jinja did to the answer before pasting it.
    pub fn behind(&self, literal: &str) -> Option<Term> {
        let traced = self
            .0
            .iter()
            .filter_map(|(cell, term)| Some((distance(cell, literal)?, term)));
        let (shift, term) = traced.min_by_key(|(shift, _)| *shift != Shift::default())?;
        Some(term.clone().shifted(Some(shift)))
    }
}

/// `None` unless the literal is the answer, or is plainly made from it.
fn distance(answer: &str, literal: &str) -> Option<Shift> {
    if let (Ok(answer), Ok(literal)) = (answer.parse::<f64>(), literal.parse::<f64>()) {
        let is_near =
            stand_in::NUMBERS.contains(&(answer as i64)) && (literal - answer).abs() < NEAR_NUMBERS;
        return (literal == answer || is_near).then(|| Shift::of_count(literal - answer));
    }
    // A zone is often dropped on the way, so times are compared as the clock on the wall shows them.
    let wall = |text: &str| {
        parse_instant(text.get(..19).unwrap_or(text)).map(|instant| instant.as_second())
    };
    let is_stand_in =
        answer.get(..4).and_then(|year| year.parse().ok()) >= Some(stand_in::FIRST_YEAR);
    let (answer, literal) = (wall(answer)?, wall(literal)?);
    // Cutting a time to its day or hour is rounding, not a look-back.
    let unit = [DAY, 3_600, 60]
        .into_iter()
        .find(|unit| literal % unit == 0)
        .unwrap_or(1);
    let seconds = literal - (answer - answer.rem_euclid(unit));
    let keeps_its_seconds = unit == 1 && seconds % 60 == 0;
    let is_near = seconds.abs() <= NEAR_SECONDS && (is_stand_in || keeps_its_seconds);
    (seconds == 0 || is_near).then(|| Shift::of_seconds(seconds as f64))
}
