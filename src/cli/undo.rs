//! `highwater undo`

use super::console::Console;
use super::exit::Exit;
use super::flags::Write;
use super::write::plan_and_apply;
use crate::diagnostic::Result;
use crate::ops::Workspace;
use crate::ops::write_plan::{WriteCommand, allow};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  highwater undo fct_orders")]
pub struct Args {
    /// The model's name
    model: String,
    /// Go back to before this operation of `history`, in place of the last
    #[arg(long, value_name = "ID")]
    operation: Option<String>,
    /// Restore a copy that has lost rows, or that is read through a Snowflake policy
    #[arg(long)]
    allow_loss: bool,
    #[command(flatten)]
    write: Write,
}

impl Args {
    pub fn command(self, workspace: &Workspace) -> Result<WriteCommand> {
        let project = workspace.project();
        let model = project[project.find_model(&self.model)?].name.clone();
        let mut options = self.write.options();
        if self.allow_loss {
            allow(&mut options.allow_loss, &model);
        }
        Ok(WriteCommand::Undo {
            model,
            operation: self.operation,
            options,
        })
    }
}

pub fn run(args: Args, console: &Console) -> Result<Exit> {
    let yes = args.write.yes;
    console.require_consent("undo", yes)?;
    let workspace = console.open("run", false)?;
    console.takes_no_threads();
    plan_and_apply(&workspace, args.command(&workspace)?, yes, console)
}
