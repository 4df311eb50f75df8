//! `highwater history`

use super::console::{Console, Models};
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, BOLD, DIM, GOOD, plain};
use crate::diagnostic::Result;
use crate::ops::history::history;
use crate::time::short_instant;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater history fct_orders --last 50")]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// How many operations of each model to list, besides those that can be undone
    #[arg(long, value_name = "N", default_value_t = 10)]
    last: usize,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("list", false)?;
    console.takes_no_threads();
    let mut models = history(
        &workspace,
        &workspace.incremental_models(&args.select.into())?,
        &console.cancel,
    )?;
    for model in &mut models {
        let mut position = 0..;
        model
            .operations
            .retain(|past| position.next() < Some(args.last) || past.undo.is_some());
    }
    console.emit(&Models { models: &models }, |page| {
        let mut all: Vec<_> = models
            .iter()
            .flat_map(|model| model.operations.iter().map(|past| (&model.name, past)))
            .collect();
        all.sort_by_key(|(_, past)| std::cmp::Reverse(past.entry.at));
        let rows = all.iter().map(|(name, past)| {
            let entry = &past.entry;
            vec![
                plain(short_instant(entry.at)),
                (DIM, entry.operation_id.clone()),
                (BOLD, name.to_string()),
                plain(entry.operation.name()),
                (
                    if entry.status.is_failure() { BAD } else { GOOD },
                    entry.status.name().into(),
                ),
                plain(past.undo.as_ref().map_or("-".into(), |kept| kept.label())),
                plain(&entry.message),
            ]
        });
        if all.is_empty() {
            page.line(DIM, "no operations yet");
        } else {
            page.table(
                "",
                &[
                    "WHEN (UTC)",
                    "ID",
                    "MODEL",
                    "OPERATION",
                    "STATUS",
                    "UNDO",
                    "RESULT",
                ],
                rows.collect(),
            );
        }
    });
    Ok(Exit::Clean)
}
