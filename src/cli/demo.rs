//! `highwater demo`

use std::ffi::OsString;

use clap::Parser;

use super::console::Console;
use super::page::{BOLD, DIM, Page};
use super::{Cli, Command, Exit, dispatch};
use crate::demo::Demo;
use crate::diagnostic::{Diagnostic, Result};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater demo\n  highwater demo check -s fct_refunds\n  highwater demo --shell"
)]
pub struct Args {
    /// Open a shell in the demo's project, where highwater, dbt and psql all reach its database
    #[arg(long, conflicts_with = "command")]
    shell: bool,
    /// A command to run on the demo, in place of the terminal UI
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    _ui: super::ui::Args,
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    // The same line without `demo`, so that a flag may stand anywhere in it.
    let mut line: Vec<_> = std::env::args_os()
        .filter(|word| word != "--shell")
        .collect();
    line.iter()
        .position(|word| word == "demo")
        .map(|at| line.remove(at));
    let Cli { command, global } = Cli::parse_from(line);
    if matches!(command, Some(Command::Demo(_))) {
        return Err(Diagnostic::usage("the demo cannot open another demo"));
    }
    if console.can_ask() {
        console.say(Page::default().line(
            DIM,
            "Starting a throwaway Postgres, and building the shop on it…",
        ));
    }
    let demo = Demo::start(&console.cancel)?;
    if args.shell {
        shell(&demo, console)
    } else {
        dispatch(command, &Console::new(global.aimed_at(&demo)))
    }
}

fn shell(demo: &Demo, console: &Console) -> Result<Exit> {
    console.say(Page::default().line(
        BOLD,
        "This shell is in the demo. Try `highwater ls`; `exit` removes it all.",
    ));
    let program = std::env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into());
    let mut shell = std::process::Command::new(&program);
    // These would lead a command to the user's own project or database.
    let is_foreign = |name: &OsString| {
        [&b"DBT_"[..], b"PG"]
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix))
    };
    shell
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !is_foreign(name)));
    shell
        .envs(demo.environment())
        .current_dir(demo.project_dir());
    let ended = shell.status().map_err(|error| {
        Diagnostic::usage(format!("cannot start {}: {error}", program.display()))
    })?;
    Ok(Exit::fault_if(!ended.success()))
}
