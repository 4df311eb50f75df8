//! `highwater`, with no command

use clap::{Parser, Subcommand};

use super::console::Console;
use super::{Exit, dedupe, repair, run, undo};
use crate::diagnostic::{Diagnostic, Result};
use crate::ops::run::Task;
use crate::ops::{Workspace, fix};
use crate::tui::work::Request;
use crate::tui::{self, Launch};

#[derive(clap::Args, Clone, Default)]
#[group(id = "ui")]
#[command(next_help_heading = "Terminal UI")]
pub struct Args {
    /// Open it so that nothing can be written
    #[arg(long)]
    pub read_only: bool,
    /// terminal, dark, light, high-contrast, or one of your own
    #[arg(long, value_name = "NAME")]
    pub theme: Option<String>,
}

pub fn run(console: &Console) -> Result<Exit> {
    let global = &console.global;
    if console.is_json() {
        return Err(Diagnostic::usage("--output json needs a command")
            .hint("try `highwater status --output json`"));
    }
    tui::run(Launch {
        options: global.load_options("run", false),
        state_dir: global.state_dir.clone(),
        threads: global.threads.map(usize::from),
        is_read_only: global.ui.read_only,
        theme: global.ui.theme.clone(),
        parse_command,
    })?;
    Ok(Exit::Clean)
}

/// A line typed in the UI. It stays on the project and the target that are open.
#[derive(Parser)]
#[command(
    name = "highwater",
    no_binary_name = true,
    disable_help_subcommand = true
)]
struct Typed {
    #[command(subcommand)]
    command: Write,
    #[arg(short, long, global = true)]
    target: Option<String>,
}

#[derive(Subcommand)]
enum Write {
    Run(run::Args),
    Build(run::Args),
    #[command(alias = "backfill")]
    Repair(repair::Args),
    Dedupe(dedupe::Args),
    Undo(undo::Args),
}

pub fn parse_command(line: &str, workspace: &Workspace) -> Result<Request> {
    let words = shell_words::split(line).map_err(|error| Diagnostic::usage(error.to_string()))?;
    let words = words.iter().skip_while(|word| *word == "highwater");
    let typed = Typed::try_parse_from(words).map_err(|error| {
        let text = error.to_string();
        let (message, rest) = text.split_once('\n').unwrap_or((&text, ""));
        let problem = Diagnostic::usage(message.trim_start_matches("error: "));
        // After a mistake, its first paragraph says what is missing, and the usage follows.
        match error.use_stderr() && text.starts_with("error") {
            true => problem
                .note(
                    rest.split("\n\n")
                        .next()
                        .filter(|_| !rest.starts_with('\n'))
                        .unwrap_or_default()
                        .trim(),
                )
                .hint("--help lists the flags"),
            false => problem.note(rest.trim()),
        }
    })?;
    let open = &workspace.project().target.name;
    if let Some(other) = typed.target.filter(|target| target != open) {
        return Err(Diagnostic::usage(format!(
            "the target that is open is `{open}`, not `{other}`"
        ))
        .hint("switch to it first"));
    }
    Ok(match typed.command {
        Write::Run(args) => Request::Run(args.request(Task::Run)?),
        Write::Build(args) => Request::Run(args.request(Task::Build)?),
        Write::Repair(args) => Request::of(
            workspace.project(),
            fix::Action::Repair(args.request(workspace)?),
        ),
        Write::Dedupe(args) => Request::of(
            workspace.project(),
            fix::Action::Dedupe(args.request(workspace)?),
        ),
        Write::Undo(args) => Request::Undo {
            options: args.options(),
            model: args.model,
            operation: args.operation,
        },
    })
}
