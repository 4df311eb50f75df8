//! `highwater drift`

use super::console::Console;
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, DIM, GOOD, PLAIN, Page, plain};
use super::triage::{Compare, Diagnosis, report, write_fix};
use crate::diagnostic::{Diagnostic, Result};
use crate::ops::drift::{self, Drift};
use crate::words::grouped;

/// How many of the last periods are listed.
const LISTED: usize = 14;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater drift -s fct_orders\n  highwater drift -s fct_orders \
    --from 2026-03-01 --ignore-columns notes"
)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    compare: Compare,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", false)?;
    let request = args.compare.request(workspace.dialect())?;
    let ids = workspace.incremental_models(&args.select.into())?;
    let compare = |session: &_, &id: &_| drift::drift(&workspace, session, id, &request);
    Ok(report(
        console,
        &workspace.in_parallel(&ids, &console.cancel, compare)?,
    ))
}

impl Diagnosis for Drift {
    fn name(&self) -> &str {
        &self.name
    }

    fn error(&self) -> Option<&Diagnostic> {
        self.error.as_ref()
    }

    fn is_fault(&self) -> bool {
        !self.is_clean()
    }

    fn write(&self, page: &mut Page) {
        page.line(if self.is_clean() { GOOD } else { BAD }, self.summary());
        if let Some(column) = &self.column
            && !self.is_clean()
        {
            let cell = |rows| {
                if rows == 0 {
                    (DIM, "-".to_owned())
                } else {
                    plain(grouped(rows))
                }
            };
            let row = |(period, counts): (String, [u64; 3])| {
                [plain(period)]
                    .into_iter()
                    .chain(counts.map(cell))
                    .collect()
            };
            let rows = self.by_period(LISTED).into_iter().map(row);
            page.table(
                "  ",
                &[column, "missing", "changed", "extra"],
                rows.collect(),
            );
        }
        if !self.columns.is_empty() {
            page.line(PLAIN, format!("  changed in {}", self.changed_columns()));
        }
        write_fix(page.notes("  ", &self.notes), "  ", self.fix.as_ref());
    }
}
