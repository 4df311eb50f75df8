//! Puts lines and pages on the screen in a theme's styles, and notes what can be clicked.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::line::{Line, line};
use super::page::Page;
use crate::tui::state::{Hit, Scroll};
use crate::tui::theme::{Role, Theme};

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: &'a Theme,
    pub targets: Vec<(Rect, Hit)>,
}

/// Row number `row` of an area. It is empty if the area has no such row.
pub fn row(area: Rect, row: usize) -> Rect {
    let rest = super::below(area, row);
    Rect {
        height: rest.height.min(1),
        ..rest
    }
}

/// An area without its first `columns`.
pub fn after(area: Rect, columns: usize) -> Rect {
    let columns = u16::try_from(columns).unwrap_or(u16::MAX).min(area.width);
    Rect {
        x: area.x + columns,
        width: area.width - columns,
        ..area
    }
}

/// With a column free on each side.
pub fn inset(area: Rect) -> Rect {
    let rest = after(area, 1);
    Rect {
        width: rest.width.saturating_sub(1),
        ..rest
    }
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, theme: &'a Theme) -> Self {
        Self {
            buffer,
            theme,
            targets: Vec::new(),
        }
    }

    pub fn clear(&mut self, area: Rect) {
        Clear.render(area, self.buffer);
        self.buffer.set_style(area, self.theme.style(Role::Text));
    }

    /// Draws on the area's first row, and gives the rest of that row.
    pub fn put(&mut self, area: Rect, line: &Line) -> Rect {
        let whole = row(area, 0);
        let mut rest = row(area, 0);
        for (role, text) in line.spans() {
            if rest.is_empty() {
                break;
            }
            let (end, _) = self.buffer.set_stringn(
                rest.x,
                rest.y,
                text,
                rest.width.into(),
                self.theme.style(role),
            );
            rest = after(rest, (end - rest.x).into());
        }
        if let Some(band) = line.band {
            self.buffer.set_style(whole, self.theme.style(band));
        }
        rest
    }

    pub fn button(&mut self, area: Rect, line: &Line, hit: Hit) -> Rect {
        let rest = self.put(area, line);
        self.targets.push((
            Rect {
                width: area.width - rest.width,
                ..row(area, 0)
            },
            hit,
        ));
        rest
    }

    pub fn rule(&mut self, area: Rect) {
        self.put(area, &line(Role::Border, "─".repeat(area.width.into())));
    }

    /// The part of a page that `scroll` shows, with a bar right of the area if there is more.
    pub fn page(&mut self, area: Rect, page: &Page, scroll: Scroll) -> Scroll {
        let height = usize::from(area.height);
        let mut top = scroll.top;
        if !scroll.is_free
            && let Some(focus) = page.focus
        {
            let margin = (height / 3).min(4);
            top = top
                .max((focus + margin + 1).saturating_sub(height))
                .min(focus.saturating_sub(margin));
        }
        top = top.min(page.lines.len().saturating_sub(height));
        for (at, line) in page.lines.iter().skip(top).take(height).enumerate() {
            self.put(row(area, at), line);
        }
        let shown = page
            .choices
            .iter()
            .enumerate()
            .filter(|(_, line)| (top..top + height).contains(line));
        self.targets
            .extend(shown.map(|(choice, line)| (row(area, line - top), Hit::Row(choice))));
        self.scroll_bar(area, top, page.lines.len());
        Scroll {
            top,
            height,
            ..scroll
        }
    }

    pub fn scroll_bar(&mut self, area: Rect, top: usize, total: usize) {
        let height = usize::from(area.height);
        if total <= height {
            return;
        }
        let length = (height * height / total).max(1);
        let start = (top * height.saturating_sub(length)).div_ceil(total - height);
        let track = Rect {
            x: area.right(),
            width: 1,
            ..area
        }
        .intersection(self.buffer.area);
        for at in 0..height {
            let is_thumb = (start..start + length).contains(&at);
            self.put(
                row(track, at),
                &if is_thumb {
                    line(Role::Accent, "┃")
                } else {
                    line(Role::Border, "│")
                },
            );
        }
    }

    /// Clears an area and frames it. Gives the inside.
    pub fn frame(&mut self, area: Rect, role: Role, title: Line, aside: Line) -> Rect {
        self.clear(area);
        let style = self
            .theme
            .style(role)
            .remove_modifier(Modifier::REVERSED | Modifier::UNDERLINED);
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(style);
        let inside = block.inner(area);
        block.render(area, self.buffer);
        let pad = |text: Line| line(Role::Text, " ").and(text).then(Role::Text, " ");
        let edge = inset(row(area, 0));
        let title = pad(title.cut(usize::from(area.width).saturating_sub(6)));
        self.clear(
            Rect {
                width: title.width().try_into().unwrap_or(0),
                ..after(edge, 1)
            }
            .intersection(edge),
        );
        let rest = self.put(after(edge, 1), &title);
        if aside.width() > 0
            && let Some(gap) = usize::from(rest.width).checked_sub(aside.width() + 3)
        {
            self.clear(Rect {
                width: rest.width - gap as u16 - 1,
                ..after(rest, gap)
            });
            self.put(after(rest, gap), &pad(aside));
        }
        inset(inside)
    }

    /// Dims the area behind a dialog.
    pub fn fade(&mut self, area: Rect) {
        for at in area.positions() {
            let cell = &mut self.buffer[at];
            cell.modifier = Modifier::empty();
            cell.set_style(
                self.theme
                    .style(Role::Text)
                    .fg(ratatui::style::Color::Reset)
                    .patch(self.theme.style(Role::Border)),
            );
        }
    }
}
