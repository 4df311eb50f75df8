//! A column of lines of one width: prose, labelled values, tables and errors.

use super::line::{Line, line, muted, plain, pointer, sentence, spaces};
use crate::diagnostic::Diagnostic;
use crate::secret::scrub;
use crate::tui::theme::Role;
use crate::warehouse::{Reply, ValueKind};

const GAP: usize = 2;
/// Prose is hard to read in longer lines.
const MAX_PROSE_WIDTH: usize = 140;
const MIN_COLUMN_WIDTH: usize = 8;
const MAX_VALUE_WIDTH: usize = 48;

#[derive(Default)]
pub struct Page {
    pub width: usize,
    pub lines: Vec<Line>,
    /// The line that must stay in view.
    pub focus: Option<usize>,
    /// The lines that can be chosen.
    pub choices: Vec<usize>,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self {
            width,
            ..Self::default()
        }
    }

    /// One row, cut to fit.
    pub fn row(&mut self, line: Line) -> &mut Self {
        self.lines.push(line.cut(self.width));
        self
    }

    /// Wrapped, with the later lines under the first one's text.
    pub fn text(&mut self, line: Line) -> &mut Self {
        let indent = line.text().bytes().take_while(|&byte| byte == b' ').count();
        self.hanging(line, indent)
    }

    fn hanging(&mut self, line: Line, hang: usize) -> &mut Self {
        self.lines
            .extend(line.wrap(self.width.min(MAX_PROSE_WIDTH), hang));
        self
    }

    /// `lead`, and `rest` wrapped beside it.
    pub fn item(&mut self, lead: Line, rest: Line) -> &mut Self {
        let hang = lead.width();
        self.hanging(lead.and(rest), hang)
    }

    /// Text that may have lines of its own.
    pub fn prose(&mut self, role: Role, indent: usize, text: &str) -> &mut Self {
        for part in scrub(text).lines() {
            self.text(spaces(indent).then(role, part));
        }
        self
    }

    /// One empty line, but not at the top or after another.
    pub fn gap(&mut self) -> &mut Self {
        if self.lines.last().is_some_and(|last| last.width() > 0) {
            self.lines.push(Line::default());
        }
        self
    }

    pub fn heading(&mut self, title: &str, aside: impl AsRef<str>) -> &mut Self {
        self.gap()
            .item(line(Role::Heading, title).and(spaces(GAP)), muted(aside))
    }

    /// Two pages side by side.
    pub fn beside(&mut self, left: Self, right: Self) -> &mut Self {
        let rows = left.lines.len().max(right.lines.len());
        let mut lefts = left.lines.into_iter();
        let mut rights = right.lines.into_iter();
        for _ in 0..rows {
            self.row(
                lefts
                    .next()
                    .unwrap_or_default()
                    .left(self.width - right.width)
                    .and(rights.next().unwrap_or_default()),
            );
        }
        self
    }

    pub fn command(&mut self, indent: usize, command: &str) -> &mut Self {
        self.item(
            spaces(indent).then(Role::Muted, "$ "),
            line(Role::Accent, command),
        )
    }

    pub fn notes<'a>(
        &mut self,
        indent: usize,
        notes: impl IntoIterator<Item = &'a String>,
    ) -> &mut Self {
        for note in notes {
            self.item(spaces(indent).then(Role::Warning, "note  "), sentence(note));
        }
        self
    }

    /// Values that line up after their labels.
    pub fn fields<L: AsRef<str>>(
        &mut self,
        indent: usize,
        fields: impl IntoIterator<Item = (L, Line)>,
    ) -> &mut Self {
        let fields: Vec<_> = fields
            .into_iter()
            .map(|(label, value)| (muted(label), value))
            .collect();
        let widest = fields
            .iter()
            .map(|(label, _)| label.width())
            .max()
            .unwrap_or(0)
            .min(self.width / 3);
        for (label, value) in fields {
            self.item(
                spaces(indent).and(label.left(widest)).and(spaces(GAP)),
                value,
            );
        }
        self
    }

    /// A table. The widest columns are narrowed until it fits. A column whose title starts with `>`
    /// is right-aligned.
    pub fn table(&mut self, indent: usize, titles: &[&str], rows: Vec<Vec<Line>>) -> &mut Self {
        let header = titles
            .iter()
            .map(|title| muted(title.trim_start_matches('>')))
            .collect::<Vec<_>>();
        let has_header = header.iter().any(|title| title.width() > 0);
        let rows: Vec<_> = has_header
            .then_some(header)
            .into_iter()
            .chain(rows)
            .collect();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column: usize| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(Line::width)
                .max()
                .unwrap_or(0)
        };
        let mut widths: Vec<_> = (0..columns)
            .map(|column| widest(column).min(self.width))
            .collect();
        let room = self
            .width
            .saturating_sub(indent + GAP * columns.saturating_sub(1));
        for _ in room..widths.iter().sum() {
            let Some(width) = widths
                .iter_mut()
                .max()
                .filter(|width| **width > MIN_COLUMN_WIDTH)
            else {
                break;
            };
            *width -= 1;
        }
        for row in rows {
            let cells = row
                .into_iter()
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| {
                    let is_right = titles
                        .get(column)
                        .is_some_and(|title| title.starts_with('>'));
                    if is_right {
                        cell.right(width)
                    } else {
                        cell.left(width)
                    }
                });
            self.row(spaces(indent).and(Line::joined(cells, "  ")));
        }
        self
    }

    /// A query's rows from the column `first` on, with as many whole columns as fit.
    pub fn reply(&mut self, indent: usize, reply: &Reply, first: usize) -> &mut Self {
        let mut rows = vec![spaces(indent); reply.rows.len() + 1];
        let mut used = indent;
        for (column, field) in reply.fields.iter().enumerate().skip(first) {
            let value = |row| reply.cell(row, column).map_or_else(|| muted("NULL"), plain);
            let cells: Vec<_> = std::iter::once(line(Role::Heading, &field.name))
                .chain((0..reply.rows.len()).map(value))
                .collect();
            let limit = if column == first || column + 1 == reply.fields.len() {
                self.width
            } else {
                MAX_VALUE_WIDTH
            };
            let width = cells.iter().map(Line::width).max().unwrap_or(0).min(limit);
            let is_number = matches!(
                field.kind,
                ValueKind::Integer | ValueKind::Decimal | ValueKind::Float
            );
            let set = |cell: Line| {
                if is_number {
                    cell.right(width)
                } else {
                    cell.left(width)
                }
            };
            let gap = if column == first { 0 } else { GAP };
            rows = rows
                .into_iter()
                .zip(cells)
                .map(|(row, cell)| row.and(spaces(gap)).and(set(cell)))
                .collect();
            used += width + gap;
            if used > self.width {
                break;
            }
        }
        rows.into_iter().fold(self, Self::row)
    }

    pub fn error(&mut self, error: &Diagnostic) -> &mut Self {
        self.text(line(Role::Bad, &error.message)).details(2, error)
    }

    /// The place, the evidence and the hint.
    pub fn details(&mut self, indent: usize, error: &Diagnostic) -> &mut Self {
        if let Some(place) = &error.place {
            self.item(
                spaces(indent).then(Role::Muted, "at "),
                plain(place.to_string()),
            );
        }
        for note in &error.notes {
            self.prose(Role::Text, indent, note);
        }
        if let Some(hint) = &error.hint {
            self.item(spaces(indent).then(Role::Muted, "hint  "), sentence(hint));
        }
        self
    }

    /// Makes the next line selectable, and returns its prefix: a pointer if `cursor` is on it.
    pub fn choice(&mut self, cursor: usize) -> Line {
        let is_current = self.choices.len() == cursor;
        self.choices.push(self.lines.len());
        if is_current {
            self.focus_here();
        }
        pointer(is_current)
    }

    /// The next line is the one to keep in view.
    pub fn focus_here(&mut self) {
        self.focus = Some(self.lines.len());
    }
}
