//! `highwater`, with no command

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use itertools::Itertools;

use super::console::Console;
use super::exit::Exit;
use super::{dedupe, repair, run, undo};
use crate::diagnostic::{Diagnostic, Result};
use crate::ops::Workspace;
use crate::ops::run::Task;
use crate::ops::write_plan::WriteCommand;
use crate::tui::{self, Launch};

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

pub fn parse_command(line: &str, workspace: &Workspace) -> Result<WriteCommand> {
    let words = shell_words::split(line).map_err(|error| Diagnostic::usage(error.to_string()))?;
    let words = words.iter().skip_while(|word| *word == "highwater");
    let typed = Typed::try_parse_from(words).map_err(usage_error)?;
    let open = &workspace.project().target.name;
    if let Some(other) = typed.target.filter(|target| target != open) {
        return Err(Diagnostic::usage(format!(
            "the target that is open is `{open}`, not `{other}`"
        ))
        .hint("switch to it first"));
    }
    match typed.command {
        Write::Run(args) => args.request(Task::Run).map(WriteCommand::Run),
        Write::Build(args) => args.request(Task::Build).map(WriteCommand::Run),
        Write::Repair(args) => args.command(workspace),
        Write::Dedupe(args) => args.command(workspace),
        Write::Undo(args) => args.command(workspace),
    }
}

/// clap's message as a diagnostic. `--help` comes as an error too.
fn usage_error(error: clap::Error) -> Diagnostic {
    let text = error.to_string();
    let (message, rest) = text.split_once('\n').unwrap_or((&text, ""));
    let problem = Diagnostic::usage(message.trim_start_matches("error: "));
    if matches!(
        error.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        return problem.note(rest.trim());
    }
    // The rest of the first paragraph says what is missing, and the usage follows it.
    let missing = rest.lines().take_while(|line| !line.is_empty()).join("\n");
    problem.note(missing.trim()).hint("--help lists the flags")
}
