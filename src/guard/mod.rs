//! When a write is refused, and what its user is told. No I/O.

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::incremental::{GrainSource, Settings, Strategy, bracketed};
use crate::probe::counts::{Counts, DuplicateKey, Duplicates};
use crate::probe::rekey::Rekeyed;
use crate::probe::summary::TableSummary;
use crate::time::{Period, short_instant};
use crate::words::{count, grouped};

/// The share of its rows, in percent, that a rebuilt table must keep.
const KEPT_PERCENT: u64 = 90;
/// Fewer rows than this may look alike by chance.
const MIN_REKEYED: u64 = 20;

/// Which models an `--allow-…` flag covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Allowance {
    #[default]
    Nobody,
    Only(Vec<String>),
    Everybody,
}

impl Allowance {
    pub fn covers(&self, model: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::Only(models) => models.iter().any(|name| name == model),
            Self::Everybody => true,
        }
    }
}

/// Refuses a write that adds duplicates. `is_build` is true when the table is made anew.
pub fn duplicates(found: &Duplicates, settings: &Settings, is_build: bool) -> Result<()> {
    if found.added == 0 {
        return Ok(());
    }
    let message = format!(
        "the run would leave {} of {} in more than one row",
        count(found.added, "value"),
        found.grain.label()
    );
    let refusal = with_keys(Diagnostic::refused(message), found)
        .note(format!(
            "likely cause: {}",
            likely_cause(found, settings, is_build)
        ))
        .hint("`highwater check` shows the rows; --allow-duplicates stores them as dbt would");
    Err(refusal.code(Code::Duplicates))
}

/// Refuses a merge in which several rows would update one, which dbt cannot do either.
pub fn contested(counts: &Counts, found: &[Duplicates], settings: &Settings) -> Result<()> {
    if counts.contested == 0 {
        return Ok(());
    }
    let (values, key) = (
        count(counts.contested, "stored value"),
        bracketed(&settings.key),
    );
    let refusal = Diagnostic::refused(format!(
        "the batch has duplicate rows for {values} of {key}, and a merge cannot choose"
    ));
    let refusal = found
        .iter()
        .filter(|found| found.grain.source == GrainSource::UniqueKey)
        .fold(refusal, with_keys);
    Err(refusal
        .hint("keep one row for each key in the model's select; `highwater check` shows the rows"))
}

fn with_keys(mut refusal: Diagnostic, found: &Duplicates) -> Diagnostic {
    refusal.place = found.grain.place.clone();
    refusal.notes.extend(
        found
            .keys
            .iter()
            .map(|key| format!("{}: {}", key_label(found, key), count(key.after_run, "row"))),
    );
    refusal
}

/// `order_id = 7`, or `(day, campaign) = (2026-03-01, NULL)`.
pub fn key_label(found: &Duplicates, key: &DuplicateKey) -> String {
    let values: Vec<_> = key
        .values
        .iter()
        .map(|value| value.clone().unwrap_or_else(|| "NULL".into()))
        .collect();
    format!("{} = {}", found.grain.label(), bracketed(&values))
}

pub fn likely_cause(found: &Duplicates, settings: &Settings, is_build: bool) -> String {
    let (grain, key) = (found.grain.label(), bracketed(&settings.key));
    let matches_by_key = !settings.key.is_empty()
        && matches!(
            settings.strategy,
            Strategy::Merge | Strategy::DeleteInsert | Strategy::Microbatch
        );
    let is_key = settings.key.iter().all(|part| {
        found
            .grain
            .columns
            .iter()
            .any(|column| column.eq_ignore_ascii_case(part))
    });
    if found.added == 0 {
        "they are in the table already; `highwater dedupe` removes them".into()
    } else if is_build || found.in_batch > 0 {
        format!(
            "the select gives several rows for one {grain}: a join fans out, or the source keeps versions of a row"
        )
    } else if settings.strategy == Strategy::InsertOverwrite {
        "a row moved to another partition, and its old one is not in the batch".into()
    } else if !matches_by_key {
        format!(
            "the filter takes stored rows again, and nothing matches them; set unique_key to {grain} and merge"
        )
    } else if !is_key {
        format!(
            "unique_key is {key}, so a row whose key changed comes in beside its old self; set it to {grain}"
        )
    } else if !settings.predicates.is_empty() {
        "incremental_predicates hides the stored row from the match".into()
    } else {
        "a hook, a trigger or a macro adds rows, or the key is NULL".into()
    }
}

/// What to say of duplicates that a write met and did not add, or was allowed to add.
pub fn duplicates_warning(found: &Duplicates) -> Option<String> {
    let how = if found.added > 0 {
        "as allowed"
    } else {
        "as before this run"
    };
    let values = count(found.after_run, "value");
    (found.after_run > 0).then(|| {
        format!(
            "duplicates: {values} of {} in more than one row, {how}",
            found.grain.label()
        )
    })
}

/// Whether a batch's counts leave room for a changed key, so that it is worth a look.
pub fn may_be_rekeyed(counts: &Counts) -> bool {
    counts.insert >= MIN_REKEYED && counts.insert > counts.update + counts.unchanged + counts.delete
}

pub fn rekeyed(found: Rekeyed, model: &str, settings: &Settings) -> Result<()> {
    if found.returning < MIN_REKEYED || found.returning * 2 <= found.stored {
        return Ok(());
    }
    let (returning, stored, key) = (
        grouped(found.returning),
        grouped(found.stored),
        bracketed(&settings.key),
    );
    Err(Diagnostic::refused(format!(
        "{returning} of the {stored} stored rows in the window come back under another {key}, and would be stored twice"
    ))
    .note("likely cause: the key's hash changed its columns or their order")
    .hint(format!(
        "restore the old key, or recompute the stored ones with `highwater dedupe {model} --by COLS --rekey EXPR`; \
             --allow-duplicates stores them as dbt would"
    ))
    .code(Code::Rekeyed))
}

/// Refuses a table that holds too little of the one that it replaces. Keys are compared where both were counted.
pub fn loss(old: &TableSummary, new: &TableSummary) -> Result<()> {
    let (before, after, unit) = match (old.keys, new.keys) {
        (Some(before), Some(after)) => (before, after, "key"),
        _ => (old.rows, new.rows, "row"),
    };
    let day = |summary: &TableSummary| summary.first.map(|first| Period::Day.floor(first));
    let loses_first_day =
        after < before && day(old).zip(day(new)).is_some_and(|(old, new)| new > old);
    if u128::from(after) * 100 >= u128::from(before) * u128::from(KEPT_PERCENT) && !loses_first_day
    {
        return Ok(());
    }
    let first_day = if loses_first_day {
        ", and none from its first day"
    } else {
        ""
    };
    Err(Diagnostic::refused(format!(
        "the new table would have {} where the old one has {}{first_day}",
        count(after, unit),
        grouped(before)
    ))
    .note(format!("now:        {}", describe(old)))
    .note(format!("afterwards: {}", describe(new)))
    .note("the source may no longer hold the history that this table does")
    .hint("`highwater repair` mends rows and deletes none; --allow-loss goes on")
    .code(Code::Loss))
}

/// The refusal of a repair that would move the watermark past rows which the next run has yet to load.
pub fn overtakes(rows: u64, model: &str) -> Diagnostic {
    Diagnostic::refused(format!(
        "this would raise the watermark past {}, which no run would then load",
        count(rows, "waiting row")
    ))
    .hint(format!(
        "`highwater run -s {model}` first, or repair with no range; --allow-loss goes on"
    ))
    .code(Code::Loss)
}

/// `120,000 rows, 2026-01-08 to 2026-03-09`.
pub fn describe(summary: &TableSummary) -> String {
    let span = summary
        .first
        .zip(summary.last)
        .map(|(first, last)| format!(", {} to {}", short_instant(first), short_instant(last)));
    count(summary.rows, "row") + &span.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::parse_instant;

    fn summary(rows: u64, first: &str) -> TableSummary {
        TableSummary {
            rows,
            first: parse_instant(first),
            last: parse_instant("2026-04-01"),
            ..TableSummary::default()
        }
    }

    #[test]
    fn a_loss_is_a_tenth_of_the_rows_or_the_first_day() {
        let old = summary(100, "2026-03-01 08:00");
        assert!(loss(&old, &summary(90, "2026-03-01 23:00")).is_ok());
        assert!(loss(&old, &summary(100, "2026-03-05")).is_ok());
        assert!(
            loss(&old, &summary(89, "2026-03-01"))
                .unwrap_err()
                .message
                .contains("89 rows where the old one has 100")
        );
        assert!(
            loss(&old, &summary(99, "2026-03-02"))
                .unwrap_err()
                .message
                .contains("first day")
        );
    }

    #[test]
    fn dropping_duplicates_is_no_loss() {
        let with_keys = |rows, keys| TableSummary {
            keys: Some(keys),
            ..summary(rows, "2026-03-01")
        };
        assert!(loss(&with_keys(200, 100), &with_keys(100, 100)).is_ok());
    }
}
