//! Charts made of block characters: a sparkline, columns over time, and the histogram of delays.

use super::line::{Line, line, muted, plain, spaces};
use super::page::Page;
use crate::bars::{self, RISING, scaled};
use crate::ops::gaps::{GapKind, PeriodRows};
use crate::ops::lateness::Lateness;
use crate::time::{Period, exact_span, short_span};
use crate::tui::theme::Role;
use crate::words::{compact, grouped};

/// The width of the y-axis, with its labels.
const AXIS: usize = 6;

/// A sparkline. Bars stop short of a full cell, so that adjacent rows do not touch. A day with no
/// rows is a dot.
pub fn sparkline(values: &[u64]) -> Line {
    let max = values.iter().copied().max().unwrap_or(0);
    // Empty days are not highlighted if most days are empty.
    let is_sparse = values.iter().filter(|&&value| value == 0).count() * 2 > values.len();
    values
        .iter()
        .fold(Line::default(), |all, &value| match value {
            0 => all.then(
                if is_sparse {
                    Role::Muted
                } else {
                    Role::Warning
                },
                "·",
            ),
            _ => all.then(Role::Chart, RISING[scaled(value, max, 6)]),
        })
}

/// A column chart of the latest periods that fit. Rows that a rebuild would add are shaded on top
/// of each column.
pub fn columns(page: &mut Page, periods: &[PeriodRows], period: Period, height: usize) {
    let room = page.width.saturating_sub(AXIS).max(2);
    let step = (room / periods.len().max(1)).clamp(2, 6);
    let shown = &periods[periods.len().saturating_sub(room / step)..];
    let max = shown
        .iter()
        .map(|period| period.rows.max(period.rebuilt.unwrap_or(0)))
        .max()
        .unwrap_or(0);
    for level in (0..height).rev() {
        let label = if level + 1 == height {
            compact(max)
        } else {
            String::new()
        };
        let axis = muted(&label)
            .right(AXIS - 2)
            .then(Role::Border, if label.is_empty() { " │" } else { " ┤" });
        let row = shown.iter().fold(axis, |row, period| {
            let [own, rebuilt] = [period.rows, period.rebuilt.unwrap_or(0)].map(|rows| {
                scaled(rows, max, height * 8)
                    .saturating_sub(level * 8)
                    .min(8)
            });
            let (role, cell) = match period.mark {
                _ if rebuilt >= own + 4 && own < 4 && (own == 0 || level > 0) => (Role::Muted, "░"),
                Some(_) => (Role::Warning, RISING[own]),
                None => (Role::Chart, RISING[own]),
            };
            row.then(role, cell.repeat(step - 1)).and(spaces(1))
        });
        page.row(row);
    }
    time_axis(page, shown, period, step);
}

/// The line under the columns, which marks the gaps, and the dates. `step` is a column's width.
fn time_axis(page: &mut Page, shown: &[PeriodRows], period: Period, step: usize) {
    let base = shown.iter().fold(
        muted("0").right(AXIS - 2).then(Role::Border, " └"),
        |base, period| {
            let (role, sign) = match period.mark {
                Some(GapKind::Empty) => (Role::Bad, "×"),
                Some(GapKind::Thin) => (Role::Warning, "▲"),
                None => (Role::Border, "─"),
            };
            base.then(role, sign)
                .then(Role::Border, "─".repeat(step - 1))
        },
    );
    let format = match period {
        Period::Hour => "%d %Hh",
        Period::Day | Period::Week => "%b %d",
        Period::Month => "%Y-%m",
        Period::Year => "%Y",
    };
    // Whole weeks apart, for days.
    let apart = if period == Period::Day && step < 4 {
        7
    } else {
        9_usize.div_ceil(step)
    };
    let labels = shown.chunks(apart).filter(|group| group.len() * step >= 7);
    let dates = labels.fold(spaces(AXIS), |dates, group| {
        dates.and(muted(group[0].start.strftime(format).to_string()).left(group.len() * step))
    });
    page.row(base).row(dates);
}

/// A bar for each span of delay, with the window drawn where it ends and the 99th percentile
/// marked.
pub fn delays(page: &mut Page, lateness: &Lateness) {
    let bars = &lateness.histogram;
    let max = bars.iter().map(|bar| bar.rows).max().unwrap_or(0);
    let digits = grouped(max).len();
    let room = page.width.saturating_sub(digits + 14).min(60);
    let mut window = lateness.window_seconds;
    let draw_window = |page: &mut Page, seconds: i64| {
        let label = if seconds == 0 {
            " no window ".into()
        } else {
            format!(" window: {} ", exact_span(seconds))
        };
        let role = if lateness.is_too_short() {
            Role::Warning
        } else {
            Role::Good
        };
        page.row(spaces(2).then(
            role,
            format!("{:╌^width$}", label, width = room + digits + 11),
        ));
    };
    for bar in bars {
        if let Some(seconds) = window.take_if(|window| *window <= bar.from_seconds) {
            draw_window(page, seconds);
        }
        let holds_p99 = lateness
            .p99_seconds
            .filter(|p99| *p99 >= bar.from_seconds && bar.to_seconds.is_none_or(|to| *p99 < to));
        let is_missed = lateness.window_seconds.is_some() && window.is_none();
        let length = line(
            if is_missed {
                Role::Warning
            } else {
                Role::Chart
            },
            bars::bar(bar.rows, max, room.saturating_sub(10)),
        );
        let mark = line(
            Role::Strong,
            holds_p99
                .map(|p99| format!(" ◂ p99 {}", short_span(p99)))
                .unwrap_or_default(),
        );
        page.row(
            muted(bar.label())
                .right(10)
                .and(plain(grouped(bar.rows)).right(digits + 2))
                .and(spaces(1))
                .and(length)
                .and(mark),
        );
    }
    if let Some(seconds) = window {
        draw_window(page, seconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_rows_differ_from_none() {
        assert_eq!(sparkline(&[0, 1, 500, 1_000]).text(), "·▁▃▆");
        assert_eq!(sparkline(&[u64::MAX, 0]).text(), "▆·");
    }
}
