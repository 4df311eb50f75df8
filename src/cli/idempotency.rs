//! `highwater idempotency`

use super::console::Console;
use super::exit::Exit;
use super::flags::Select;
use super::page::{BAD, GOOD, PLAIN, Page};
use super::triage::{Diagnosis, report};
use crate::diagnostic::{Diagnostic, Result};
use crate::ops::idempotency::{self, Idempotency};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater idempotency -s fct_orders")]
pub struct Args {
    #[command(flatten)]
    select: Select,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", false)?;
    console.takes_no_threads();
    let ids = workspace.incremental_models(&args.select.into())?;
    // One at a time, since each holds two copies of its table. A failure to connect is the
    // command's, not a model's.
    let try_model = |&id| {
        workspace
            .session(&console.cancel)
            .map(drop)
            .map(|()| idempotency::idempotency(&workspace, id, &console.cancel))
    };
    Ok(report(
        console,
        &ids.iter().map(try_model).collect::<Result<Vec<_>>>()?,
    ))
}

impl Diagnosis for Idempotency {
    fn name(&self) -> &str {
        &self.name
    }

    fn error(&self) -> Option<&Diagnostic> {
        self.error.as_ref()
    }

    fn is_fault(&self) -> bool {
        self.idempotent == Some(false)
    }

    fn write(&self, page: &mut Page) {
        let (style, verdict) = if self.is_fault() {
            (BAD, "not idempotent")
        } else {
            (GOOD, "idempotent")
        };
        page.push(style, verdict)
            .line(PLAIN, format!(": {}", self.summary()))
            .notes("  ", &self.notes);
    }
}
