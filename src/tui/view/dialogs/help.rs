//! Every key, from the table of actions, in as many columns as fit.

use itertools::Itertools;
use ratatui::layout::Rect;

use super::super::line::{Line, line, muted, plain};
use super::Dialog;
use crate::tui::action::{Entry, Group, TABLE};
use crate::tui::state::App;
use crate::tui::theme::Role;

const COLUMN: usize = 56;
const KEYS: usize = 12;

pub fn help(area: Rect, app: &App) -> Dialog {
    let columns = (usize::from(area.width.saturating_sub(4)) / COLUMN).clamp(1, 3);
    let mut dialog = Dialog::new(
        area,
        (columns * COLUMN + 4) as u16,
        line(Role::Strong, "Keys"),
    );
    dialog.aside = muted(concat!("highwater ", env!("CARGO_PKG_VERSION")));
    let group = |(group, entries): &(Group, &[Entry])| {
        let entry = |entry: &Entry| {
            let keys = app
                .keymap()
                .keys(entry.action)
                .map(|key| key.to_string())
                .join(" ");
            let keys = if keys.is_empty() {
                app.keymap().shown(entry.action)
            } else {
                keys
            };
            let help = if app.why_not(entry.action).is_some() {
                muted(entry.help)
            } else {
                plain(entry.help)
            };
            line(Role::Key, keys)
                .right(KEYS)
                .then(Role::Text, "  ")
                .and(help)
        };
        [line(Role::Heading, group.title())]
            .into_iter()
            .chain(entries.iter().map(entry))
            .chain([Line::default()])
            .collect::<Vec<_>>()
    };
    let mut stacks = vec![Vec::new(); columns];
    for lines in TABLE.iter().map(group) {
        if let Some(shortest) = stacks.iter_mut().min_by_key(|stack| stack.len()) {
            shortest.extend(lines);
        }
    }
    for at in 0..stacks.iter().map(Vec::len).max().unwrap_or(1) - 1 {
        let cells = stacks.iter().map(|stack| {
            stack
                .get(at)
                .cloned()
                .unwrap_or_default()
                .left(dialog.body.width / columns)
        });
        let row = Line::joined(cells, "");
        dialog.body.row(row);
    }
    dialog
}
