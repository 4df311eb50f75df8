//! Staging a batch on Snowflake, and writing the rows of it that differ.

use crate::diagnostic::Result;
use crate::execute::{BatchWriter, Diff, Job, Writer, Writes};
use crate::plan::change::Matching;
use crate::plan::{BATCH, BatchStats, Change, Keyed, Plan, STORED, list, numbered};
use crate::probe::counts::Counts;

pub(super) struct SnowflakeBatchWriter<'a> {
    pub job: &'a Job<'a>,
    pub writer: &'a dyn Writer,
}

impl BatchWriter for SnowflakeBatchWriter<'_> {
    fn stage(&mut self, plan: &Plan, has_same_columns: bool) -> Result<(String, BatchStats)> {
        let (batch, statements) = self.writer.stage("batch", &plan.select, has_same_columns);
        self.job.send(statements)?;
        Ok((batch, BatchStats::default()))
    }

    fn diff(&mut self, _plan: &Plan, _change: Change) -> Result<Option<Diff>> {
        Ok(None)
    }

    fn writes(&self, plan: &Plan, change: Change, counts: Counts) -> Writes {
        match change.rule.keyed() {
            // Each row that is rewritten costs its whole micro-partition.
            Some(keyed) if keyed.updates.is_none() && counts.unchanged > 0 => Writes {
                preparation: drop_unchanged(change, keyed),
                ..Writes::by_rule(
                    plan,
                    change,
                    Counts {
                        unchanged: 0,
                        batch_rows: counts.batch_rows - counts.unchanged,
                        ..counts
                    },
                )
            },
            _ => Writes::by_rule(plan, change, counts),
        }
    }
}

/// Takes out of the staged batch each row that would only replace an identical one.
///
/// ```sql
/// delete from batch using (… select id from _hw_keys where _hw_is_single and _hw_changed = 0) …
/// ```
fn drop_unchanged(change: Change, keyed: &Keyed) -> Vec<String> {
    let names = numbered("_hw_k", keyed.key.len());
    let unchanged = format!(
        "({}\nselect {} from _hw_keys where _hw_is_single and _hw_changed = 0) as {BATCH}",
        change.with_pairs(keyed, &[], None),
        list(&names),
    );
    let by_key = Keyed {
        predicates: Vec::new(),
        ..keyed.clone()
    };
    let incoming: Vec<_> = names.iter().map(|name| format!("{BATCH}.{name}")).collect();
    let delete = |matching: Matching| {
        format!(
            "delete from {} as {STORED}\nusing {unchanged}\nwhere {}",
            change.batch, matching.condition
        )
    };
    change
        .matchings(&by_key, &incoming)
        .into_iter()
        .map(delete)
        .collect()
}
