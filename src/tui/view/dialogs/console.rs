//! The SQL console: the query above its rows.

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::widgets::Widget;
use ratatui_textarea::TextArea;

use super::super::below;
use super::super::canvas::{Canvas, row};
use super::super::footer::hint;
use super::super::line::{Line, line, muted, plain};
use super::super::page::Page;
use super::super::syntax::highlight;
use super::super::tabs::waiting;
use crate::tui::action::Action;
use crate::tui::state::{App, Scroll};
use crate::tui::theme::Role;
use crate::tui::work::Lane;

pub fn draw_editor(canvas: &mut Canvas, area: Rect, editor: &TextArea) {
    if !area.is_empty() {
        editor.render(area, canvas.buffer);
        // The text area underlines the cursor's line.
        canvas.buffer.set_style(area, Style::new().not_underlined());
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App) -> Scroll {
    let console = &app.console;
    let wanted = u16::try_from(console.editor.lines().len())
        .unwrap_or(u16::MAX)
        .clamp(4, 100)
        + 2;
    let [top, bottom] = Layout::vertical([
        Constraint::Length(wanted.min(area.height / 2)),
        Constraint::Fill(1),
    ])
    .areas(area);
    let border = |is_focused| {
        if is_focused {
            Role::Accent
        } else {
            Role::Border
        }
    };
    let model = app.node().map_or("", |node| &node.name);
    let title = line(Role::Strong, "Console")
        .then(Role::Muted, " on ")
        .then(Role::Text, model);
    let inside = canvas.frame(
        top,
        border(!console.is_on_rows),
        title,
        muted("only reads; ref() and this work"),
    );
    draw_editor(canvas, inside, &console.editor);
    colour(canvas, inside, app);

    let started = app.jobs.started(Lane::Console);
    let (title, aside) = match (started, &console.result) {
        (Some(started), _) => (waiting(app, app.seconds_since(started)), Line::default()),
        (None, Some(Ok(rows))) => (
            plain(rows.summary()),
            muted(format!(
                "from column {} of {}",
                console.first_column + 1,
                rows.reply.fields.len()
            )),
        ),
        (None, _) => (muted("Rows"), Line::default()),
    };
    let inside = canvas.frame(bottom, border(console.is_on_rows), title, aside);
    let mut page = Page::new(inside.width.into());
    match &console.result {
        None => page.text(hint(app, Action::RunQuery, "runs the query")),
        Some(Err(error)) => page.error(error),
        Some(Ok(rows)) => {
            page.reply(0, &rows.reply, console.first_column);
            canvas.put(inside, &page.lines.remove(0));
            return canvas.page(below(inside, 1), &page, console.scroll);
        }
    };
    canvas.page(inside, &page, console.scroll)
}

/// Lays the syntax's styles over what the text area has drawn.
fn colour(canvas: &mut Canvas, area: Rect, app: &App) {
    let Some(workspace) = app.workspace() else {
        return;
    };
    let (top, left) = app.console.editor.scroll_offset();
    let lines = highlight(&app.console.text(), workspace.dialect(), true);
    for (at, code) in lines
        .iter()
        .skip(top.into())
        .take(area.height.into())
        .enumerate()
    {
        let mut column = 0_usize;
        for (role, text) in code.spans() {
            let [start, end] = [column, column + plain(text).width()]
                .map(|edge| edge.saturating_sub(left.into()).min(area.width.into()) as u16);
            canvas.buffer.set_style(
                Rect {
                    x: area.x + start,
                    width: end - start,
                    ..row(area, at)
                },
                canvas.theme.style(role),
            );
            column += plain(text).width();
        }
    }
}
