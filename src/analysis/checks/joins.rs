//! Whether a filter on one side of a join hides rows that the other side needs.

use super::Checker;
use crate::analysis::Confidence::{self, Assumed, Likely, Possible};
use crate::analysis::flow::{Cut, CutId, CutKind, Step};
use crate::analysis::{Hazard, HazardKind};
use crate::incremental::lateness::only_rises;

impl Checker<'_> {
    pub(super) fn cut_join(
        &self,
        step: &Step,
        side: &str,
        others: &[CutId],
        is_outer: bool,
    ) -> Option<Hazard> {
        let others: Vec<_> = others
            .iter()
            .chain(&step.later)
            .map(|cut| self.flow.cut(*cut))
            .collect();
        let cuts = step.cuts.iter().map(|cut| self.flow.cut(*cut));
        let cases =
            cuts.filter_map(|cut| Some((self.risk_of_lost_matches(cut, &others, is_outer)?, cut)));
        let (confidence, cut) = cases.min_by_key(|(confidence, _)| *confidence)?;
        let time = self.cut_label(cut);
        let outcome = if is_outer {
            "gets NULLs for"
        } else {
            "is lost with"
        };
        let problem = match others.first() {
            Some(other) => format!(
                "both sides of the join with {side} are filtered, on {} and on {time}, so a new row {outcome} a match that is older",
                self.cut_label(other)
            ),
            None => format!(
                "only {side}, the optional side of an outer join, is filtered, so each run gives the older rows NULLs for it"
            ),
        };
        let hazard = Hazard::new(HazardKind::JoinCut, confidence, problem).unless(format!(
            "the rows of {side} that a batch joins to all pass the filter on {time}"
        ));
        Some(hazard.at(cut.at.or(step.at)))
    }

    /// `None` if every row that passes the `others` has its matches among the rows that pass `cut`.
    fn risk_of_lost_matches(
        &self,
        cut: &Cut,
        others: &[&Cut],
        is_outer: bool,
    ) -> Option<Confidence> {
        if !matches!(cut.kind, CutKind::After { .. }) {
            let is_same_set = |other: &&Cut| {
                other.kind == CutKind::Keys && self.is_same_time(&other.values, &cut.values)
            };
            return (!others.iter().any(is_same_set)).then_some(Assumed);
        }
        let aligned = others
            .iter()
            .filter(|other| self.is_same_time(&other.values, &cut.values));
        let risks = aligned.map(|other| match (self.bound(other), self.bound(cut)) {
            _ if !matches!(other.kind, CutKind::After { .. }) => Some(Assumed),
            (Some(theirs), Some(own)) if is_outer => {
                let is_same_base = (own.filter.kind, &own.filter.watermark)
                    == (theirs.filter.kind, &theirs.filter.watermark);
                match own.filter.window.seconds.zip(theirs.filter.window.seconds) {
                    _ if !is_same_base => Some(Assumed),
                    Some((own, theirs)) if own < theirs => Some(Likely),
                    Some((a, b)) if a == b && theirs.filter.inclusive && !own.filter.inclusive => {
                        Some(Possible)
                    }
                    Some(_) => None,
                    None => (own.filter.window != theirs.filter.window).then_some(Assumed),
                }
            }
            _ => None,
        });
        // `None` is the best outcome, and then the weakest confidence.
        if let Some(risk) = risks.min_by_key(|risk| risk.map(std::cmp::Reverse)) {
            return risk;
        }
        let timed: Vec<_> = others
            .iter()
            .filter(|other| matches!(other.kind, CutKind::After { .. }))
            .collect();
        let origins = |cut: &Cut| {
            let columns = self.flow.values.columns(&cut.values).into_iter();
            columns
                .map(|(input, name)| (self.table_label(input), name))
                .collect::<Vec<_>>()
        };
        let own = origins(cut);
        let shares_origin =
            |other: &&&Cut| origins(other).iter().any(|origin| own.contains(origin));
        let is_microbatch = self.bound(cut).is_none();
        Some(if others.is_empty() {
            Likely
        } else if timed.is_empty() || timed.iter().any(shares_origin) {
            Assumed
        } else if is_microbatch
            && timed
                .iter()
                .all(|other| self.cut_label(other) != self.cut_label(cut))
        {
            Likely
        } else if !self.is_cut_on(cut, only_rises)
            && timed.iter().all(|other| self.is_cut_on(other, only_rises))
        {
            // A row that is loaded late or changed has a new load time and an old business time.
            Likely
        } else {
            Possible
        })
    }
}
