//! Text for the terminal. All of it passes through here, so that none can carry a secret or a
//! control sequence.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::diagnostic::Diagnostic;
use crate::secret::scrub;
use crate::warehouse::Reply;
use crate::words::printable;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// The widest that a table's cell gets, but for the last of its row.
const WIDEST_CELL: usize = 64;

pub type Cell = (Style, String);

pub fn plain(text: impl Into<String>) -> Cell {
    (PLAIN, text.into())
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn push(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        // Writing to a String cannot fail.
        let _ = write!(
            self.0,
            "{style}{}{style:#}",
            printable(&scrub(text.as_ref()))
        );
        self
    }

    pub fn line(&mut self, style: Style, text: impl AsRef<str>) -> &mut Self {
        self.push(style, text).0.push('\n');
        self
    }

    /// Columns that line up, each row on one line after `indent`. An empty `header` is left out.
    pub fn table(&mut self, indent: &str, header: &[&str], rows: Vec<Vec<Cell>>) -> &mut Self {
        let header = (!header.is_empty()).then(|| {
            header
                .iter()
                .map(|title| (DIM, title.to_string()))
                .collect()
        });
        let mut rows: Vec<Vec<Cell>> = header.into_iter().chain(rows).collect();
        let mut widths = Vec::new();
        for row in &mut rows {
            while row.last().is_some_and(|(_, text)| text.is_empty()) {
                row.pop();
            }
            let last = row.len().saturating_sub(1);
            widths.resize(widths.len().max(row.len()), 0);
            for (column, (_, text)) in row.iter_mut().enumerate() {
                *text = printable(&scrub(text.as_str())).replace(['\n', '\t'], " ");
                if column < last && text.chars().count() > WIDEST_CELL {
                    *text = text.chars().take(WIDEST_CELL - 1).chain(['…']).collect();
                }
                widths[column] = widths[column].max(text.width().min(WIDEST_CELL));
            }
        }
        for row in &rows {
            self.0.push_str(indent);
            for (column, ((style, text), width)) in row.iter().zip(&widths).enumerate() {
                let gap = if column + 1 < row.len() {
                    width.saturating_sub(text.width()) + 2
                } else {
                    0
                };
                self.push(*style, text).0.push_str(&" ".repeat(gap));
            }
            self.0.push('\n');
        }
        self
    }

    /// A query's rows under its columns' names.
    pub fn reply(&mut self, indent: &str, reply: &Reply) -> &mut Self {
        let header: Vec<_> = reply
            .fields
            .iter()
            .map(|field| field.name.as_str())
            .collect();
        let cell = |value: &Option<String>| value.clone().map_or((DIM, "NULL".into()), plain);
        self.table(
            indent,
            &header,
            reply
                .rows
                .iter()
                .map(|row| row.iter().map(cell).collect())
                .collect(),
        )
    }

    /// `label: message`, and below it the place, the notes and the hint.
    pub fn diagnostic(&mut self, style: Style, label: &str, diagnostic: &Diagnostic) -> &mut Self {
        self.push(style, format!("{label}: "))
            .line(PLAIN, &diagnostic.message)
            .details(diagnostic)
    }

    pub fn details(&mut self, diagnostic: &Diagnostic) -> &mut Self {
        if let Some(place) = &diagnostic.place {
            self.push(DIM, "  at ").line(PLAIN, place.to_string());
        }
        for line in diagnostic.notes.iter().flat_map(|note| note.lines()) {
            self.line(PLAIN, format!("  {line}"));
        }
        if let Some(hint) = &diagnostic.hint {
            self.push(BOLD, "  hint: ").line(PLAIN, hint);
        }
        self
    }

    pub fn notes(&mut self, indent: &str, notes: &[String]) -> &mut Self {
        for note in notes {
            self.push(WARN, format!("{indent}note: ")).line(PLAIN, note);
        }
        self
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
