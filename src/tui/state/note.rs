//! An incident note in Markdown, from what the screen knows of the selected model.

use super::App;
use crate::ops::doctor::Level;
use crate::time::short_instant;
use crate::tui::work::{Reading, Topic};

impl App {
    pub(super) fn incident_note(&self) -> Option<String> {
        let site = self.site.as_ref()?;
        let row = self.list.current()?;
        let project = site.workspace.project();
        let model = &row.model;
        let state = row.state().map_or("not measured", |state| state.name());
        let checkout = site
            .checkout
            .as_ref()
            .map(|checkout| format!(", at `{checkout}`"))
            .unwrap_or_default();
        let mut lines = vec![
            format!("## `{}`: {state}\n", model.name),
            format!(
                "`{}` on target `{}` of {}{checkout}. Read at {} UTC.",
                model.relation,
                project.target.name,
                project.name,
                short_instant(site.read_at.unwrap_or(self.now))
            ),
        ];
        let mut section = |title: &str, items: Vec<String>| {
            lines.extend((!items.is_empty()).then(|| format!("\n{title}\n")));
            lines.extend(items.iter().map(|item| format!("- {item}")));
        };

        let key = if model.unique_key.is_empty() {
            "no key".into()
        } else {
            format!("key `{}`", model.unique_key.join(", "))
        };
        let shape = format!(
            "{}, {key}, window {}, watermark {}",
            model.strategy.name(),
            model.window.text,
            model.watermark.label()
        );
        let evidence = row
            .verdict
            .iter()
            .flat_map(|verdict| &verdict.evidence)
            .map(|evidence| {
                let place = evidence
                    .place
                    .as_ref()
                    .map(|place| format!(" (`{place}`)"))
                    .unwrap_or_default();
                format!("{}: {}{place}", evidence.label, evidence.text)
            });
        let summary = row
            .verdict
            .as_ref()
            .map_or("Its state is not known.", |verdict| &verdict.summary);
        section(
            &format!("**{summary}**"),
            [shape].into_iter().chain(evidence).collect(),
        );

        let measured = [Topic::Check, Topic::Gaps, Topic::Drift]
            .into_iter()
            .filter_map(|topic| match self.reading(topic)? {
                Reading::Check(checked) => Some(vec![format!("next run: {}", checked.summary()?)]),
                Reading::Gaps(gaps) if !gaps.is_clean() => Some(gaps.lines()),
                Reading::Drift(drift) => {
                    Some(vec![format!("against a rebuild: {}", drift.summary())])
                }
                _ => None,
            });
        section("### Measured", measured.flatten().collect());

        let risks = self
            .findings()
            .iter()
            .filter(|finding| finding.level != Level::Note);
        section(
            "### Risks",
            risks
                .map(|risk| {
                    format!(
                        "{} `{}`: {} (`{}`)",
                        risk.level.name(),
                        risk.name,
                        risk.message,
                        risk.place
                    )
                })
                .collect(),
        );

        let fixes = self.remedies().into_iter().map(|fix| {
            format!(
                "{}: `{}`",
                fix.label,
                fix.request.command_line().on(&site.workspace)
            )
        });
        section("### Fix", fixes.collect());

        let done = self
            .write
            .iter()
            .filter(|write| write.rows.contains_key(&model.name))
            .flat_map(|write| {
                let what = write.request.title().to_lowercase();
                write.reports().map(move |report| {
                    format!(
                        "{} UTC, {what} of `{}`: {}, {}",
                        short_instant(report.started),
                        report.name,
                        report.status.name(),
                        report.message
                    )
                })
            });
        section("### Done", done.collect());
        Some(lines.join("\n") + "\n")
    }
}
