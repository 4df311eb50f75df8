//! What Jinja says to the user: `log`, `print` and `exceptions`.

use super::context::NodeContext;
use crate::diagnostic::{Diagnostic, Result};
use crate::jinja::{Args, Object, Value};
use crate::secret;

/// Records a message. In the parse pass it is dropped, since rendering the node will log it again.
fn say(context: &NodeContext, message: String) -> Value {
    if let Some(run) = context.run() {
        run.recorded.lock().messages.push(secret::scrub(message));
    }
    "".into()
}

pub(super) fn print(context: &NodeContext, args: &Args) -> Result<Value> {
    Ok(say(context, args.required(0, "msg")?.to_string()))
}

pub(super) fn log(context: &NodeContext, args: &Args) -> Result<Value> {
    if args.flag(1, "info", false) {
        print(context, args)
    } else {
        Ok("".into())
    }
}

pub(super) fn try_or_compiler_error(args: &Args) -> Result<Value> {
    let message = args.required(0, "message_if_exception")?;
    args.required(1, "func")?
        .call(&args.skip(2))
        .map_err(|_| raised(&message.to_string()))
}

/// The first line is the message, and the others are notes.
fn raised(text: &str) -> Diagnostic {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let error = Diagnostic::project(lines.next().unwrap_or("a macro raised an error"));
    lines.fold(error, Diagnostic::note)
}

pub(super) struct Exceptions(pub NodeContext);

impl Object for Exceptions {
    fn type_name(&self) -> &'static str {
        "exceptions"
    }

    fn has_method(&self, name: &str) -> bool {
        [
            "warn",
            "raise_",
            "missing_",
            "relation_wrong_type",
            "column_type_missing",
        ]
        .iter()
        .any(|start| name.starts_with(start))
    }

    fn method(&self, name: &str, args: &Args) -> Result<Option<Value>> {
        match (name, args.optional_text(0, "msg").unwrap_or_default()) {
            _ if !self.has_method(name) => Ok(None),
            (_, message) if name.starts_with("warn") => {
                Ok(Some(say(&self.0, format!("warning: {}", message.trim()))))
            }
            (
                "raise_compiler_error" | "raise_database_error" | "raise_not_implemented",
                message,
            ) => Err(raised(&message)),
            (_, subject) => Err(raised(&format!(
                "{}: {subject}",
                name.trim_start_matches("raise_").replace('_', " ")
            ))),
        }
    }
}
