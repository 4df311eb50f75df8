//! Folders and processes that end with this process, even when it is killed.
//!
//! Each has a watchdog shell that blocks on a pipe. The kernel closes the pipe however this process
//! ends, and the shell then cleans up.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::failed;
use crate::diagnostic::{Diagnostic, Result};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A private temporary folder. It is removed once this value, and every process started in it, is
/// gone.
pub struct Scratch {
    path: PathBuf,
    /// The user and group of its files and processes, where they are not ours.
    owner: Option<(u32, u32)>,
    /// The write end of the cleaner's pipe. Every process started here holds a copy.
    in_use: Option<PipeWriter>,
    cleaner: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::create(&std::env::temp_dir(), None)
            .map_err(|error| failed("make a temporary folder", error))
    }

    /// For servers that will not run as root: root's folder and processes belong to `nobody`.
    pub fn unprivileged() -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Self::new();
        }
        let id = |flag| {
            let output = Command::new("id").args([flag, "nobody"]).output().ok()?;
            String::from_utf8_lossy(&output.stdout).trim().parse().ok()
        };
        let nobody = id("-u")
            .zip(id("-g"))
            .ok_or_else(|| failed("start a server as root", "there is no user `nobody`"))?;
        let temporary = std::env::temp_dir();
        let parent = if is_open_to_all(&temporary) {
            &temporary
        } else {
            Path::new("/tmp")
        };
        Self::create(parent, Some(nobody)).map_err(|error| failed("make a temporary folder", error))
    }

    fn create(parent: &Path, owner: Option<(u32, u32)>) -> io::Result<Self> {
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("highwater-")
            .permissions(private)
            .tempdir_in(parent)?;
        let (released, in_use) = io::pipe()?;
        let mut cleaner = shell("trap '' HUP INT TERM; cat; rm -rf -- \"$1\"");
        let cleaner = cleaner
            .arg(folder.path())
            .stdin(released)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let scratch = Self {
            path: folder.keep(),
            owner,
            in_use: Some(in_use),
            cleaner,
        };
        scratch.set_owner(&scratch.path)?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn set_owner(&self, path: &Path) -> io::Result<()> {
        self.owner
            .map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }

    /// Writes a file that only the folder's owner can read.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.path))
            .and_then(|()| std::fs::write(&path, text))
            .and_then(|()| std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)))
            .and_then(|()| self.set_owner(&path))
            .map_err(|error| failed(&format!("write {}", path.display()), error))
    }

    /// Starts a program in the folder. Drop the process before the folder, which waits for it.
    pub fn spawn(&self, program: &Path, arguments: &[&str]) -> Result<Process> {
        let name = program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let log = self.path.join(format!("{name}.log"));
        let start = || {
            // SIGQUIT is Postgres' immediate shutdown. SIGTERM follows for other programs, because
            // a shell's background jobs ignore SIGQUIT. Both go to the program's own process group.
            let mut command = shell(
                "ulimit -c 0; exec 3<&0 4>&1; { read -r _ <&3; kill -QUIT 0; kill 0; } & exec \"$@\" </dev/null >&2 3<&-",
            );
            let in_use = self
                .in_use
                .as_ref()
                .ok_or(io::ErrorKind::BrokenPipe)?
                .try_clone()?;
            command.arg(program).args(arguments).current_dir(&self.path);
            command
                .stdin(Stdio::piped())
                .stdout(in_use)
                .stderr(File::create(&log)?);
            if let Some((user, group)) = self.owner {
                command.uid(user).gid(group);
            }
            // Postgres' programs take defaults from these, and the user's are meant for another
            // server.
            for (variable, _) in std::env::vars_os()
                .filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"PG"))
            {
                command.env_remove(variable);
            }
            command.spawn()
        };
        let child = start().map_err(|error| failed(&format!("start {name}"), error))?;
        Ok(Process { name, log, child })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.in_use = None;
        self.cleaner.wait().ok();
    }
}

/// A shell in its own process group, so that Ctrl-C at the terminal does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]).process_group(0);
    command
}

pub(super) fn is_open_to_all(folder: &Path) -> bool {
    folder.ancestors().all(|above| {
        above
            .metadata()
            .is_ok_and(|metadata| metadata.permissions().mode() & 0o001 != 0)
    })
}

/// A child process that is stopped when this value is dropped.
pub struct Process {
    name: String,
    log: PathBuf,
    child: Child,
}

impl Process {
    pub fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_ready() {
            if !matches!(self.child.try_wait(), Ok(None)) || started.elapsed() > START_TIMEOUT {
                return Err(self.failure());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        // `wait` would close the pipe, which is the signal to stop.
        let _keep_running = self.child.stdin.take();
        if self.child.wait().is_ok_and(|status| status.success()) {
            Ok(())
        } else {
            Err(self.failure())
        }
    }

    fn failure(&self) -> Diagnostic {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().filter(|line| !line.is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(5)..];
        last.iter().fold(
            failed(&format!("start {}", self.name), "it stopped or hung"),
            |error, line| error.note(*line),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.stdin = None;
        self.child.wait().ok();
    }
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> Result<u16> {
    let address =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    Ok(address
        .map_err(|error| failed("find a free port", error))?
        .port())
}
