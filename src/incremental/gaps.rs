//! Finds the periods in which a table has no rows, or unusually few.

use jiff::Timestamp;
use serde::Serialize;

use crate::time::Period;

/// How many periods on each side a period is compared with.
const NEIGHBOURS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GapKind {
    Empty,
    Thin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PeriodRows {
    pub start: Timestamp,
    pub rows: u64,
    /// What the model's full select gives now, where that was counted.
    pub rebuilt: Option<u64>,
    /// The expected row count: the median of nearby periods.
    pub usual: Option<u64>,
    pub mark: Option<GapKind>,
}

/// Sets `usual` and `mark` on consecutive periods. The first and the last may be partial, so they
/// are never flagged as thin.
pub fn flag_gaps(periods: &mut [PeriodRows], period: Period) {
    let rows: Vec<u64> = periods.iter().map(|period| period.rows).collect();
    let season = match period {
        Period::Hour => Some(24),
        Period::Day => Some(7),
        _ => None,
    };
    for (at, period) in periods.iter_mut().enumerate() {
        let around = |step: usize, reach: usize| -> Vec<u64> {
            let others = (1..=reach).flat_map(|n| [at.checked_sub(n * step), Some(at + n * step)]);
            others
                .filter_map(|other| rows.get(other?).copied().filter(|&rows| rows > 0))
                .collect()
        };
        // Allows for seasonality: a Sunday is also compared with other Sundays, and the lower
        // median is used.
        let alike = season
            .map(|season| around(season, 4))
            .filter(|alike| alike.len() > 1)
            .and_then(median);
        period.usual =
            median(around(1, NEIGHBOURS)).map(|near| alike.map_or(near, |alike| near.min(alike)));
        let is_inner = at > 0 && at + 1 < rows.len();
        // Under half of the usual count, and more than three standard deviations below it, taking
        // the
        // count to be Poisson distributed.
        let is_thin = |usual: u64| {
            period.rows * 2 < usual && (usual - period.rows).saturating_pow(2) > 9 * usual
        };
        period.mark = match period.rows {
            0 => Some(GapKind::Empty),
            _ => (is_inner && period.usual.is_some_and(is_thin)).then_some(GapKind::Thin),
        };
    }
}

/// The median; of an even number of values, the lower one.
pub fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(rows: &[u64]) -> String {
        let period = |&rows| PeriodRows {
            start: Timestamp::UNIX_EPOCH,
            rows,
            rebuilt: None,
            usual: None,
            mark: None,
        };
        let mut periods: Vec<_> = rows.iter().map(period).collect();
        flag_gaps(&mut periods, Period::Day);
        periods
            .iter()
            .map(|period| {
                period
                    .mark
                    .map_or('.', |mark| if mark == GapKind::Empty { 'E' } else { 't' })
            })
            .collect()
    }

    #[test]
    fn a_period_far_below_its_neighbours_is_thin() {
        assert_eq!(marks(&[10, 100, 95, 0, 30, 104, 70, 99, 5]), "...Et....");
        assert_eq!(marks(&[1 << 33, 1 << 33, 1, 1 << 33]), "..t.");
    }

    #[test]
    fn weekends_and_small_numbers_are_not() {
        assert!(!marks(&[100, 100, 100, 100, 100, 20, 20].repeat(3)).contains('t'));
        assert_eq!(marks(&[4, 5, 1, 6, 4]), ".....");
    }
}
