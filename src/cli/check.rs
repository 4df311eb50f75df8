//! `highwater check`

use super::console::{Console, Models};
use super::exit::Exit;
use super::flags::{EventRange, Select};
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page, WARN};
use crate::diagnostic::Result;
use crate::execute::Options;
use crate::guard::key_label;
use crate::ops::check::{self, Checked, CheckedGrain, Request, Sample, Verdict};
use crate::words::{bytes, grouped};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater check\n  highwater check -s fct_orders --by order_id,shop"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Look for duplicates of these columns, in place of the model's key and tests
    #[arg(long, value_name = "COLS")]
    by: Vec<String>,
    /// Foresee a full refresh
    #[arg(short, long)]
    full_refresh: bool,
    #[command(flatten)]
    range: EventRange,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", args.full_refresh)?;
    let by = super::triage::columns(&args.by, workspace.dialect());
    let options = Options {
        full_refresh: args.full_refresh,
        event_times: args.range.times()?,
        ..Options::default()
    };
    let ids = workspace.incremental_models(&args.select.into())?;
    let models = check::check_all(&workspace, &ids, &Request { by, options }, &console.cancel)?;
    console.emit(&Models { models: &models }, |page| {
        if models.is_empty() {
            page.line(DIM, "no incremental models");
        }
        models.iter().for_each(|model| write_model(page, model));
    });
    Ok(Exit::fault_if(
        models.iter().any(|model| model.verdict != Verdict::Clean),
    ))
}

fn write_model(page: &mut Page, model: &Checked) {
    page.push(BOLD, format!("{}  ", model.name));
    if let Some(error) = &model.error {
        page.diagnostic(BAD, "error", error);
        return;
    }
    let (style, verdict) = match model.verdict {
        Verdict::Clean => (GOOD, "clean"),
        Verdict::Refused => (BAD, "refused"),
        _ => (BAD, "duplicates"),
    };
    page.line(style, verdict);
    if let Some(summary) = model.summary() {
        page.line(PLAIN, format!("  {summary}"));
    }
    if let Some(size) = model.bytes_to_scan {
        page.line(PLAIN, format!("  the select scans {}", bytes(size)));
    }
    model
        .grains
        .iter()
        .for_each(|grain| write_grain(page, grain));
    if let Some(refusal) = &model.refusal {
        page.diagnostic(WARN, "  the run would be refused", refusal);
    }
    page.notes("  ", &model.notes);
}

fn write_grain(page: &mut Page, grain: &CheckedGrain) {
    let found = &grain.duplicates;
    if !found.any() {
        page.line(DIM, format!("  {} is unique", found.grain.label()));
        return;
    }
    let [in_batch, in_table, after_run] =
        [found.in_batch, found.in_table, found.after_run].map(grouped);
    page.line(
        WARN,
        format!(
            "  repeated values of {}: {in_batch} in the batch, {in_table} in the table, {after_run} after the run",
            found.grain.label()
        ),
    );
    for key in &found.keys {
        page.line(
            PLAIN,
            format!(
                "    {}: {} now, {} afterwards",
                key_label(found, key),
                crate::words::count(key.in_table, "row"),
                key.after_run
            ),
        );
    }
    grain
        .sample
        .iter()
        .for_each(|sample| write_sample(page, sample));
    if let Some(cause) = &grain.likely_cause {
        page.line(PLAIN, format!("  likely cause: {cause}"));
    }
}

/// The rows side by side, with a star on each column that they differ in.
fn write_sample(page: &mut Page, sample: &Sample) {
    let header: Vec<_> = std::iter::once("")
        .chain(sample.rows.iter().map(|row| row.from))
        .collect();
    let rows = sample.columns.iter().enumerate().map(|(column, name)| {
        let (style, mark) = if sample.differs_in(column) {
            (WARN, '*')
        } else {
            (PLAIN, ' ')
        };
        let values = sample.rows.iter().map(|row| {
            (
                style,
                row.values
                    .get(column)
                    .cloned()
                    .flatten()
                    .unwrap_or_else(|| "NULL".into()),
            )
        });
        std::iter::once((style, format!("{mark} {name}")))
            .chain(values)
            .collect()
    });
    page.table("    ", &header, rows.collect());
}
