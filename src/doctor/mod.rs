//! The rules of `doctor`, a file for each family. No I/O: they judge the facts that they are given.
//!
//! A rule that cannot tell stays quiet, since a false alarm teaches people to pass over the true
//! ones.

mod config;
pub mod edit;
pub mod evidence;
mod facts;
mod filter;
mod keys;
mod portability;
mod rule;
mod soundness;
mod speed;
mod style;
mod tested;
mod upkeep;

use strum::IntoEnumIterator;

pub use facts::{Facts, History, KeyChange, LogicChange, Measured, filter_place};
pub use rule::{Level, Rule};

use crate::diagnostic::Place;

/// What a rule found.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub place: Place,
    /// The evidence, in this model's own figures.
    pub message: String,
    /// What to do. It holds no change to the model's SQL, since only a change that was tried is
    /// safe to offer.
    pub fix: String,
    /// Set where the case is more or less severe than the rule's usual one.
    level: Option<Level>,
}

impl Fault {
    fn new(place: Place, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            place,
            message: message.into(),
            fix: fix.into(),
            level: None,
        }
    }

    fn with_level(self, level: Level) -> Self {
        Self {
            level: Some(level),
            ..self
        }
    }
}

fn fault(place: Place, message: impl Into<String>, fix: impl Into<String>) -> Option<Fault> {
    Some(Fault::new(place, message, fix))
}

/// The rules that fire, the most severe first. It leaves out those that the model has silenced, and
/// those that only restate the effect of another.
pub fn findings(facts: &Facts) -> Vec<(Rule, Level, Fault)> {
    let ignored = facts.ignored_rules();
    let heeded = Rule::iter().filter(|rule| !ignored.contains(&rule.name()));
    let fired: Vec<_> = heeded
        .filter_map(|rule| Some((rule, rule.check(facts)?)))
        .collect();
    let mut found: Vec<_> = fired
        .into_iter()
        .map(|(rule, fault)| (rule, fault.level.unwrap_or(rule.level()), fault))
        .collect();
    let levels: Vec<_> = found
        .iter()
        .map(|(rule, level, _)| (*rule, *level))
        .collect();
    found.retain(|(rule, level, _)| {
        !levels
            .iter()
            .any(|(cause, of_cause)| of_cause <= level && cause.effects().contains(rule))
    });
    found.sort_by_key(|(_, level, _)| *level);
    found
}
