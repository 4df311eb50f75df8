//! `highwater lateness`

use super::console::Console;
use super::exit::Exit;
use super::flags::Select;
use super::page::{DIM, PLAIN, Page, WARN, plain};
use super::triage::{Diagnosis, report};
use crate::bars::bar;
use crate::diagnostic::{Diagnostic, Result};
use crate::ops::lateness::{self, Bar, Lateness, Request};
use crate::plan::list;
use crate::words::grouped;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  highwater lateness -s fct_orders\n  \
    highwater lateness -s fct_orders --event-column ordered_at --load-column _loaded_at")]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// When a row's event happened [default: found in the model's input]
    #[arg(long, alias = "event-time", value_name = "COL")]
    event_column: Option<String>,
    /// When a row was loaded [default: the source's loaded_at_field, or found by its name]
    #[arg(long, alias = "loaded-at", value_name = "COL")]
    load_column: Option<String>,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let workspace = console.open("run", false)?;
    let ids = workspace.incremental_models(&args.select.into())?;
    let request = Request {
        event_column: args.event_column,
        load_column: args.load_column,
    };
    let measure = |session: &_, &id: &_| lateness::lateness(&workspace, session, id, &request);
    Ok(report(
        console,
        &workspace.in_parallel(&ids, &console.cancel, measure)?,
    ))
}

impl Diagnosis for Lateness {
    fn name(&self) -> &str {
        &self.name
    }

    fn error(&self) -> Option<&Diagnostic> {
        self.error.as_ref()
    }

    fn is_fault(&self) -> bool {
        self.is_too_short()
    }

    fn write(&self, page: &mut Page) {
        let lines = self.lines();
        page.line(PLAIN, lines.first().map_or("", String::as_str));
        let most = self.histogram.iter().map(|bar| bar.rows).max().unwrap_or(0);
        let row = |one: &Bar| {
            let holds = |at: Option<i64>| {
                at.is_some_and(|at| {
                    at >= one.from_seconds && one.to_seconds.is_none_or(|to| at < to)
                })
            };
            let marks = [
                ("window ends", self.window_seconds),
                ("p99", self.p99_seconds),
            ]
            .into_iter()
            .filter(|(_, at)| holds(*at));
            let style = if self
                .window_seconds
                .is_some_and(|window| one.from_seconds >= window)
            {
                WARN
            } else {
                PLAIN
            };
            vec![
                plain(one.label()),
                plain(format!("{:>1$}", grouped(one.rows), grouped(most).len())),
                (style, bar(one.rows, most, 40)),
                (DIM, list(marks.map(|(mark, _)| mark))),
            ]
        };
        page.table("    ", &[], self.histogram.iter().map(row).collect());
        for line in lines.iter().skip(1) {
            page.line(PLAIN, format!("  {line}"));
        }
    }
}
