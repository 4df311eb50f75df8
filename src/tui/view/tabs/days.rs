//! Days: rows by period with the gaps, the delays with the window, and on request the drift from a
//! rebuild.

use itertools::Itertools;

use super::super::chart;
use super::super::line::{line, muted, plain, spaces};
use super::super::page::Page;
use super::TabContext;
use crate::ops::drift::Drift;
use crate::tui::action::Action;
use crate::tui::theme::Role;
use crate::tui::work::{TabData, Topic};
use crate::words::grouped;

/// From this width on, the two charts stand side by side.
const WIDE: usize = 110;
const DRIFTED_PERIODS: usize = 10;

pub fn write(page: &mut Page, context: &TabContext) {
    let app = context.app;
    let id = context.row.model.id;
    // Drift goes first once the user has asked for it.
    let is_drift_first = app.tab_cache.depth(id, Topic::Drift).is_some();
    if is_drift_first {
        write_drift(page, context);
    }
    if page.width >= WIDE {
        let narrow = (page.width * 2 / 5).min(70);
        let mut left = Page::new(page.width - narrow - 3);
        let mut right = Page::new(narrow);
        draw_periods(&mut left, context);
        draw_delays(&mut right, context);
        write_gaps(page.gap().beside(left, right), context);
    } else {
        draw_periods(page, context);
        write_gaps(page, context);
        draw_delays(page, context);
    }
    if let Some(TabData::Lateness(lateness)) = app.tab_data(Topic::Lateness) {
        page.gap();
        for (at, said) in lateness.lines().iter().enumerate() {
            page.item(spaces(2), if at == 0 { muted(said) } else { plain(said) });
        }
    }
    match app.tab_data(Topic::Drift) {
        Some(TabData::Drift(drift)) if !drift.periods.is_empty() => {
            page.heading("Drift by period", "").table(
                2,
                &["PERIOD", ">MISSING", ">CHANGED", ">EXTRA"],
                drifted_periods(drift),
            );
        }
        _ if !is_drift_first => write_drift(page, context),
        _ => {}
    }
}

fn draw_periods(page: &mut Page, context: &TabContext) {
    let app = context.app;
    let Some(TabData::Gaps(gaps)) = app.tab_data(Topic::Gaps) else {
        context.tab_data(
            page.heading("Rows by period", ""),
            Topic::Gaps,
            Action::Measure,
            "counts them",
        );
        return;
    };
    let is_shaded = gaps
        .periods
        .iter()
        .any(|period| period.rebuilt > Some(period.rows));
    let legend = [
        (!gaps.missing.is_empty(), "× empty"),
        (!gaps.thin.is_empty(), "▲ thin"),
        (is_shaded, "░ in a rebuild"),
    ];
    let legend = legend
        .into_iter()
        .filter(|(is_used, _)| *is_used)
        .map(|(_, sign)| sign)
        .join("  ");
    page.heading(&format!("Rows by {}", gaps.period.name()), legend);
    if !gaps.periods.is_empty() {
        chart::columns(
            page,
            &gaps.periods,
            gaps.period,
            (app.geometry.pane_height * 2 / 5).clamp(5, 14),
        );
    }
}

fn draw_delays(page: &mut Page, context: &TabContext) {
    page.heading("How late rows arrive", "");
    if let Some(TabData::Lateness(lateness)) =
        context.tab_data(page, Topic::Lateness, Action::Measure, "measures it")
    {
        chart::delays(page, lateness);
    }
}

fn write_gaps(page: &mut Page, context: &TabContext) {
    let Some(TabData::Gaps(gaps)) = context.app.tab_data(Topic::Gaps) else {
        return;
    };
    page.gap();
    for (at, said) in gaps.lines().iter().enumerate() {
        page.item(
            spaces(2),
            line(
                if at == 0 && !gaps.is_clean() {
                    Role::Warning
                } else {
                    Role::Text
                },
                said,
            ),
        );
    }
    context.fix(page, 2, gaps.fix.as_ref());
    page.notes(2, &gaps.notes);
}

fn write_drift(page: &mut Page, context: &TabContext) {
    page.heading("Against a rebuild", "");
    let offer = "compares the table with its full select, row by row";
    let Some(TabData::Drift(drift)) = context.tab_data(page, Topic::Drift, Action::Drift, offer)
    else {
        return;
    };
    page.item(
        spaces(2),
        line(
            if drift.is_faulty() {
                Role::Warning
            } else {
                Role::Good
            },
            drift.summary(),
        ),
    );
    for cause in &drift.causes {
        page.item(
            spaces(2),
            plain(cause.label()).then(Role::Muted, format!("  {}", cause.evidence)),
        );
    }
    if !drift.columns.is_empty() {
        page.item(muted("  changed in "), plain(drift.changed_columns()));
    }
    context.fix(page, 2, drift.fix.as_ref());
    page.notes(2, &drift.notes);
}

fn drifted_periods(drift: &Drift) -> Vec<Vec<super::Line>> {
    let cell = |rows| {
        if rows == 0 {
            muted("-")
        } else {
            plain(grouped(rows))
        }
    };
    let row = |(period, counts): (String, [u64; 3])| {
        [plain(period)]
            .into_iter()
            .chain(counts.map(cell))
            .collect()
    };
    drift
        .by_period(DRIFTED_PERIODS)
        .into_iter()
        .map(row)
        .collect()
}
