//! `highwater undo`

use super::Exit;
use super::console::Console;
use super::flags::Write;
use super::page::{PLAIN, Page};
use super::progress::Printer;
use crate::diagnostic::Result;
use crate::execute::Options;
use crate::guard::Allowance;
use crate::ops::run::{Listener, RunReport};
use crate::ops::undo;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater undo fct_orders")]
pub struct Args {
    /// The model's name
    pub model: String,
    /// Go back to before this operation of `history`, in place of the last
    #[arg(long, value_name = "ID")]
    pub operation: Option<String>,
    /// Snowflake: restore the rows although they are read through a policy, which may hide or mask some
    #[arg(long)]
    allow_loss: bool,
    #[command(flatten)]
    write: Write,
}

impl Args {
    pub fn options(&self) -> Options {
        let allow_loss = if self.allow_loss {
            Allowance::Everybody
        } else {
            Allowance::Nobody
        };
        Options {
            allow_loss,
            ..self.write.options()
        }
    }
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    console.require_consent("undo", args.write.yes)?;
    let workspace = console.open("run", false)?;
    console.takes_no_threads();
    let plan = undo::plan(
        &workspace,
        workspace.project().find_model(&args.model)?,
        args.operation.as_deref(),
        &console.cancel,
    )?;
    let mut page = Page::default();
    page.line(PLAIN, plan.lines().join("\n"));
    let notes: Vec<_> = plan
        .others
        .iter()
        .map(|other| {
            format!(
                "{other} was part of the same operation; `highwater undo {other}` takes it back too"
            )
        })
        .collect();
    if args.write.yes {
        console.say(&page)
    } else {
        console.confirm(&page)?
    }
    let printer = Printer::new(console);
    let options = args.options();
    let report = RunReport {
        results: undo::undo(&workspace, &[plan], &options, &printer, &console.cancel)?,
        notes,
    };
    report
        .results
        .iter()
        .for_each(|result| printer.finished(result));
    console.emit(&report, |page| {
        page.notes("", &report.notes);
    });
    Ok(Exit::fault_if(report.has_failure()))
}
