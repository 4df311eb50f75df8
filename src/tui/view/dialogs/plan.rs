//! The plan of a write, and what it takes to confirm it.

use ratatui::layout::Rect;

use super::super::canvas::{Canvas, after, row};
use super::super::footer::{hint, spinner};
use super::super::header::badge;
use super::super::line::{Line, line, muted, plain, spaces};
use super::super::page::Page;
use super::{Dialog, MOST_LISTED};
use crate::tui::action::Action;
use crate::tui::state::{App, Gate, Hit, Layer, PlanDialog, Scroll};
use crate::tui::theme::Role;
use crate::tui::work::{Item, Lane, Request};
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
    let (gate, body) = (app.gate(plan), &mut dialog.body);
    body.row(Line::default());
    match &plan.proposal {
        None => {}
        Some(Err(error)) => _ = body.error(error),
        Some(Ok(proposal)) => {
            for (at, text) in proposal.lines.iter().enumerate() {
                match (at, text.strip_prefix("note: ")) {
                    (0, _) => body.prose(Role::Strong, 0, text),
                    (_, Some(note)) => body.notes(0, [&note.to_owned()]),
                    _ => body.prose(
                        if text.trim_start().starts_with("DELETE") {
                            Role::Warning
                        } else {
                            Role::Text
                        },
                        0,
                        text,
                    ),
                };
            }
            if proposal.lines.is_empty() || !plan.choices().is_empty() {
                write_items(
                    body.gap(),
                    &proposal.items,
                    layer.cursor,
                    proposal.lines.is_empty(),
                );
            }
            body.gap();
            proposal
                .notes
                .iter()
                .for_each(|note| _ = body.text(muted(note)));
            let changed = app
                .site
                .as_ref()
                .and_then(|site| site.checkout.as_ref())
                .map_or(0, |checkout| checkout.changed);
            if changed > 0 && !matches!(proposal.request, Request::Undo { .. }) {
                body.text(line(
                    Role::Warning,
                    format!("The project has {}.", count(changed, "uncommitted file")),
                ));
            }
            let mut command = Page::new(body.width);
            command.command(0, &super::super::command_text(app, &proposal.commands));
            // A long selection would push the plan itself out of view.
            let place = if command.lines.len() <= 3 {
                &mut dialog.foot
            } else {
                &mut dialog.body
            };
            place.lines.append(&mut command.lines);
        }
    }
    if plan.proposal.is_some() {
        dialog.body.gap();
        dialog.foot.gap();
    }
    let subject = plan.ready().map_or("", |proposal| &proposal.subject);
    let seconds = app
        .jobs
        .started(Lane::Plan)
        .map_or(0.0, |started| app.seconds_since(started));
    dialog.foot.text(match gate {
        Gate::Planning => spinner(app).then(
            Role::Muted,
            format!(
                "planning{}",
                if seconds < 1.0 {
                    String::new()
                } else {
                    format!(", {}", elapsed(seconds))
                }
            ),
        ),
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
    });
    let (scroll, _, foot) = dialog.draw(canvas, area, layer.scroll);
    if gate == Gate::Key {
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
    scroll
}

/// With `has_all` false, only those that can be ticked.
fn write_items(page: &mut Page, items: &[Item], cursor: usize, has_all: bool) {
    let (all, fixed) = (items.len(), if has_all { MOST_LISTED } else { 0 });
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
    let (name, action) = (
        widest(|item| &item.name).min(page.width / 2),
        widest(|item| &item.action),
    );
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
