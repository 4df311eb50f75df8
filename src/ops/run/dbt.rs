//! Hands a node that is not native to the user's dbt, and streams what it says.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{Listener, Request};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::ops::Workspace;
use crate::project::{Node, NodeKind};
use crate::warehouse::Cancel;

/// Two dbt processes would share one `target` folder, so they take turns.
#[derive(Default)]
pub(super) struct Dbt(Mutex<()>);

impl Dbt {
    pub fn run(
        &self,
        program: &Path,
        workspace: &Workspace,
        node: &Node,
        request: &Request,
        listener: &dyn Listener,
        cancel: &Cancel,
    ) -> Result<String> {
        let _turn = self.0.lock();
        let cannot_start = |error: io::Error| {
            Diagnostic::new(
                Kind::NotNative,
                format!("cannot start {}: {error}", program.display()),
            )
            .hint("name your dbt with --with-dbt=PATH")
        };
        let (output, writer) = io::pipe().map_err(cannot_start)?;
        let mut command = command(program, workspace, node, request);
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone().map_err(cannot_start)?)
            .stderr(writer);
        let mut child = command.spawn().map_err(cannot_start)?;
        // The command holds the pipe's other end, and the reader would never see it close.
        drop(command);
        let status = std::thread::scope(|scope| {
            scope.spawn(|| {
                BufReader::new(output)
                    .split(b'\n')
                    .map_while(io::Result::ok)
                    .for_each(|line| listener.output("dbt", &String::from_utf8_lossy(&line)))
            });
            loop {
                if let Some(status) = child.try_wait()? {
                    return Ok(status);
                }
                if cancel.is_cancelled() {
                    // On an interrupt, dbt cancels its own statements.
                    kill_process(Pid::from_child(&child), Signal::INT)?;
                    return child.wait();
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        cancel.check()?;
        match status.map_err(cannot_start)? {
            status if status.success() => Ok("built by dbt".into()),
            status => Err(
                Diagnostic::new(Kind::Database, format!("dbt failed ({status})"))
                    .hint("its output says why"),
            ),
        }
    }
}

fn command(program: &Path, workspace: &Workspace, node: &Node, request: &Request) -> Command {
    let (project, options) = (workspace.project(), &workspace.options);
    let verb = match node.kind {
        NodeKind::Seed => "seed",
        NodeKind::Snapshot => "snapshot",
        NodeKind::Test | NodeKind::UnitTest => "test",
        NodeKind::Model => "run",
        _ => "build",
    };
    // dbt looks for profiles in its working folder, so it runs in the project's, and paths must hold from there.
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut command = Command::new(if program.components().count() > 1 {
        absolute(program)
    } else {
        program.to_owned()
    });
    command.current_dir(&project.root);
    // These would lead dbt to another project, or to a full refresh that nobody confirmed.
    for variable in [
        "DBT_PROJECT_DIR",
        "DBT_ENGINE_PROJECT_DIR",
        "DBT_FULL_REFRESH",
        "DBT_ENGINE_FULL_REFRESH",
    ] {
        command.env_remove(variable);
    }
    let only = format!(
        "fqn:{},resource_type:{}",
        crate::plan::joined(&node.fqn, "."),
        node.kind.name()
    );
    command.args([
        verb,
        "--no-use-colors",
        "--indirect-selection",
        "empty",
        "--select",
        &only,
    ]);
    command.args([
        "--profile",
        &project.target.profile,
        "--target",
        &project.target.name,
    ]);
    if let Some(folder) = &options.profiles_dir {
        command.arg("--profiles-dir").arg(absolute(folder));
    }
    command.args(options.vars.iter().flat_map(|vars| ["--vars", vars]));
    if request.options.full_refresh && matches!(node.kind, NodeKind::Seed | NodeKind::Model) {
        command.arg("--full-refresh");
    }
    command
}
