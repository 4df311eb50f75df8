//! Opens the user's editor at a line. No shell sees the file's name.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::diagnostic::{Diagnostic, Result};

pub fn open(path: &Path, line: usize) -> Result<()> {
    let named = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok());
    let editor = named
        .into_iter()
        .find(|editor| !editor.trim().is_empty())
        .unwrap_or_else(|| "vi".into());
    let failed =
        |why: String| Diagnostic::usage(format!("the editor `{editor}` {why}")).hint("set $EDITOR");
    let words = shell_words::split(&editor)
        .map_err(|error| failed(format!("is not a command: {error}")))?;
    let (program, flags) = words
        .split_first()
        .ok_or_else(|| failed("is not a command".into()))?;
    // An absolute path cannot be taken for a flag.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let status = Command::new(program)
        .args(flags)
        .args(at_line(program, &path, line))
        .status();
    match status.map_err(|error| failed(format!("cannot start: {error}")))? {
        status if status.success() => Ok(()),
        status => Err(failed(format!("failed ({status})"))),
    }
}

fn at_line(program: &str, path: &Path, line: usize) -> Vec<OsString> {
    let mut with_line = OsString::from(path);
    with_line.push(format!(":{line}"));
    match program.rsplit('/').next().unwrap_or(program) {
        "code" | "codium" | "cursor" => vec!["--goto".into(), with_line],
        "subl" | "zed" | "hx" => vec![with_line],
        "idea" | "pycharm" => vec!["--line".into(), line.to_string().into(), path.into()],
        _ => vec![format!("+{line}").into(), path.into()],
    }
}
