//! Whether the filter cuts through a group, a window's partition, or the rows of a key that a run
//! replaces.

use itertools::iproduct;

use super::dependency::{Dependencies, kept_arguments};
use super::time::{Alignment, is_made_of};
use super::{Checker, Write};
use crate::analysis::Confidence::{self, Assumed, Likely, Possible, Proven};
use crate::analysis::flow::{Cut, CutId, CutKind, Grain, Step, StepKind, StoredRows, WindowStep};
use crate::analysis::value::{Operation, ValueId};
use crate::analysis::{Groups, Hazard, HazardKind, names};
use crate::incremental::lateness::only_rises;
use crate::time::Period;

/// Aggregates that pick one of a group's values. People also use them on groups of one row, to drop
/// duplicates.
const PICKS: [&str; 7] = [
    "any_value",
    "bool_or",
    "boolor_agg",
    "max",
    "max_by",
    "min",
    "min_by",
];

/// A cut that may let only some rows of a group through.
pub struct Split<'a> {
    pub cut: &'a Cut,
    pub confidence: Confidence,
    /// The groups are such periods of the cut's own time.
    pub period: Option<Period>,
    /// The groups have no time, and nothing suggests that their rows share one.
    is_lasting: bool,
}

impl Checker<'_> {
    pub(super) fn check_whole(&self, hazards: &mut Vec<Hazard>) {
        for (position, step) in self.flow.steps.iter().enumerate() {
            let results = self.results.get(&position).map_or(&[][..], Vec::as_slice);
            let found = match &step.kind {
                StepKind::Window(window) if step.stored == Some(StoredRows::Later) => {
                    hazards.extend(self.lost_predecessor(step, window, results));
                    None
                }
                _ if self.carries_state => None,
                StepKind::Group => self.partial_group(step, results),
                StepKind::Window(window) => self.partial_window(step, window, results),
                StepKind::Join {
                    side,
                    others,
                    is_outer,
                } => self.cut_join(step, side, others, *is_outer),
                StepKind::Limit => None,
            };
            hazards.extend(found);
        }
        if !self.carries_state {
            hazards.extend(self.partial_key());
            hazards.extend(self.appended_groups());
        }
        hazards.extend(self.double_count());
    }

    /// The cut that is most likely to split the groups of `keys`.
    pub(super) fn split(&self, keys: &[ValueId], cuts: &[CutId]) -> Option<Split<'_>> {
        if cuts.is_empty() {
            return None;
        }
        let known = Dependencies::on(&self.flow, keys);
        let cuts = cuts.iter().map(|cut| self.flow.cut(*cut));
        let splits = cuts
            .filter(|cut| !known.determine_all(&cut.values))
            .filter_map(|cut| self.split_by(keys, cut));
        splits.min_by_key(|split| split.confidence)
    }

    fn split_by<'a>(&self, keys: &[ValueId], cut: &'a Cut) -> Option<Split<'a>> {
        let flow = &self.flow;
        let mut parts = flow.values.reach(keys, |id| kept_arguments(flow, id));
        parts.retain(|part| flow.values.traits(*part).varies);
        let tested = self.readings(&cut.values);
        let buckets = self.readings(&parts).into_iter();
        let of_tested_time =
            buckets.filter(|bucket| tested.iter().any(|time| time.root == bucket.root));
        if let Some(period) = of_tested_time.map(|bucket| bucket.period).min()
            && cut.values.len() == 1
        {
            let confidence = self.risk_within_period(cut, period, &parts)?;
            return Some(Split {
                cut,
                confidence,
                period,
                is_lasting: false,
            });
        }
        let cut_parts = flow.values.parts(&cut.values);
        let is_derived =
            |part: &ValueId| flow.values.traits(*part).varies && cut_parts.contains(part);
        let may_share_time = self.has_name(&parts, names::fixes_time)
            || flow.values.parts(keys).iter().any(is_derived);
        let times = parts
            .iter()
            .filter(|part| kept_arguments(flow, **part).is_empty() && self.is_time(**part));
        let periods: Vec<_> = times.map(|time| self.period_of(*time)).collect();
        let is_open = cut.is_after() && !may_share_time;
        let is_lasting = is_open && periods.is_empty();
        // Rows of one period are loaded over a long time, but two business times may well be the
        // same.
        let is_loaded_slowly =
            is_open && periods.iter().all(Option::is_some) && self.is_cut_on(cut, only_rises);
        let confidence =
            if is_lasting && !parts.is_empty() && !self.has_name(&parts, names::is_entity) {
                Possible
            } else if is_lasting || is_loaded_slowly {
                if cut.values.len() > 1 {
                    Possible
                } else {
                    Likely
                }
            } else {
                Assumed
            };
        Some(Split {
            cut,
            confidence,
            period: None,
            is_lasting,
        })
    }

    /// The groups are periods of the time that the cut tests. `None` if the cutoff always falls
    /// between two.
    fn risk_within_period(
        &self,
        cut: &Cut,
        period: Option<Period>,
        keys: &[ValueId],
    ) -> Option<Confidence> {
        if is_made_of(self.period_of(cut.values[0]), period) {
            return None;
        }
        let is_inclusive = self.bound(cut).is_none_or(|bound| bound.filter.inclusive);
        match self.alignment(cut) {
            Alignment::At(start) if is_made_of(start, period) && is_inclusive => None,
            _ if self.has_name(keys, names::fixes_time) => Some(Assumed),
            Alignment::At(start)
                if is_made_of(start, period) || self.waits_for_whole_periods(cut) =>
            {
                Some(Possible)
            }
            Alignment::At(_) => Some(Proven),
            Alignment::Unknown => Some(Assumed),
        }
    }

    /// With `where day < current_date` and no look-back, each period is read once, after it has
    /// ended.
    fn waits_for_whole_periods(&self, cut: &Cut) -> bool {
        let values = &self.flow.values;
        let is_ceiling = |(condition, _): &(ValueId, _)| match values.as_call(*condition) {
            Some(("<", &[time, limit])) => {
                values.traits(limit).reads_clock && self.is_same_time(&[time], &cut.values)
            }
            _ => false,
        };
        self.bound(cut).is_some_and(|bound| !bound.overlaps())
            && self.flow.conditions.iter().any(is_ceiling)
    }

    fn has_name(&self, values: &[ValueId], test: fn(&str) -> bool) -> bool {
        values
            .iter()
            .any(|value| self.column_name(*value).is_some_and(test))
    }

    /// The split of a step's groups, allowing for the later cuts that may drop the partial ones
    /// again.
    fn split_of(&self, step: &Step) -> Option<Split<'_>> {
        let later = || step.later.iter().map(|cut| self.flow.cut(*cut));
        let Some(mut split) = self.split(&step.keys, &step.cuts) else {
            let cut = self.flow.cut(*step.cuts.first()?);
            let is_exposed = step.is_uneven && cut.is_after();
            return is_exposed.then_some(Split {
                cut,
                confidence: if step.later.is_empty() {
                    Possible
                } else {
                    Assumed
                },
                period: None,
                is_lasting: false,
            });
        };
        let trims = |cut: &Cut| {
            let is_same_cutoff = match (self.bound(cut), self.bound(split.cut)) {
                (Some(a), Some(b)) => {
                    a.filter.window == b.filter.window
                        && a.filter.kind == b.filter.kind
                        && a.filter.window.seconds.is_some()
                }
                _ => false,
            };
            !is_same_cutoff || split.period.is_some()
        };
        if later().any(trims) {
            split.confidence = Assumed;
        }
        Some(split)
    }

    /// Whether a value is the latest of the time that a cut tests, which the cut cannot change.
    fn is_latest(&self, result: ValueId, cut: &Cut) -> bool {
        let value = &self.flow.values[result];
        let (Operation::Aggregate { function, .. } | Operation::Window { function, .. }) =
            &value.operation
        else {
            return false;
        };
        let time = match &**function {
            "max" => value.arguments.get(..1),
            "max_by" => value.arguments.get(1..2),
            _ => None,
        };
        cut.is_after() && time.is_some_and(|time| self.is_same_time(time, &cut.values))
    }

    /// The affected columns, and the most that can be said against results that reach them or only
    /// choose rows.
    fn harm(&self, results: &[ValueId]) -> Option<(Vec<String>, Confidence)> {
        if !results.iter().any(|result| self.selected.contains(result)) {
            let chooses_rows = results.iter().any(|result| self.tested.contains(result));
            return chooses_rows.then(|| (Vec::new(), Possible));
        }
        let mut columns = self.columns_from(|value| results.contains(&value));
        // A window function spoils the new rows too, so it does not matter which columns a merge
        // updates.
        let is_window = results.iter().any(|result| {
            matches!(
                self.flow.values[*result].operation,
                Operation::Window { .. }
            )
        });
        columns.retain(|name| is_window || self.is_updated(name));
        let is_sum = |result: &ValueId| match &self.flow.values[*result].operation {
            Operation::Aggregate { function, .. } | Operation::Window { function, .. } => {
                !PICKS.contains(&&**function)
            }
            _ => false,
        };
        let limit = if columns.is_empty() {
            Assumed
        } else if results
            .iter()
            .any(|result| self.selected.contains(result) && is_sum(result))
        {
            Proven
        } else {
            Possible
        };
        Some((columns, limit))
    }

    fn partial_group(&self, step: &Step, results: &[ValueId]) -> Option<Hazard> {
        let split = self.split_of(step)?;
        let partial: Vec<_> = results
            .iter()
            .copied()
            .filter(|result| step.is_uneven || !self.is_latest(*result, split.cut))
            .collect();
        let (columns, limit) = self.harm(&partial)?;
        let time = self.cut_label(split.cut);
        let keys = self.labels(&step.keys);
        let totals = if columns.is_empty() {
            "its totals".into()
        } else {
            self.names(&columns)
        };
        let cause = match split.period {
            Some(period) => format!("the cutoff on {time} falls inside a {}", period.name()),
            None if step.is_uneven && split.confidence != Likely => {
                "the branches of a union are not filtered alike before they are grouped".into()
            }
            None if keys.is_empty() => {
                format!("the filter on {time} comes before a total over all rows")
            }
            None => format!("the filter on {time} cuts through the groups of {keys}"),
        };
        let problem = format!("{cause}, so a run computes {totals} from only part of a group");
        let confidence = split
            .confidence
            .max(limit)
            .max(if self.write == Write::Append {
                Possible
            } else {
                Proven
            });
        let hazard = Hazard::new(HazardKind::PartialGroup, confidence, problem)
            .unless(format!(
                "no group of ({keys}) has rows on both sides of the cutoff on {time}"
            ))
            .at(split.cut.at)
            .in_columns(columns);
        Some(hazard.of_groups(self.groups(&step.keys, &split)))
    }

    fn partial_window(
        &self,
        step: &Step,
        window: &WindowStep,
        results: &[ValueId],
    ) -> Option<Hazard> {
        let split = self.split_of(step)?;
        let is_in_time_order = window
            .order
            .is_some_and(|(order, _)| self.is_same_time(&[order], &split.cut.values));
        let is_descending = window.order.is_some_and(|(_, is_descending)| is_descending);
        let looks_only_at_later_rows = match &*window.function {
            _ if window.has_following || !is_in_time_order => false,
            "lead" => !is_descending,
            _ => is_descending,
        };
        if looks_only_at_later_rows
            || (!results.is_empty()
                && results
                    .iter()
                    .all(|result| self.is_latest(*result, split.cut)))
        {
            return None;
        }
        let time = self.cut_label(split.cut);
        let keys = self.labels(&step.keys);
        let assumption =
            format!("no partition of ({keys}) has rows on both sides of the cutoff on {time}");
        if window.keeps_first {
            let keeps_oldest =
                !is_descending && window.order.is_some_and(|(order, _)| self.is_time(order));
            let confidence = split
                .confidence
                .max(if keeps_oldest { Possible } else { Assumed });
            let problem = format!(
                "the first row of each {keys} is chosen only among those after the cutoff on {time}, so a later row replaces it"
            );
            return Some(
                Hazard::new(HazardKind::PartialWindow, confidence, problem)
                    .unless(assumption)
                    .at(step.at),
            );
        }
        let (columns, limit) = self.harm(results)?;
        let spans_time = split.is_lasting && is_in_time_order && split.confidence != Assumed;
        let confidence = if spans_time { Proven } else { split.confidence };
        let affected = if columns.is_empty() {
            "its result".into()
        } else {
            self.names(&columns)
        };
        let problem = format!(
            "the window function {}() sees only the rows after the cutoff on {time}, so each run computes {affected} without the earlier ones",
            window.function
        );
        let hazard = Hazard::new(HazardKind::PartialWindow, confidence.max(limit), problem);
        Some(hazard.unless(assumption).at(step.at).in_columns(columns))
    }

    /// A window that looks back over new and stored rows, where no stored row comes before the new
    /// ones.
    fn lost_predecessor(
        &self,
        step: &Step,
        window: &WindowStep,
        results: &[ValueId],
    ) -> Option<Hazard> {
        let looks_back = window
            .order
            .is_some_and(|(_, is_descending)| !is_descending)
            && ["lag", "sum", "count", "last_value"].contains(&&*window.function);
        if !looks_back || step.cuts.is_empty() {
            return None;
        }
        let (columns, limit) = self.harm(results)?;
        let problem = format!(
            "{}() is given only the stored rows at or after the new ones, so the first new row of each {} has no predecessor",
            window.function,
            self.labels(&step.keys)
        );
        let hazard = Hazard::new(HazardKind::PartialWindow, limit.max(Likely), problem);
        Some(
            hazard
                .unless("no new row follows a stored one")
                .at(step.at)
                .in_columns(columns),
        )
    }

    /// An append never replaces a group's row, so each run that adds to the group stores it once
    /// more.
    fn appended_groups(&self) -> Option<Hazard> {
        if self.write != Write::Append {
            return None;
        }
        let values = &self.flow.values;
        let grains = self.rows.grains.iter().filter_map(|grain| match grain {
            Grain::Values { values, .. } => Some(values),
            Grain::Input(_) | Grain::Unknown => None,
        });
        let (keys, cut) = iproduct!(grains, &self.flow.cuts).find(|(keys, cut)| {
            // The latest time of a group is one value for each group, but it moves.
            let tested = values.reach(&cut.values, |id| {
                if values.traits(id).has_aggregate {
                    &values[id].arguments
                } else {
                    &[]
                }
            });
            !matches!(cut.kind, CutKind::NotStored { .. })
                && !Dependencies::on(&self.flow, keys).determine_all(&tested)
        })?;
        let has_name = |test| {
            keys.iter()
                .all(|key| self.column_name(*key).is_some_and(test))
        };
        let confidence = if has_name(names::is_entity) {
            Possible
        } else {
            Assumed
        };
        let keys = self.labels(keys);
        let problem = format!(
            "rows are appended, so a group of ({keys}) is stored again by each run that adds to it"
        );
        let hazard = Hazard::new(HazardKind::PartialGroup, confidence, problem);
        Some(
            hazard
                .unless(format!(
                    "all rows of a group of ({keys}) arrive between the same two runs"
                ))
                .at(cut.at),
        )
    }

    /// `delete+insert` and an overwrite delete all rows of a key, and put back only those of the
    /// batch.
    fn partial_key(&self) -> Option<Hazard> {
        if self.write != Write::Replace || self.key.is_empty() || self.has_unique_key() {
            return None;
        }
        let split = self.split(&self.key, &self.rows.cuts)?;
        if self.is_key_tested_unique() {
            return None;
        }
        let key = self.key_label();
        let time = self.cut_label(split.cut);
        let confidence = if self.is_key_a_group() {
            split.confidence
        } else {
            Assumed
        };
        let problem = format!(
            "a run deletes all stored rows of each {key} in its batch, but the filter on {time} puts only some of them back"
        );
        let hazard = Hazard::new(HazardKind::PartialKey, confidence, problem)
            .unless(format!(
                "no {key} has rows on both sides of the cutoff on {time}"
            ))
            .at(split.cut.at);
        Some(hazard.of_groups(self.groups(&self.key, &split)))
    }

    /// Only columns of the model's key count, since `in (select …)` would drop a group that has a
    /// NULL.
    fn groups(&self, keys: &[ValueId], split: &Split) -> Option<Groups> {
        if let Some(period) = split.period {
            return Some(Groups::Periods(period));
        }
        let values = &self.flow.values;
        let (filtered, _) = *values.columns(&split.cut.values).first()?;
        let name_in_input =
            |key: &ValueId| match (&values[*key].operation, self.flow.view_columns.get(key)) {
                (Operation::Column(input, name), renamed) if *input == filtered => {
                    Some(renamed.unwrap_or(name).to_string())
                }
                _ => None,
            };
        let in_key = keys.iter().filter(|key| self.key.contains(key));
        let names: Vec<_> = in_key.filter_map(name_in_input).collect();
        (!names.is_empty()).then_some(Groups::Columns(names))
    }

    /// The values that add the batch's total to the stored total of the same key.
    pub(super) fn carried_totals(&self) -> Vec<ValueId> {
        let flow = &self.flow;
        let is_stored = |id: &ValueId| flow.values.traits(*id).reads_stored;
        let meets_stored_row = |key: &ValueId| {
            let parts = flow.values.reach(&[*key], |id| kept_arguments(flow, id));
            let mut equal = parts
                .iter()
                .filter_map(|part| flow.equal.get(part))
                .flatten();
            equal.any(|other| matches!(flow.values[*other].operation, Operation::Stored(..)))
        };
        let is_carried = |id: &ValueId| match &flow.values[*id].operation {
            Operation::Call(name) if &**name == "+" => {
                let mut terms = flow.values[*id].arguments.iter();
                is_stored(id)
                    && terms.any(|term| !is_stored(term) && flow.values.traits(*term).has_aggregate)
                    && self.key.iter().all(meets_stored_row)
            }
            _ => false,
        };
        let is_plain = !self.key.is_empty()
            && self
                .rows
                .cuts
                .iter()
                .all(|cut| !matches!(flow.cut(*cut).kind, CutKind::NotStored { .. }));
        let mut found: Vec<_> = self
            .selected
            .iter()
            .copied()
            .filter(|id| is_plain && is_carried(id))
            .collect();
        found.sort();
        found
    }

    fn double_count(&self) -> Option<Hazard> {
        let totals = self.carried_totals();
        let cut = self.after_cuts().next()?;
        if totals.is_empty() {
            return None;
        }
        let overlaps = self
            .after_cuts()
            .filter_map(|cut| self.bound(cut))
            .all(|bound| bound.overlaps());
        let columns = self.columns_from(|value| totals.contains(&value));
        let problem = format!(
            "{} adds each batch to the stored value, but the filter reads rows again that an earlier run has counted",
            self.names(&columns)
        );
        let confidence = if overlaps { Proven } else { Assumed };
        let hazard = Hazard::new(HazardKind::CarriedTotal, confidence, problem);
        Some(
            hazard
                .unless("no input row is read by two runs")
                .at(cut.at)
                .in_columns(columns),
        )
    }
}
