//! `highwater doctor`

use anstyle::Style;
use itertools::Itertools;
use serde::Serialize;

use super::console::{Console, Models};
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN, plain};
use super::triage::write_fix;
use crate::diagnostic::Result;
use crate::ops::doctor::patch::{self, Patch};
use crate::ops::doctor::{self, Examined, Finding, Level, Verdict};
use crate::words::count;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater doctor\n  highwater doctor --offline -s tag:nightly\n  highwater doctor --fix -s fct_orders\n\n\
    A model silences a rule with meta: {highwater: {ignore: [no-lookback]}}"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Judge the files alone: no database and no secrets
    #[arg(long)]
    offline: bool,
    /// List every finding, also those that are otherwise only counted
    #[arg(long, conflicts_with = "fix")]
    all: bool,
    /// Show the safe fixes as a diff of the project's files, and apply them on confirmation
    #[arg(long)]
    fix: bool,
    /// Apply the fixes without asking
    #[arg(short, long, requires = "fix")]
    yes: bool,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", false)?;
    let ids = workspace.incremental_models(&args.select.into())?;
    if args.fix {
        let patch = patch::propose(&workspace, &ids, args.offline, &console.cancel)?;
        return fix(&patch, args.yes, console);
    }
    let models = doctor::examine_all(&workspace, &ids, args.offline, &console.cancel)?;
    let lists_habits = args.all || models.len() == 1;
    console.emit(&Models { models: &models }, |page| {
        for model in &models {
            write_model(page, model, lists_habits);
        }
        if !lists_habits {
            write_habits(page, &models);
        }
        write_summary(page, &models);
    });
    Ok(Exit::fault_if(models.iter().any(Examined::has_error)))
}

fn style_of(level: Level) -> Style {
    match level {
        Level::Error => BAD,
        Level::Warning => WARN,
        Level::Note => DIM,
    }
}

fn write_model(page: &mut Page, model: &Examined, lists_habits: bool) {
    let findings: Vec<_> = model
        .findings
        .iter()
        .filter(|finding| lists_habits || !finding.is_habit())
        .collect();
    if !lists_habits && findings.is_empty() && model.notes.is_empty() && model.error.is_none() {
        return;
    }
    page.push(BOLD, &model.name);
    match (model.verdict, &model.reason) {
        (Verdict::Unsound, _) => page.line(BAD, "  unsound"),
        (Verdict::SoundIf, _) => page.line(DIM, "  sound if its assumptions hold"),
        (Verdict::Unknown, Some(reason)) => page.line(DIM, format!("  unknown: {reason}")),
        (Verdict::Unknown, None) => page.line(DIM, "  unknown"),
    };
    if let Some(error) = &model.error {
        page.diagnostic(BAD, "  error", error);
    }
    for finding in findings {
        write_finding(page, finding);
    }
    page.notes("  ", &model.notes).line(PLAIN, "");
}

fn write_finding(page: &mut Page, finding: &Finding) {
    const INDENT: &str = "           ";
    page.push(
        style_of(finding.level),
        format!("  {:8} {}", finding.level.name(), finding.rule),
    )
    .line(DIM, format!("  {}", finding.place))
    .line(PLAIN, format!("{INDENT}{}", finding.message));
    if finding.command.is_some() {
        write_fix(page, INDENT, finding.command.as_ref());
    } else {
        page.push(DIM, format!("{INDENT}fix: "))
            .line(PLAIN, &finding.fix);
    }
}

fn write_habits(page: &mut Page, models: &[Examined]) {
    let findings = models.iter().flat_map(|model| &model.findings);
    let rules = findings
        .filter(|finding| finding.is_habit())
        .map(|finding| finding.rule);
    let counted = rules.sorted().dedup_with_count().map(|(models, rule)| {
        vec![
            (style_of(rule.level()), rule.to_string()),
            plain(count(models as u64, "model")),
            (DIM, rule.habit().unwrap_or_default().to_owned()),
        ]
    });
    let rows: Vec<_> = counted.collect();
    if !rows.is_empty() {
        page.push(BOLD, "Across the project")
            .line(DIM, "  (--all lists each model)");
        page.table("  ", &[], rows).line(PLAIN, "");
    }
}

fn write_summary(page: &mut Page, models: &[Examined]) {
    let verdicts = [Verdict::Unsound, Verdict::SoundIf, Verdict::Unknown].map(|verdict| {
        let label = match verdict {
            Verdict::SoundIf => "sound under assumptions".into(),
            other => other.to_string(),
        };
        format!(
            "{} {label}",
            models
                .iter()
                .filter(|model| model.verdict == verdict)
                .count()
        )
    });
    page.line(
        DIM,
        format!(
            "{}: {}",
            count(models.len() as u64, "incremental model"),
            verdicts.join(", ")
        ),
    );
    if models.len() > 1 {
        write_names(
            page,
            "Can lose or duplicate rows: ",
            models,
            Examined::has_error,
        );
        write_names(
            page,
            "Hold the only copy of their history: ",
            models,
            Examined::holds_only_copy,
        );
    }
    if models.iter().any(Examined::may_be_fixable) {
        page.line(DIM, "Add --fix to see which findings can be fixed safely.");
    }
}

fn write_names(
    page: &mut Page,
    label: &str,
    models: &[Examined],
    is_wanted: fn(&Examined) -> bool,
) {
    let names = models
        .iter()
        .filter(|model| is_wanted(model))
        .map(|model| &model.name)
        .join(", ");
    if !names.is_empty() {
        page.push(BOLD, label).line(PLAIN, names);
    }
}

#[derive(Serialize)]
struct Fixed<'a> {
    #[serde(flatten)]
    patch: &'a Patch,
    applied: bool,
}

fn fix(patch: &Patch, yes: bool, console: &Console) -> Result<Exit> {
    let mut shown = Page::default();
    write_patch(&mut shown, patch);
    console.print(&shown);
    let has_changes = !patch.files.is_empty();
    if has_changes {
        console.require_consent("applying the fixes", yes)?;
        if !yes {
            console.confirm(&Page::default())?;
        }
        patch.apply()?;
    }
    console.emit(&Fixed { patch, applied: has_changes }, |page| {
        if has_changes {
            page.line(GOOD, format!("Changed {}.", count(patch.files.len() as u64, "file")));
            page.line(DIM, "Stored rows stay as they are. `highwater drift` shows whether any need a repair.");
        } else {
            page.line(PLAIN, "No finding has a safe fix, so no file was changed.");
        }
    });
    Ok(Exit::fault_if(patch.leaves_errors()))
}

fn write_patch(page: &mut Page, patch: &Patch) {
    for change in &patch.files {
        page.line(BOLD, format!("--- a/{0}\n+++ b/{0}", change.file));
        for line in change.diff.lines() {
            let style = match line.chars().next() {
                Some('+') => GOOD,
                Some('-') => BAD,
                _ => DIM,
            };
            page.line(style, line);
        }
        page.line(PLAIN, "");
    }
    for model in patch
        .models
        .iter()
        .filter(|model| !model.lines().is_empty() || model.error.is_some())
    {
        page.line(BOLD, &model.name);
        if let Some(error) = &model.error {
            page.diagnostic(BAD, "  error", error);
        }
        for line in model.lines() {
            page.line(PLAIN, format!("  {line}"));
        }
    }
}
