//! The plan of a write, and what it takes to confirm it.

use ratatui::layout::Rect;

use super::super::canvas::{Canvas, after, row};
use super::super::footer::{hint, spinner};
use super::super::header::badge;
use super::super::line::{Line, line, muted, plain, spaces};
use super::super::page::Page;
use super::{Dialog, MAX_LISTED};
use crate::tui::action::Action;
use crate::tui::state::{App, Gate, Hit, Layer, PlanDialog, Scroll};
use crate::tui::theme::Role;
use crate::tui::work::{Item, Lane, Request, WritePlan};
use crate::words::{count, elapsed};

/// A box for a write: its name, and the target in its own colour.
pub fn framed(area: Rect, app: &App, request: &Request) -> Dialog {
    let place = app
        .workspace()
        .map(|workspace| &workspace.project().target)
        .map(|target| format!(" {}.{}", target.database, target.schema));
    let title = line(Role::Strong, format!("{} ", request.title()))
        .and(badge(app))
        .then(Role::Text, place.unwrap_or_default());
    let is_production = app.site.as_ref().is_some_and(|site| site.is_production);
    Dialog {
        border: if is_production {
            Role::Bad
        } else {
            Role::Accent
        },
        ..Dialog::new(area, 116, title)
    }
}

pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    app: &App,
    plan: &PlanDialog,
    layer: &Layer,
) -> Scroll {
    let mut dialog = framed(
        area,
        app,
        plan.ready()
            .map_or(&plan.intent.request, |proposal| &proposal.request),
    );
    dialog.aside = muted("Nothing has been changed yet.");
    let gate = app.gate(plan);
    let body = &mut dialog.body;
    body.row(Line::default());
    match &plan.proposal {
        None => {}
        Some(Err(error)) => {
            body.error(error);
        }
        Some(Ok(proposal)) => {
            write_summary(body, &proposal.lines);
            if proposal.lines.is_empty() || !plan.choices().is_empty() {
                write_items(
                    body.gap(),
                    &proposal.items,
                    layer.cursor,
                    proposal.lines.is_empty(),
                );
            }
            write_notes(body.gap(), app, proposal);
            write_command(&mut dialog, app, proposal);
        }
    }
    if plan.proposal.is_some() {
        dialog.body.gap();
        dialog.foot.gap();
    }
    dialog.foot.text(gate_prompt(app, plan, gate));
    let (scroll, _, foot) = dialog.draw(canvas, area, layer.scroll);
    if gate == Gate::Key {
        draw_buttons(canvas, foot, app, plan);
    }
    scroll
}

fn write_summary(page: &mut Page, lines: &[String]) {
    for (at, text) in lines.iter().enumerate() {
        if at == 0 {
            page.prose(Role::Strong, 0, text);
        } else if let Some(note) = text.strip_prefix("note: ") {
            page.notes(0, [&note.to_owned()]);
        } else if text.trim_start().starts_with("DELETE") {
            page.prose(Role::Warning, 0, text);
        } else {
            page.prose(Role::Text, 0, text);
        }
    }
}

fn write_notes(page: &mut Page, app: &App, proposal: &WritePlan) {
    for note in &proposal.notes {
        page.text(muted(note));
    }
    let checkout = app.site.as_ref().and_then(|site| site.checkout.as_ref());
    let changed = checkout.map_or(0, |checkout| checkout.changed);
    if changed > 0 && !matches!(proposal.request, Request::Undo { .. }) {
        let warning = format!("The project has {}.", count(changed, "uncommitted file"));
        page.text(line(Role::Warning, warning));
    }
}

fn write_command(dialog: &mut Dialog, app: &App, proposal: &WritePlan) {
    let mut command = Page::new(dialog.body.width);
    command.command(0, &super::super::command_text(app, &proposal.commands));
    // A long command scrolls with the body, since in the foot it would push the plan out of view.
    let page = if command.lines.len() <= 3 {
        &mut dialog.foot
    } else {
        &mut dialog.body
    };
    page.lines.append(&mut command.lines);
}

/// Says what the user must do, or wait for, before the write can start.
fn gate_prompt(app: &App, plan: &PlanDialog, gate: Gate) -> Line {
    let subject = plan.ready().map_or("", |proposal| &proposal.subject);
    let seconds = app
        .jobs
        .started(Lane::Plan)
        .map_or(0.0, |started| app.seconds_since(started));
    match gate {
        Gate::Planning if seconds < 1.0 => spinner(app).then(Role::Muted, "planning"),
        Gate::Planning => spinner(app).then(Role::Muted, format!("planning, {}", elapsed(seconds))),
        Gate::Closed => hint(app, Action::Back, "closes this; nothing is written"),
        Gate::Locked => line(Role::Warning, "This production target is locked.  ").and(hint(
            app,
            Action::Lock,
            "unlocks it",
        )),
        Gate::Name => {
            let role = if plan.typed == subject {
                Role::Good
            } else if subject.starts_with(&plan.typed) {
                Role::Strong
            } else {
                Role::Bad
            };
            plain("Type ")
                .then(Role::Strong, subject)
                .then(Role::Text, " to go on: ")
                .then(role, &plan.typed)
                .then(Role::Key, "▏")
        }
        Gate::Key => Line::default(),
    }
}

fn draw_buttons(canvas: &mut Canvas, foot: Rect, app: &App, plan: &PlanDialog) {
    let button = |label: String, is_focused| {
        if is_focused {
            line(Role::Target, format!("▸ {label}  "))
        } else {
            plain(format!("[ {label} ]"))
        }
    };
    let last = row(foot, usize::from(foot.height).saturating_sub(1));
    let rest = canvas.button(
        last,
        &button("Cancel".into(), !plan.is_on_go),
        Hit::Action(Action::Back),
    );
    let go = format!("Go on ({})", app.keymap().shown(Action::Confirm));
    canvas.button(
        after(rest, 3),
        &button(go, plan.is_on_go),
        Hit::Action(Action::Confirm),
    );
}

/// Lists the plan's items. Unless `has_all` is set, only those with a checkbox are listed.
fn write_items(page: &mut Page, items: &[Item], cursor: usize, has_all: bool) {
    let all = items.len();
    let fixed = if has_all { MAX_LISTED } else { 0 };
    let items: Vec<_> = items
        .iter()
        .enumerate()
        .filter(|(at, item)| *at < fixed || item.tick.is_some())
        .map(|(_, item)| item)
        .collect();
    let widest = |text: fn(&Item) -> &String| {
        items
            .iter()
            .map(|item| plain(text(item)).width())
            .max()
            .unwrap_or(0)
    };
    let name = widest(|item| &item.name).min(page.width / 2);
    let action = widest(|item| &item.action);
    let has_ticks = items.iter().any(|item| item.tick.is_some());
    for item in &items {
        let lead = match item.tick {
            Some(is_ticked) => page
                .choice(cursor)
                .then(Role::Key, if is_ticked { "[x] " } else { "[ ] " }),
            None if has_ticks => muted("   •  "),
            None => Line::default(),
        };
        let role = if item.is_warning {
            Role::Warning
        } else {
            Role::Text
        };
        let lead = lead
            .and(line(Role::Strong, &item.name).left(name))
            .and(spaces(2))
            .and(line(role, &item.action).left(if action > 0 { action + 2 } else { 0 }));
        if lead.width() > page.width / 2 && lead.width() + plain(&item.reason).width() > page.width
        {
            page.row(lead)
                .text(spaces(8).then(Role::Muted, &item.reason));
        } else {
            page.item(lead, muted(&item.reason));
        }
    }
    if has_all && all > items.len() {
        page.row(muted(format!(
            "and {}",
            count((all - items.len()) as u64, "more model")
        )));
    }
}
