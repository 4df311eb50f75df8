//! What the open tab offers to edit, to query and to copy.

use super::overlay::{Choice, Offer};
use super::{App, SqlView};
use crate::diagnostic::Place;
use crate::doctor::filter_place;
use crate::ops::command_line::CommandLine;
use crate::ops::config::config;
use crate::ops::doctor::Finding;
use crate::ops::write_plan::FixAction;
use crate::project::Node;
use crate::tui::action::Tab;
use crate::tui::theme::Role;
use crate::tui::work::{TabData, Topic};

/// Wraps rendered SQL in `{% raw %}` if the console would otherwise read its braces as Jinja.
pub fn verbatim(sql: &str) -> String {
    if crate::jinja::has_jinja(sql) {
        format!("{{% raw %}}\n{}\n{{% endraw %}}", sql.trim())
    } else {
        sql.to_owned()
    }
}

impl App {
    pub fn node(&self) -> Option<&Node> {
        Some(&self.workspace()?.project()[self.list.current()?.model.id])
    }

    pub fn tab_data(&self, topic: Topic) -> Option<&TabData> {
        self.tab_cache.ready(self.list.current()?.model.id, topic)
    }

    /// The columns that were tried as this model's key.
    pub fn tried_key(&self) -> &[String] {
        let current = self.list.current().map(|row| row.model.id);
        self.pane
            .by
            .as_ref()
            .filter(|(id, _)| Some(*id) == current)
            .map_or(&[], |(_, by)| by)
    }

    pub fn findings(&self) -> &[Finding] {
        if let Some(TabData::Findings(examined, _)) = self.tab_data(Topic::Findings) {
            &examined.findings
        } else {
            &[]
        }
    }

    /// The fixes that the fix key offers. On the Days tab, those for its gaps and drift. Otherwise
    /// the fix for the model's state, or if there is none, every known fix.
    pub fn fixes(&self) -> Vec<FixAction> {
        let Some((workspace, row)) = self.workspace().zip(self.list.current()) else {
            return Vec::new();
        };
        let fix_of = |topic| match self.tab_data(topic)? {
            TabData::Gaps(gaps) => gaps.fix.as_ref(),
            TabData::Drift(drift) => drift.fix.as_ref(),
            _ => None,
        };
        let mut fixes: Vec<_> = [Topic::Gaps, Topic::Drift]
            .into_iter()
            .filter_map(fix_of)
            .collect();
        let is_on_days = self.pane.tab == Tab::Days && !fixes.is_empty();
        if !is_on_days {
            let verdict = row.verdict.as_ref();
            if let Some(fix) = verdict.and_then(|verdict| verdict.fix.as_ref()) {
                return vec![fix.clone()];
            }
            fixes.extend(
                self.findings()
                    .iter()
                    .filter_map(|finding| finding.command.as_ref()),
            );
        }
        fixes
            .into_iter()
            .map(|fix| FixAction::of(workspace.project(), fix))
            .collect()
    }

    pub(super) fn places(&self) -> Vec<Offer> {
        let mut places: Vec<(String, Place)> = Vec::new();
        let Some(target_info) = &self.target_info else {
            return Vec::new();
        };
        let row = self.list.current();
        let errors = target_info
            .load_error
            .iter()
            .chain(row.and_then(|row| row.model.error.as_ref()))
            .chain(&target_info.workspace.project().errors);
        places
            .extend(errors.filter_map(|error| Some((error.message.clone(), error.place.clone()?))));
        if let Some((row, node)) = row.zip(self.node()) {
            if self.pane.tab == Tab::Config {
                let entries = config(&target_info.workspace, row.model.id)
                    .config
                    .into_iter();
                places.extend(entries.filter_map(|entry| {
                    Some((
                        entry.name,
                        Place {
                            file: entry.set.file?.into(),
                            line: entry.set.line,
                        },
                    ))
                }));
                places.extend(
                    node.properties
                        .clone()
                        .map(|place| ("description, tests".into(), place)),
                );
            }
            let filter = row
                .model
                .filter
                .as_ref()
                .map(|filter| filter_place(node, filter));
            if self.pane.tab == Tab::Why {
                let evidence = row.verdict.iter().flat_map(|verdict| &verdict.evidence);
                places.extend(evidence.filter_map(|evidence| {
                    Some((evidence.label.clone(), evidence.place.clone()?))
                }));
                places.extend(
                    self.findings()
                        .iter()
                        .map(|finding| (finding.rule.to_string(), finding.place.clone())),
                );
            }
            if places
                .iter()
                .all(|(_, place)| place.file != node.place.file)
            {
                places.push((
                    "the model".into(),
                    filter.unwrap_or_else(|| node.place.clone()),
                ));
            }
        } else {
            places.push(("the project".into(), Place::file("dbt_project.yml")));
        }
        // Each file is offered once, except on the Config tab, where each line is.
        let mut seen = std::collections::HashSet::new();
        places.retain(|(_, place)| {
            let line = if self.pane.tab == Tab::Config {
                place.line
            } else {
                None
            };
            seen.insert((place.file.clone(), line))
        });
        places
            .into_iter()
            .map(|(name, place)| Offer::new(name, place.to_string(), Choice::Edit(place)))
            .collect()
    }

    /// The SQL that the SQL tab shows.
    fn shown_sql(&self) -> Option<String> {
        match (
            self.pane.sql_view,
            self.tab_data(Topic::Select),
            self.tab_data(Topic::Statements),
        ) {
            (SqlView::File, ..) => Some(self.node()?.raw_sql.to_string()),
            (SqlView::Statements, _, Some(TabData::Statements(statements))) => {
                Some(statements.join(";\n\n") + ";")
            }
            (SqlView::Statements, ..) => None,
            (SqlView::Full, Some(TabData::Select(select)), _) => select.full.clone().ok(),
            (_, Some(TabData::Select(select)), _) => Some(select.incremental.clone()),
            _ => None,
        }
    }

    pub(super) fn queries(&self) -> Vec<Offer> {
        let mut queries: Vec<(&str, Option<String>)> = Vec::new();
        let of = |topic| match self.tab_data(topic)? {
            TabData::Check(checked) => checked.query.clone(),
            TabData::Gaps(gaps) => gaps.query.clone(),
            TabData::Lateness(lateness) => lateness.query.clone(),
            TabData::Drift(drift) => drift.query.clone(),
            _ => None,
        };
        match self.pane.tab {
            Tab::Sql if self.pane.sql_view != SqlView::Statements => {
                queries.push(("the select", self.shown_sql()))
            }
            Tab::Check => queries.push(("the dry run", of(Topic::Check))),
            Tab::Days => queries.extend([
                ("rows by period", of(Topic::Gaps)),
                ("delays", of(Topic::Lateness)),
                ("drift", of(Topic::Drift)),
            ]),
            _ => {}
        }
        let is_template = self.pane.tab == Tab::Sql && self.pane.sql_view == SqlView::File;
        let offer = |name: &str, sql: String| Offer::new(name, "", Choice::Query(sql));
        let used = queries.into_iter().filter_map(|(name, sql)| {
            Some(offer(
                name,
                if is_template { sql? } else { verbatim(&sql?) },
            ))
        });
        let mut offers: Vec<_> = used.collect();
        if offers.is_empty() {
            let watermark = self
                .list
                .current()
                .and_then(|row| row.model.watermark.stored_name.as_ref())
                .zip(self.workspace());
            let order = watermark.map(|(column, workspace)| {
                format!("\norder by {} desc", workspace.dialect().quote(column))
            });
            offers.push(offer(
                "the newest rows",
                format!(
                    "select * from {{{{ this }}}}{}\nlimit 100",
                    order.unwrap_or_default()
                ),
            ));
        }
        offers.splice(
            0..0,
            self.console
                .draft()
                .map(|draft| offer("your last query", draft)),
        );
        offers
    }

    /// The commands that give what the open tab shows.
    pub fn tab_commands(&self) -> Vec<CommandLine> {
        let Some(name) = self.node().map(|node| node.name.as_str()) else {
            return Vec::new();
        };
        let line = |verb| CommandLine::new([verb, name]);
        match (self.pane.tab, self.pane.sql_view) {
            (Tab::Why, _) => vec![line("status"), line("doctor")],
            (Tab::Sql, SqlView::Full) => vec![line("sql").words(["--full-refresh"])],
            (Tab::Sql, SqlView::Statements) => vec![line("sql").words(["--statements"])],
            (Tab::Sql, SqlView::Incremental) => vec![line("sql").words(["--incremental"])],
            (Tab::Sql, _) => Vec::new(),
            (Tab::Check, _) => vec![
                line("check").list("--by", self.tried_key()),
                line("test").words(["--show"]),
            ],
            (Tab::Config, _) => vec![line("config")],
            (Tab::Days, _) => vec![
                line("gaps").flag("--period", self.pane.period.map(|period| period.name())),
                line("lateness"),
                line("drift"),
            ],
            (Tab::Lineage, _) => vec![CommandLine::new(["status", "-s", &format!("+{name}+")])],
            (Tab::History, _) => vec![line("history")],
        }
    }

    /// The SQL that is shown, else the command of the fix, else that of the tab.
    pub(super) fn copy_from_tab(&mut self) {
        if self.pane.tab == Tab::Sql
            && let Some(sql) = self.shown_sql()
        {
            return self.copy("the SQL", sql.trim());
        }
        let fix = match self.pane.tab {
            Tab::Why | Tab::Days => self.fixes().into_iter().next(),
            _ => None,
        };
        match fix
            .map(|fix| fix.command.command_line())
            .or_else(|| self.tab_commands().into_iter().next())
        {
            Some(command) => self.copy_commands(&[command]),
            None => self.say(Role::Warning, "there is nothing to copy here"),
        }
    }
}
