//! The top line: which project, which target, and how fresh the screen is.

use ratatui::layout::Rect;

use super::canvas::{Canvas, inset};
use super::line::{Line, line, muted, plain};
use super::target_role;
use crate::tui::state::App;
use crate::tui::theme::Role;

/// The target's name on its colour. Production is also said in words.
pub fn badge(app: &App) -> Line {
    let Some(target_info) = &app.target_info else {
        return Line::default();
    };
    let name = &target_info.workspace.project().target.name;
    let text = match (target_info.is_production, name.to_uppercase()) {
        (true, upper) if upper.contains("PROD") => upper,
        (true, _) => format!("PROD {name}"),
        (false, _) => name.clone(),
    };
    line(target_role(app), format!(" {text} "))
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App) {
    let area = inset(area);
    let Some(target_info) = &app.target_info else {
        canvas.put(area, &line(Role::Strong, "highwater"));
        return;
    };
    let project = target_info.workspace.project();
    let target = &project.target;
    let lock = match (
        app.launch.is_read_only,
        target_info.is_production,
        target_info.is_unlocked,
    ) {
        (true, ..) => line(Role::Warning, "read-only"),
        (_, true, true) => line(Role::Bad, "UNLOCKED"),
        (_, true, false) => plain("locked"),
        _ => Line::default(),
    };
    let freshness = match (&target_info.outage, target_info.read_at) {
        (Some(_), _) => line(Role::Bad, "OFFLINE"),
        (None, Some(at)) if at.as_second() / 86_400 == app.now.as_second() / 86_400 => {
            muted(at.strftime("read %H:%M:%S UTC").to_string())
        }
        (None, Some(at)) => line(
            Role::Warning,
            at.strftime("read %Y-%m-%d %H:%M UTC").to_string(),
        ),
        (None, None) => muted("not read yet"),
    };
    let user = target
        .value()
        .attribute("user")
        .filter(|user| !user.is_nothing())
        .map(|user| format!("as {user}"));
    let checkout = target_info.checkout.as_ref().map(|checkout| {
        line(
            if checkout.changed > 0 {
                Role::Warning
            } else {
                Role::Muted
            },
            checkout.to_string(),
        )
    });
    // Each part with its priority. The lowest are dropped first when the line is too narrow.
    let parts = [
        (4, line(Role::Strong, &project.name)),
        (6, badge(app)),
        (5, lock),
        (1, muted(target.dialect.name())),
        (3, plain(format!("{}.{}", target.database, target.schema))),
        (0, muted(user.unwrap_or_default())),
        (2, checkout.unwrap_or_default()),
    ];
    let width = usize::from(area.width);
    let with = |least| {
        Line::joined(
            parts
                .iter()
                .filter(|(stays, _)| *stays >= least)
                .map(|(_, part)| part.clone()),
            "  ",
        )
    };
    let fitting = (0..5)
        .map(with)
        .find(|left| left.width() + freshness.width() + 2 <= width);
    canvas.put(
        area,
        &fitting.unwrap_or_else(|| with(5)).beside(freshness, width),
    );
}
