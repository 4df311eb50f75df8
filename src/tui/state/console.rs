//! The SQL console: a read-only query on the selected model, and its rows.

use crossterm::event::{KeyCode, KeyEvent};
use itertools::Itertools;
use ratatui_textarea::{CursorMove, TextArea};

use super::overlay::step;
use super::{App, Overlay, Scroll};
use crate::diagnostic::Result;
use crate::ops::query::Rows;
use crate::secret::scrub;
use crate::tui::action::{Action, Scope};
use crate::tui::key::Key;
use crate::tui::work::{Lane, Task};
use crate::words::printable;

#[derive(Default)]
pub struct Console {
    pub editor: TextArea<'static>,
    pub result: Option<Result<Rows>>,
    pub is_on_rows: bool,
    pub scroll: Scroll,
    pub first_column: usize,
    /// The initial text, to tell whether the user has edited it.
    opened_with: String,
}

/// Sanitises text for a text area, which does not go through `Line`.
pub fn editable(text: &str) -> String {
    printable(&scrub(text.replace("\r\n", "\n").replace('\r', "\n"))).replace('\t', "    ")
}

impl Console {
    pub fn text(&self) -> String {
        self.editor.lines().join("\n")
    }

    pub fn take(&mut self, result: Result<Rows>) {
        self.result = Some(result);
        self.scroll = Scroll::default();
        self.first_column = 0;
    }

    /// The user's own query, if there is one.
    pub fn draft(&self) -> Option<String> {
        Some(self.text()).filter(|text| *text != self.opened_with && !text.trim().is_empty())
    }
}

impl App {
    pub(super) fn open_console(&mut self, sql: &str) {
        if self.console.text() != sql {
            self.abandon(Lane::Console);
            let opened_with = editable(sql.trim());
            self.console = Console {
                editor: opened_with.split('\n').collect(),
                opened_with,
                ..Console::default()
            };
            // The cursor starts at the end of a short query, ready to extend it, and at the top of
            // a long one.
            if self.console.editor.lines().len() <= 5 {
                self.console.editor.move_cursor(CursorMove::Bottom);
                self.console.editor.move_cursor(CursorMove::End);
            }
        }
        self.show(Overlay::Console);
    }

    pub(super) fn press_in_console(&mut self, key: Key) {
        let is_typing = !self.console.is_on_rows && key.typed().is_some();
        let action = if is_typing {
            None
        } else {
            self.keymap().action(Scope::Console, key)
        };
        let is_command = |action: &Action| {
            self.console.is_on_rows
                || step(*action, 1).is_none()
                    && !matches!(action, Action::Left | Action::Right | Action::Open)
        };
        match action.filter(is_command) {
            Some(action) => self.act(action),
            None if self.console.is_on_rows => {}
            None if key.code == KeyCode::Enter && self.console.is_after_semicolon() => {
                self.act(Action::RunQuery)
            }
            None => drop(self.console.editor.input(KeyEvent::from(key))),
        }
    }

    pub(super) fn act_in_console(&mut self, action: Action) {
        let console = &mut self.console;
        let reply = console
            .result
            .as_ref()
            .and_then(|result| result.as_ref().ok())
            .map(|rows| &rows.reply);
        match (action, reply) {
            (Action::SwitchPane, _) => console.is_on_rows ^= true,
            (Action::Left, _) => console.first_column = console.first_column.saturating_sub(1),
            (Action::Right, Some(reply)) => {
                console.first_column =
                    (console.first_column + 1).min(reply.fields.len().saturating_sub(1))
            }
            (Action::CopyResult, Some(reply)) => {
                let header = reply.fields.iter().map(|field| &field.name).join("\t");
                let cell = |cell: &Option<String>| {
                    cell.as_deref()
                        .unwrap_or_default()
                        .replace(['\t', '\n'], " ")
                };
                let rows = reply.rows.iter().map(|row| row.iter().map(cell).join("\t"));
                let text = std::iter::once(header).chain(rows).join("\n");
                self.copy("the rows", &text);
            }
            (Action::RunQuery, _) => {
                let (Some(workspace), Some(row)) = (self.workspace().cloned(), self.list.current())
                else {
                    return;
                };
                self.start(
                    Lane::Console,
                    Task::Query {
                        workspace,
                        model: row.model.id,
                        text: self.console.text(),
                    },
                );
            }
            _ => {
                if let Some(step) = step(action, console.scroll.height) {
                    console.scroll.by(step);
                }
            }
        }
    }
}

impl Console {
    fn is_after_semicolon(&self) -> bool {
        let lines = self.editor.lines();
        let cursor = self.editor.cursor();
        cursor.0 + 1 == lines.len()
            && lines
                .last()
                .is_some_and(|last| last.ends_with(';') && cursor.1 == last.chars().count())
    }
}
