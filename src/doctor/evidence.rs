//! Weighs what the data shows against the analysis' hazards. A difference is put down to a hazard
//! only if that hazard would cause it.

use itertools::Itertools;

use crate::analysis::Confidence::{self, Possible, Proven};
use crate::analysis::{Analysis, Condition, Hazard, HazardKind};
use crate::words::count;

/// How some rows differ from those of the full select.
#[derive(Clone, Debug, Default)]
pub struct Mismatch {
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    /// The catalog names of the columns that differ.
    pub columns: Vec<String>,
}

impl Mismatch {
    pub fn rows(&self) -> u64 {
        self.missing + self.extra + self.changed
    }
}

/// `rows` of the full select meet the hazard's counterexample.
pub fn weigh_counterexample(hazard: &mut Hazard, rows: u64) {
    if rows == 0 {
        return hazard.weaken();
    }
    let confidence = if hazard.kind == HazardKind::NotInMeetsNull {
        Proven
    } else {
        Possible
    };
    hazard.confirm(
        confidence,
        &format!("the input has {}", count(rows, "such row")),
    );
}

/// The full select has several rows for this many values of the key.
pub fn weigh_repeats(analysis: &mut Analysis, values: u64) {
    let hazards = analysis.hazards.iter_mut();
    for hazard in hazards.filter(|hazard| hazard.kind == HazardKind::KeyRepeats) {
        if values == 0 {
            hazard.weaken();
        } else {
            hazard.confirm(
                Proven,
                &format!("the full select repeats {}", count(values, "value")),
            );
        }
    }
}

/// The watermark is text. Text of one length sorts as the numbers or times in it do.
pub fn weigh_text_watermark(analysis: &mut Analysis, column: &str, lengths: u64) {
    analysis
        .hazards
        .retain(|hazard| hazard.kind != HazardKind::TextWatermark);
    if lengths > 1 {
        let problem = format!(
            "the watermark {column} is text of varying length, and text sorts '1000' before '999', so the filter can skip new rows"
        );
        analysis
            .hazards
            .push(Hazard::new(HazardKind::TextWatermark, Possible, problem));
    }
}

/// The next batch has rows, and they differ so from the full select's rows of the same keys.
pub fn weigh_batch(analysis: &mut Analysis, found: &Mismatch) {
    use HazardKind::*;
    if found.rows() == 0 {
        // A join that loses a row leaves nothing in the batch to compare.
        let hazards = analysis.hazards.iter_mut();
        let tested = hazards
            .filter(|hazard| [PartialGroup, PartialWindow, PartialKey].contains(&hazard.kind));
        return tested.for_each(Hazard::weaken);
    }
    let evidence = format!(
        "the next run would leave {} unlike the full select's",
        count(found.rows(), "row")
    );
    let explains = |hazard: &Hazard| match hazard.kind {
        PartialKey => found.missing > 0,
        kind => {
            kind.condition() == Condition::Whole
                && (hazard.columns.is_empty() || touches(hazard, found))
        }
    };
    if !confirm_strongest(analysis, explains, Proven, &evidence) && !analysis.shape.carries_state {
        let problem = format!("{evidence}{}", in_columns(found));
        analysis
            .hazards
            .push(Hazard::new(Unexplained, Proven, problem));
    }
}

/// The stored rows that the next run does not touch differ so from the full select.
pub fn weigh_rest(analysis: &mut Analysis, found: &Mismatch) {
    if found.missing > 0 {
        weigh_missing(analysis, found.missing);
    }
    if found.changed > 0 {
        weigh_changed(analysis, found);
    }
    if found.extra > 0 {
        let evidence = format!(
            "the table has {} that the full select lacks",
            count(found.extra, "row")
        );
        confirm_strongest(
            analysis,
            |hazard| hazard.kind == HazardKind::RowsVanish,
            Possible,
            &evidence,
        );
    }
}

fn weigh_missing(analysis: &mut Analysis, rows: u64) {
    use HazardKind::*;
    let skipping = [
        WrongComparison,
        ShiftedWatermark,
        TextWatermark,
        NotInMeetsNull,
        NullTime,
        JoinCut,
        PartialKey,
    ];
    let explains = |hazard: &Hazard| hazard.is_suspected() && skipping.contains(&hazard.kind);
    let evidence = format!(
        "the table is missing {} that the next run will not load",
        count(rows, "row")
    );
    if !confirm_strongest(analysis, explains, Proven, &evidence) {
        analysis
            .hazards
            .push(Hazard::new(LateRows, Proven, evidence));
    }
}

fn weigh_changed(analysis: &mut Analysis, found: &Mismatch) {
    use HazardKind::*;
    let explains = |hazard: &Hazard| match hazard.kind {
        InputChanges | StaleWindow | PartialGroup | PartialWindow
            if covers(hazard, &found.columns) =>
        {
            true
        }
        UpdatesMissed | JoinCut => hazard.is_suspected(),
        _ => hazard.is_suspected() && touches(hazard, found),
    };
    let evidence = format!(
        "the next run will leave {} wrong{}",
        count(found.changed, "stored row"),
        in_columns(found)
    );
    if !confirm_strongest(analysis, explains, Proven, &evidence) {
        analysis
            .hazards
            .push(Hazard::new(Unexplained, Possible, evidence));
    }
}

/// Whether a hazard of the filter, and so no change of logic, can account for all of these columns.
pub fn explains_columns(analysis: &Analysis, columns: &[String]) -> bool {
    analysis
        .hazards
        .iter()
        .any(|hazard| hazard.is_suspected() && covers(hazard, columns))
}

fn confirm_strongest(
    analysis: &mut Analysis,
    explains: impl Fn(&Hazard) -> bool,
    confidence: Confidence,
    evidence: &str,
) -> bool {
    let candidates = analysis
        .hazards
        .iter_mut()
        .filter(|hazard| explains(hazard));
    let strongest = candidates.min_by_key(|hazard| hazard.confidence);
    strongest
        .map(|hazard| hazard.confirm(confidence, evidence))
        .is_some()
}

fn touches(hazard: &Hazard, found: &Mismatch) -> bool {
    found
        .columns
        .iter()
        .any(|name| hazard.columns.contains(name))
}

fn covers(hazard: &Hazard, columns: &[String]) -> bool {
    !columns.is_empty() && columns.iter().all(|name| hazard.columns.contains(name))
}

fn in_columns(found: &Mismatch) -> String {
    if found.columns.is_empty() {
        return String::new();
    }
    format!(
        ", in {}",
        found
            .columns
            .iter()
            .map(|name| name.to_lowercase())
            .join(", ")
    )
}
