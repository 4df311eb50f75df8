//! The guards against a batch that takes the place of stored rows which the full select still
//! gives: when a key names a group that the filter cuts, and when a NULL in a key means "unknown".

use std::time::Duration;

use super::evidence::Batch;
use super::inquiry::Inquiry;
use crate::diagnostic::{Code, Diagnostic, Kind, Result};
use crate::incremental::branches::{FilteredColumn, filtered_column};
use crate::incremental::filter::items::made_by_branch;
use crate::incremental::{self, Strategy, bracketed};
use crate::plan::Keyed;
use crate::probe::displaced::{Displaced, DisplacedQuery, KeyNames, Keys};
use crate::render::{Access, Request};
use crate::sql::{AggregateFunction, expression};
use crate::warehouse::Column;
use crate::words::count;

/// The full select may take this long, or `PATIENCE_FACTOR` times as long as the batch took.
const MIN_PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_FACTOR: u32 = 10;
/// For a key that may or may not name groups. Without an answer, the run goes on.
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);
/// In the name of a number or a text that stands for a period, such as `date_key`.
const PERIOD_WORDS: [&str; 7] = ["date", "hour", "day", "week", "month", "quarter", "year"];

pub(super) struct RowLoss<'a> {
    inquiry: &'a Inquiry<'a>,
    batch: Batch<'a>,
    keyed: &'a Keyed,
}

/// What the SQL proves of the batch.
enum Coverage {
    /// It holds every row that the full select gives for its keys.
    WholeKeys,
    /// It holds every row from some value of this column upwards.
    From(String),
    Unknown,
}

/// What to do with rows of the batch that have a NULL in their key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NullKeys {
    /// NULL is a value, so they take the place of the stored rows with that key.
    Match,
    /// NULL means "unknown", so they are added, as in dbt.
    Add,
}

impl<'a> RowLoss<'a> {
    /// `None` unless the batch is matched by a key.
    pub fn new(inquiry: &'a Inquiry<'a>, batch: Batch<'a>) -> Option<Self> {
        Some(Self {
            inquiry,
            batch,
            keyed: batch.change.rule.keyed()?,
        })
    }

    /// Refuses to replace a group of rows with a part of it.
    pub fn check_groups(&self, strategy: &Strategy) -> Result<()> {
        let Batch { plan, counts, .. } = self.batch;
        if self.keyed.updates.is_some()
            || counts.delete + counts.update == 0
            || plan.key_names_rows()
        {
            return Ok(());
        }
        let coverage = self.coverage();
        if matches!(coverage, Coverage::WholeKeys) {
            return Ok(());
        }
        let names =
            if counts.groups + counts.contested > 0 || *strategy == Strategy::InsertOverwrite {
                KeyNames::Groups
            } else {
                KeyNames::read(
                    &self
                        .inquiry
                        .read(&KeyNames::query(self.batch.change.table, &self.keyed.key))?,
                )?
            };
        let (limit, unheeded) = match (names, self.outside_grain()) {
            (KeyNames::Groups, _) => (self.patience(), self.unrepeatable()),
            (_, Some(columns)) => (BRIEF_PATIENCE, columns),
            (KeyNames::RowsSoFar, None) if self.looks_like_a_period() => {
                (BRIEF_PATIENCE, self.unrepeatable())
            }
            _ => return Ok(()),
        };
        let (displaced, lost) = self.count(Keys::All, &coverage, &unheeded, limit)?;
        if lost == Ok(0) || (lost.is_err() && names != KeyNames::Groups) {
            return Ok(());
        }
        let key = bracketed(&self.keyed.key);
        Err(refusal(lost, displaced)
            .note(format!("likely cause: {key} names a group of rows, and the filter takes only part of a group"))
            .hint(format!(
                "make the filter take every row of each {key} that it touches, or use a key that names one row; \
                 --allow-loss deletes them as dbt would"
            )))
    }

    /// dbt matches no NULL in a composite key, and so stores such a row again each time that the
    /// filter brings it. Matching avoids that, but only where the stored rows are the same rows.
    pub fn choose_for_null_keys(&self, allows_loss: bool) -> Result<NullKeys> {
        let Batch { change, counts, .. } = self.batch;
        if !self.keyed.nulls_match
            || counts.null_keys == 0
            || (self.keyed.nulls_must_match && allows_loss)
        {
            return Ok(NullKeys::Match);
        }
        let coverage = self.coverage();
        let is_one_to_one = change.stats.has_unique_keys && counts.groups == 0;
        if is_one_to_one && (counts.update == 0 || matches!(coverage, Coverage::WholeKeys)) {
            return Ok(NullKeys::Match);
        }
        let (displaced, lost) = self.count(
            Keys::WithNull,
            &coverage,
            &self.unrepeatable(),
            self.patience(),
        )?;
        let cannot_merge = self.keyed.updates.is_some() && displaced.repeated_keys > 0;
        let are_same_rows = displaced.returning > 0 || displaced.shrinking_keys == 0;
        if lost == Ok(0) && (self.keyed.nulls_must_match || (are_same_rows && !cannot_merge)) {
            return Ok(NullKeys::Match);
        }
        if !self.keyed.nulls_must_match && (displaced.returning == 0 || allows_loss) {
            return Ok(NullKeys::Add);
        }
        let key = bracketed(&self.keyed.key);
        let refusal = if lost == Ok(0) {
            Diagnostic::refused(format!("several rows of the batch share a NULL in {key}, and a merge cannot tell which of them are stored")).code(Code::Loss)
        } else {
            refusal(lost, displaced).note(format!(
                "likely cause: different rows share a NULL in {key}"
            ))
        };
        Err(refusal.hint(
            "add a column that tells those rows apart to the key; --allow-loss does what dbt does",
        ))
    }

    /// The displaced rows, and how many of them the full select still gives, if it can say.
    fn count(
        &self,
        keys: Keys,
        coverage: &Coverage,
        unheeded: &[String],
        limit: Duration,
    ) -> Result<(Displaced, Result<u64>)> {
        let Batch {
            change, unstaged, ..
        } = self.batch;
        let query = DisplacedQuery {
            change,
            keyed: self.keyed,
            unstaged,
            keys,
            unheeded,
            filtered: match coverage {
                Coverage::From(column) => Some(column),
                _ => None,
            },
        };
        let displaced = DisplacedQuery::read(&self.inquiry.read(&query.sql())?)?;
        if displaced.rows == 0 || matches!(coverage, Coverage::WholeKeys) {
            return Ok((displaced, Ok(0)));
        }
        let answer = self
            .inquiry
            .ask_full_select(|select| query.lost_sql(select, displaced), limit)?;
        Ok((displaced, answer.and_then(|reply| reply.count(0, 0))))
    }

    /// The full select, as far as it renders without the database.
    fn full_select(&self) -> Option<String> {
        let plan = self.batch.plan;
        let rendering = plan
            .renderer
            .open(plan.model, Request::full_select(Access::Offline));
        rendering.select().ok().map(|full| full.sql)
    }

    /// The columns in which a row may differ each time that it is computed.
    pub fn unrepeatable(&self) -> Vec<String> {
        let plan = self.batch.plan;
        let select = &plan.model_select;
        let mut columns = incremental::volatile_columns(&plan.renderer, plan.model, select);
        if let Some(full) = self.full_select() {
            columns.extend(made_by_branch(
                &full,
                select,
                &plan.table.relation,
                plan.layout.dialect,
            ));
        }
        columns
    }

    /// Where a test says that other columns than the key name a row, all columns but those. Two
    /// rows that differ in them are two rows, however few share a key so far.
    fn outside_grain(&self) -> Option<Vec<String>> {
        let plan = self.batch.plan;
        let grain = plan.grains.iter().find(|grain| grain.condition.is_none())?;
        let parts = grain.columns.iter();
        let names: Vec<_> = parts
            .flat_map(|part| expression::names(part, plan.layout.dialect))
            .collect();
        let columns = plan
            .layout
            .written()
            .map(|mapped| mapped.column.name.clone());
        Some(columns.filter(|name| !names.contains(name)).collect())
    }

    fn coverage(&self) -> Coverage {
        let plan = self.batch.plan;
        let dialect = plan.layout.dialect;
        let Some(full) = self.full_select() else {
            return Coverage::Unknown;
        };
        if full
            .split_whitespace()
            .eq(plan.model_select.split_whitespace())
        {
            return Coverage::WholeKeys;
        }
        let is_in_key = |name: &String| {
            self.keyed
                .key
                .iter()
                .any(|part| expression::as_name(part, dialect).as_ref() == Some(name))
        };
        match filtered_column(&full, &plan.model_select, &plan.filter, dialect) {
            Some(FilteredColumn { name, .. }) if is_in_key(&name) => Coverage::WholeKeys,
            Some(FilteredColumn {
                name,
                is_range: true,
            }) => Coverage::From(name),
            _ => Coverage::Unknown,
        }
    }

    /// A key with a time in it, in a model that does not aggregate, may name one row only by
    /// chance.
    fn looks_like_a_period(&self) -> bool {
        let plan = self.batch.plan;
        let mut columns = self
            .keyed
            .key
            .iter()
            .filter_map(|part| plan.layout.column_of(part));
        let is_period = |column: &Column| {
            let name = column.name.to_lowercase();
            column.kind.is_instant() || name.split('_').any(|word| PERIOD_WORDS.contains(&word))
        };
        columns.any(|mapped| is_period(&mapped.column))
            && incremental::aggregated_columns(&plan.renderer, plan.model)
                .iter()
                .all(|(_, aggregate)| aggregate.function == AggregateFunction::Position)
    }

    fn patience(&self) -> Duration {
        MIN_PATIENCE.max(self.batch.took * PATIENCE_FACTOR)
    }
}

fn refusal(lost: Result<u64>, displaced: Displaced) -> Diagnostic {
    let refusal = match lost {
        Ok(rows) => Diagnostic::refused(format!(
            "the run would delete {} that the model's full select still gives",
            count(rows, "stored row")
        )),
        Err(error) => {
            let why = if error.kind == Kind::Timeout {
                "it took too long"
            } else {
                &error.message
            };
            Diagnostic::refused(format!(
                "the run would delete {} that the batch lacks, and the full select could not show that this is no loss: {why}",
                count(displaced.rows, "stored row")
            ))
        }
    };
    refusal.code(Code::Loss)
}
