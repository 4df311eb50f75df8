//! The rules of `doctor`, a file for each family. No I/O: they judge the facts that they are given.
//!
//! A rule that cannot tell stays quiet, since a false alarm teaches people to pass over the true ones.

mod facts;
mod filter;
mod keys;
mod portability;
mod speed;
mod style;
mod upkeep;

use serde::Serialize;

pub use facts::{Facts, History, KeyChange, LogicChange, Measured, filter_place};

use crate::diagnostic::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Rows are lost or duplicated.
    Error,
    Warning,
    Note,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

pub struct Rule {
    pub id: &'static str,
    pub level: Level,
    check: fn(&Facts) -> Option<Fault>,
}

/// What a rule found.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub place: Place,
    /// The evidence, in this model's own figures.
    pub message: String,
    /// What to paste or to do.
    pub fix: String,
    /// Where the case is graver or milder than the rule's usual one.
    level: Option<Level>,
}

fn fault(place: Place, message: impl Into<String>, fix: impl Into<String>) -> Option<Fault> {
    Some(Fault {
        place,
        message: message.into(),
        fix: fix.into(),
        level: None,
    })
}

const fn rule(id: &'static str, level: Level, check: fn(&Facts) -> Option<Fault>) -> Rule {
    Rule { id, level, check }
}

/// By consequence, the gravest first.
pub const RULES: &[Rule] = &[
    rule("key-changed", Level::Error, keys::changed),
    rule("watermark-in-future", Level::Error, filter::in_future),
    rule(
        "overwrite-replaces-table",
        Level::Error,
        portability::overwrite_replaces_table,
    ),
    rule("key-not-in-model", Level::Error, keys::not_in_model),
    rule("key-not-unique", Level::Error, keys::not_unique),
    rule("key-has-nulls", Level::Error, keys::has_nulls),
    rule("key-wider-than-grain", Level::Error, keys::wider_than_grain),
    rule(
        "window-cuts-aggregate",
        Level::Error,
        filter::cuts_aggregate,
    ),
    rule("append-overlaps", Level::Error, keys::append_overlaps),
    rule(
        "append-without-unique-test",
        Level::Error,
        keys::append_untested,
    ),
    rule(
        "needs-full-refresh",
        Level::Warning,
        upkeep::needs_full_refresh,
    ),
    rule("only-copy-of-history", Level::Warning, upkeep::only_copy),
    rule("window-below-p99", Level::Warning, filter::below_p99),
    rule(
        "filter-on-event-time",
        Level::Warning,
        filter::on_event_time,
    ),
    rule("no-lookback", Level::Warning, filter::no_lookback),
    rule(
        "empty-table-stalls",
        Level::Warning,
        filter::empty_table_stalls,
    ),
    rule("fails-in-dbt", Level::Warning, portability::fails_in_dbt),
    rule("columns-differ", Level::Warning, upkeep::columns_differ),
    rule("key-not-tested", Level::Warning, keys::not_tested),
    rule(
        "schema-change-ignored",
        Level::Warning,
        upkeep::schema_change_ignored,
    ),
    rule(
        "recency-not-tested",
        Level::Warning,
        upkeep::recency_not_tested,
    ),
    rule("no-incremental-filter", Level::Warning, filter::absent),
    rule("key-not-indexed", Level::Warning, speed::key_not_indexed),
    rule(
        "watermark-not-indexed",
        Level::Warning,
        speed::watermark_not_indexed,
    ),
    rule(
        "source-not-indexed",
        Level::Warning,
        speed::source_not_indexed,
    ),
    rule("reconcile-overdue", Level::Note, upkeep::reconcile_overdue),
    rule(
        "window-undocumented",
        Level::Note,
        style::window_undocumented,
    ),
    rule("filter-not-in-cte", Level::Note, style::filter_not_in_cte),
    rule("cte-name-unclear", Level::Note, style::cte_name_unclear),
    rule("not-worth-incremental", Level::Note, speed::not_worth_it),
];

/// The rules that fire and that the model has not silenced, the gravest first.
pub fn findings(facts: &Facts) -> Vec<(&'static str, Level, Fault)> {
    let ignored = facts.ignored_rules();
    let heeded = RULES.iter().filter(|rule| !ignored.contains(&rule.id));
    let mut found: Vec<_> = heeded
        .filter_map(|rule| {
            (rule.check)(facts).map(|fault| (rule.id, fault.level.unwrap_or(rule.level), fault))
        })
        .collect();
    found.sort_by_key(|(_, level, _)| *level);
    found
}
