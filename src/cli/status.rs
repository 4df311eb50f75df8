//! `highwater status`

use super::console::{Console, Models};
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN, plain};
use super::triage::write_fix;
use crate::diagnostic::Result;
use crate::ops::status::{self, Evidence, ModelStatus, State};
use crate::time::short_span;
use crate::words::count;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  highwater status\n  highwater status -s +fct_orders -t prod")]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Wait for slow tables, in place of a second for each
    #[arg(long)]
    patient: bool,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", false)?;
    let ids = workspace.incremental_models(&args.select.into())?;
    let models = status::status(&workspace, &ids, args.patient, &console.cancel)?;
    let (faulty, fine): (Vec<_>, Vec<_>) = models
        .iter()
        .partition(|status| status.state.needs_attention());
    console.emit(&Models { models: &models }, |page| {
        faulty.iter().for_each(|status| write_model(page, status));
        let row = |status: &&ModelStatus| match status.state {
            State::Ok => {
                let lag = status
                    .model
                    .lag_seconds
                    .map(|lag| format!("lag {}", short_span(lag.max(0))));
                vec![
                    (GOOD, "ok".into()),
                    plain(&status.model.name),
                    (DIM, lag.unwrap_or_default()),
                ]
            }
            state => vec![
                (DIM, state.name().into()),
                plain(&status.model.name),
                (DIM, status.summary.clone()),
            ],
        };
        page.table("", &[], fine.iter().map(row).collect());
        let needs = if faulty.len() == 1 { "needs" } else { "need" };
        page.line(
            DIM,
            format!(
                "{}: {} {needs} attention",
                count(models.len() as u64, "incremental model"),
                faulty.len()
            ),
        );
        if fine.iter().any(|status| status.timed_out) {
            page.line(DIM, "--patient waits for the slow ones");
        }
    });
    Ok(Exit::fault_if(!faulty.is_empty()))
}

fn write_model(page: &mut Page, status: &ModelStatus) {
    let style = if status.state == State::Upstream {
        WARN
    } else {
        BAD
    };
    page.push(style, status.state.name())
        .push(BOLD, format!("  {}", status.model.name))
        .line(PLAIN, format!("  {}", status.summary));
    for evidence in Evidence::aligned(&status.evidence) {
        let place = evidence
            .place
            .as_ref()
            .map(|place| format!("  {place}"))
            .unwrap_or_default();
        page.push(DIM, format!("  {}  ", evidence.label))
            .push(PLAIN, &evidence.text)
            .line(DIM, place);
    }
    write_fix(page, "  ", status.fix.as_ref());
    page.line(PLAIN, "");
}
