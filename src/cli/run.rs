//! `highwater run`, `test` and `build`

use std::path::PathBuf;
use std::time::Instant;

use super::Exit;
use super::console::Console;
use super::flags::{Allow, EventRange, Select, Write};
use super::page::{BOLD, DIM, PLAIN, Page, WARN, plain};
use super::progress::Printer;
use crate::diagnostic::Result;
use crate::execute::Options;
use crate::ops::run::plan::{self, Role, RunPlan};
use crate::ops::run::{self, Request, RunReport, Task};
use crate::ops::{Status, Workspace, test};
use crate::project::NodeKind;
use crate::words::elapsed;

/// How many failing rows `--show` prints for a test.
const SHOWN_ROWS: u64 = 20;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater run -s +fct_orders\n  highwater build --full-refresh --select tag:weekly_full --yes"
)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Rebuild incremental models from their full select
    #[arg(short, long, env = crate::project::dbt_variable("FULL_REFRESH"), hide_env_values = true, value_parser = clap::builder::FalseyValueParser::new())]
    full_refresh: bool,
    /// Fully refresh these models, although they say full_refresh: false
    #[arg(long, value_delimiter = ',', value_name = "MODELS")]
    force_refresh: Vec<String>,
    #[command(flatten)]
    range: EventRange,
    #[command(flatten)]
    write: Write,
    #[command(flatten)]
    allow: Allow,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater test -s fct_orders --show")]
pub struct TestArgs {
    #[command(flatten)]
    common: Common,
    /// Print the first rows that fail each test
    #[arg(long)]
    show: bool,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    select: Select,
    /// Start nothing more after a failure
    #[arg(short = 'x', long)]
    fail_fast: bool,
    /// Hand what is not native to dbt: the one on PATH, or the one named
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "dbt", value_name = "DBT")]
    with_dbt: Option<PathBuf>,
}

impl Common {
    fn into_request(self, task: Task, options: Options) -> Request {
        Request {
            task,
            selection: self.select.into(),
            options,
            fail_fast: self.fail_fast,
            dbt: self.with_dbt,
        }
    }
}

impl Args {
    pub fn request(self, task: Task) -> Result<Request> {
        let Self {
            common,
            full_refresh,
            force_refresh,
            range,
            write,
            allow,
        } = self;
        let options = Options {
            full_refresh,
            force_refresh,
            event_times: range.times()?,
            ..allow.over(write.options())
        };
        Ok(common.into_request(task, options))
    }
}

pub fn run(args: Args, task: Task, console: &Console) -> Result<Exit> {
    let (yes, full_refresh) = (args.write.yes, args.full_refresh);
    let request = args.request(task)?;
    if request.refreshes() {
        console.require_consent("a full refresh", yes)?;
    }
    let workspace = console.open(
        if task == Task::Build { "build" } else { "run" },
        full_refresh,
    )?;
    if request.refreshes() && !yes {
        console.confirm(&plan_page(
            &workspace,
            &plan::plan(&workspace, &request, &console.cancel)?,
        ))?;
    }
    let report = execute(&workspace, &request, console)?;
    Ok(Exit::fault_if(
        report.has_failure() || console.cancel.is_cancelled(),
    ))
}

pub fn test(args: TestArgs, console: &Console) -> Result<Exit> {
    let workspace = console.open("test", false)?;
    let request = args.common.into_request(Task::Test, Options::default());
    let report = execute(&workspace, &request, console)?;
    let has_rows = |name: &str| {
        report.results.iter().any(|result| {
            result.name == name && matches!(result.status, Status::Fail | Status::Warn)
        })
    };
    for id in request.nodes(&workspace)?.into_iter().filter(|_| args.show) {
        let node = &workspace.project()[id];
        if node.kind == NodeKind::Test && has_rows(&node.name) {
            let reply = test::failing_rows(
                &workspace,
                &workspace.session(&console.cancel)?,
                id,
                SHOWN_ROWS,
            )?;
            console.print(
                Page::default()
                    .line(BOLD, format!("\n{}", node.name))
                    .reply("  ", &reply),
            );
        }
    }
    Ok(Exit::fault_if(
        report.has_failure() || console.cancel.is_cancelled(),
    ))
}

fn execute(workspace: &Workspace, request: &Request, console: &Console) -> Result<RunReport> {
    let clock = Instant::now();
    let report = run::run(workspace, request, &Printer::new(console), &console.cancel)?;
    console.emit(&report, |page| {
        page.notes("", &report.notes);
        if !report.results.is_empty() {
            page.line(
                DIM,
                format!(
                    "{} in {}",
                    report.tally(),
                    elapsed(clock.elapsed().as_secs_f64())
                ),
            );
        }
    });
    Ok(report)
}

fn plan_page(workspace: &Workspace, plan: &RunPlan) -> Page {
    let mut page = Page::default();
    let target = &workspace.project().target;
    page.push(
        BOLD,
        format!(
            "FULL REFRESH on {} ({}.{})",
            target.name, target.database, target.schema
        ),
    )
    .line(DIM, "  Nothing has been changed yet.");
    let rows = plan.steps.iter().map(|step| match step.role {
        Role::Selected => vec![
            plain("[x]"),
            (BOLD, step.name.clone()),
            plain(step.action()),
            plain(step.reason()),
        ],
        _ => vec![
            plain("[ ]"),
            plain(&step.name),
            (WARN, "not selected".into()),
            plain(step.reason()),
        ],
    });
    page.table("  ", &[], rows.collect());
    for note in plan.notes() {
        page.line(PLAIN, format!("  {note}"));
    }
    page
}
