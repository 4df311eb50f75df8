//! `highwater doctor`

use super::console::{Console, Models};
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
use super::triage::write_fix;
use crate::diagnostic::Result;
use crate::ops::doctor::{self, Examined, Level};
use crate::plan::list;
use crate::words::count;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater doctor\n  highwater doctor --offline -s tag:nightly\n\n\
    A model silences a rule with meta: {highwater: {ignore: [no-lookback]}}"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Judge the files alone: no database and no secrets
    #[arg(long)]
    offline: bool,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", false)?;
    let ids = workspace.incremental_models(&args.select.into())?;
    let models = doctor::examine_all(&workspace, &ids, args.offline, &console.cancel)?;
    console.emit(&Models { models: &models }, |page| {
        models.iter().for_each(|model| write_model(page, model));
        let total = |level: Level| {
            count(
                models.iter().map(|model| model.count(level) as u64).sum(),
                level.name(),
            )
        };
        let totals = list([Level::Error, Level::Warning, Level::Note].map(total));
        page.line(
            DIM,
            format!(
                "{}: {totals}",
                count(models.len() as u64, "incremental model")
            ),
        );
        let mut name_those = |label: &str, wanted: fn(&Examined) -> bool| {
            let names = list(
                models
                    .iter()
                    .filter(|model| wanted(model))
                    .map(|model| &model.name),
            );
            if !names.is_empty() && models.len() > 1 {
                page.push(BOLD, label).line(PLAIN, names);
            }
        };
        name_those("Can lose or duplicate rows: ", Examined::has_error);
        name_those(
            "Hold the only copy of their history: ",
            Examined::holds_only_copy,
        );
    });
    Ok(Exit::fault_if(models.iter().any(Examined::has_error)))
}

fn write_model(page: &mut Page, model: &Examined) {
    let is_clean = model.findings.is_empty() && model.error.is_none();
    page.push(BOLD, &model.name)
        .line(GOOD, if is_clean { "  clean" } else { "" });
    if let Some(error) = &model.error {
        page.diagnostic(BAD, "  error", error);
    }
    for finding in &model.findings {
        let style = match finding.level {
            Level::Error => BAD,
            Level::Warning => WARN,
            Level::Note => DIM,
        };
        page.push(
            style,
            format!("  {:8} {}", finding.level.name(), finding.name),
        )
        .line(DIM, format!("  {}", finding.place));
        page.line(PLAIN, format!("           {}", finding.message));
        match &finding.command {
            Some(command) => write_fix(page, "           ", Some(command)),
            None => drop(page.push(DIM, "           fix: ").line(PLAIN, &finding.fix)),
        }
    }
    page.notes("  ", &model.notes).line(PLAIN, "");
}
