//! The log of statements, and one of them in full.

use itertools::Itertools;
use ratatui::layout::Rect;

use super::super::below;
use super::super::canvas::{Canvas, row};
use super::super::line::{Line, line, muted, plain, pointer, spaces};
use super::super::syntax::highlight;
use super::Dialog;
use crate::secret::scrub;
use crate::sql::Dialect;
use crate::tui::state::{App, Hit, Scroll};
use crate::tui::theme::Role;
use crate::warehouse::Sent;
use crate::words::{compact, count, elapsed, grouped};

fn dialect(app: &App) -> Dialect {
    app.workspace()
        .map_or(Dialect::FALLBACK, |workspace| workspace.dialect())
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App, scroll: Scroll) -> Scroll {
    let log = &app.log;
    let dropped = if log.dropped > 0 {
        format!("; {} earlier ones are gone", grouped(log.dropped))
    } else {
        String::new()
    };
    let aside = muted(count(log.statements.len() as u64, "statement") + &dropped);
    let inside = canvas.frame(
        area,
        Role::Accent,
        line(Role::Strong, "Statements sent"),
        aside,
    );
    let rows = below(inside, 1);
    let width = usize::from(inside.width);
    let has_ids = app.is_metered() && width >= 110;
    let columns = |[when, took, rows, id]: [Line; 4]| {
        let id = if has_ids {
            id.left(38)
        } else {
            Line::default()
        };
        when.left(8)
            .and(took.right(8))
            .and(rows.right(7))
            .and(spaces(2))
            .and(id)
    };
    canvas.put(
        inside,
        &spaces(2)
            .and(columns(["UTC", "TOOK", "ROWS", "QUERY ID"].map(muted)))
            .then(Role::Muted, "STATEMENT"),
    );
    let height = usize::from(rows.height);
    let cursor = log.cursor();
    let top = scroll
        .top
        .min(cursor)
        .max((cursor + 1).saturating_sub(height));
    for (position, sent) in log.statements.iter().enumerate().skip(top).take(height) {
        let start = scrub(sent.sql.as_str())
            .split_whitespace()
            .take(width / 2)
            .join(" ");
        let sql = Line::joined(highlight(&start, dialect(app), false), " ");
        canvas.put(
            row(rows, position - top),
            &pointer(position == cursor)
                .and(columns(facts(sent)))
                .and(sql)
                .cut(width),
        );
        canvas
            .targets
            .push((row(rows, position - top), Hit::Row(position)));
    }
    canvas.scroll_bar(rows, top, log.statements.len());
    Scroll {
        top,
        height,
        ..scroll
    }
}

/// When a statement was sent, how long it took, its rows and its query id.
fn facts(sent: &Sent) -> [Line; 4] {
    let speed = if sent.elapsed.as_secs() > 0 {
        Role::Warning
    } else {
        Role::Text
    };
    let outcome = if sent.error.is_some() {
        line(Role::Bad, "failed")
    } else {
        plain(sent.rows.map(compact).unwrap_or_default())
    };
    [
        muted(sent.started.strftime("%H:%M:%S").to_string()),
        line(speed, elapsed(sent.elapsed.as_secs_f64())),
        outcome,
        muted(sent.query_id.as_deref().unwrap_or_default()),
    ]
}

pub fn statement(area: Rect, app: &App, sent: &Sent) -> Dialog {
    let mut dialog = Dialog::new(
        area,
        140,
        line(
            Role::Strong,
            sent.started
                .strftime("Sent at %H:%M:%S%.3f UTC")
                .to_string(),
        ),
    );
    let rows = sent
        .rows
        .map(|rows| format!(" · {}", count(rows, "row")))
        .unwrap_or_default();
    dialog.aside = muted(elapsed(sent.elapsed.as_secs_f64()) + &rows);
    let facts = [
        ("query id", sent.query_id.as_ref().map(plain)),
        (
            "failed",
            sent.error.as_ref().map(|error| line(Role::Bad, error)),
        ),
    ];
    dialog
        .body
        .fields(
            0,
            facts
                .into_iter()
                .filter_map(|(label, value)| Some((label, value?))),
        )
        .gap()
        .sql(0, &sent.sql, dialect(app));
    dialog
}
