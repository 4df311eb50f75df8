//! The changes that `doctor --fix` would make to the project's files.

use ratatui::layout::Rect;

use super::super::footer::spinner;
use super::super::line::{Line, line, muted, plain, spaces};
use super::super::page::Page;
use super::Dialog;
use crate::ops::doctor::patch::{FileChange, Patch};
use crate::tui::state::App;
use crate::tui::theme::Role;
use crate::words::count;

pub fn patch(area: Rect, app: &App, patch: Option<&Patch>) -> Dialog {
    let mut dialog = Dialog::new(area, 140, line(Role::Strong, "Fix the model's files"));
    let Some(patch) = patch else {
        dialog
            .body
            .text(spinner(app).then(Role::Muted, "trying the fixes"));
        return dialog;
    };
    dialog.aside = muted(count(patch.files.len() as u64, "file"));
    for model in &patch.models {
        dialog.body.text(line(Role::Strong, &model.name));
        for text in model.lines() {
            dialog.body.item(spaces(2), plain(text));
        }
        if let Some(error) = &model.error {
            dialog.body.error(error);
        }
    }
    if patch.files.is_empty() {
        dialog.body.gap().text(plain("No finding has a safe fix."));
    }
    for change in &patch.files {
        write_diff(&mut dialog.body, change);
    }
    let names: Vec<_> = patch
        .models
        .iter()
        .map(|model| model.name.as_str())
        .collect();
    dialog.foot.row(Line::default()).text(muted(format!(
        "$ highwater doctor --fix -s {}",
        names.join(" ")
    )));
    dialog
}

fn write_diff(page: &mut Page, change: &FileChange) {
    page.gap().text(line(Role::Heading, &*change.file));
    for text in change.diff.lines() {
        let role = match text.chars().next() {
            Some('+') => Role::Good,
            Some('-') => Role::Bad,
            _ => Role::Muted,
        };
        page.code_line(Line::default(), line(role, text));
    }
}
