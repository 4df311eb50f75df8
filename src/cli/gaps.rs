//! `highwater gaps`

use super::console::Console;
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, GOOD, PLAIN, Page};
use super::triage::{Diagnosis, Range, report, write_fix};
use crate::bars::{RISING, scaled};
use crate::diagnostic::{Diagnostic, Result};
use crate::ops::gaps::{self, Gaps, Request};

/// How many of the last periods are drawn.
const DRAWN: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  highwater gaps\n  \
        highwater gaps -s fct_orders --column ordered_at --from 2026-03-01 --period hour")]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    range: Range,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let request = Request {
        scope: args.range.scope()?,
        with_rebuild: false,
    };
    let workspace = console.open("run", false)?;
    let ids = workspace.incremental_models(&args.select.into())?;
    let count = |session: &_, &id: &_| gaps::gaps(&workspace, session, id, &request);
    Ok(report(
        console,
        &workspace.in_parallel(&ids, &console.cancel, count)?,
    ))
}

impl Diagnosis for Gaps {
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
        let lines = self.lines();
        page.line(
            if self.is_clean() { GOOD } else { BAD },
            lines.first().map_or("", String::as_str),
        );
        if !self.is_clean() {
            let drawn = &self.periods[self.periods.len().saturating_sub(DRAWN)..];
            let most = drawn.iter().map(|period| period.rows).max().unwrap_or(0);
            page.push(PLAIN, "  ");
            for period in drawn {
                let height = if period.rows == 0 {
                    "·"
                } else {
                    RISING[scaled(period.rows, most, 8)]
                };
                page.push(if period.mark.is_some() { BAD } else { PLAIN }, height);
            }
            page.line(PLAIN, "");
        }
        for line in lines.iter().skip(1) {
            page.line(PLAIN, format!("  {line}"));
        }
        write_fix(page.notes("  ", &self.notes), "  ", self.fix.as_ref());
    }
}
