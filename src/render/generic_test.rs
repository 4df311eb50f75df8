//! A generic test's select: its macro, called with its rendered arguments.

use serde_json::Value as Json;

use super::context::call;
use super::macros::DBT;
use crate::diagnostic::{Diagnostic, Result};
use crate::jinja::{self, Args, Context, Value};
use crate::project::{GenericTest, Node, Reference};

pub(super) const BUILT_IN: [&str; 4] = ["unique", "not_null", "accepted_values", "relationships"];

pub(super) fn select(context: &dyn Context, node: &Node, test: &GenericTest) -> Result<String> {
    let name = format!("test_{}", test.name);
    let found = match test.namespace.as_deref() {
        Some(package) => context
            .lookup(package)
            .and_then(|namespace| namespace.attribute(&name)),
        None => context.lookup(&name),
    };
    let found = found.ok_or_else(|| {
        let package = test
            .namespace
            .as_ref()
            .filter(|package| *package != DBT)
            .map(|package| format!("{package}."));
        Diagnostic::project(format!(
            "there is no generic test `{}{}`",
            package.unwrap_or_default(),
            test.name
        ))
        .hint("check the spelling; if it comes from a package, run `dbt deps`")
        .suggest(&test.name, BUILT_IN)
    })?;
    let table = match node.references.first() {
        Some(Reference::Source { source, table }) => {
            call(context, "source", [source.into(), table.into()])?
        }
        Some(Reference::Ref {
            name,
            version: None,
            ..
        }) => call(context, "ref", [name.into()])?,
        Some(versioned) => {
            jinja::render_native(&format!("{{{{ {versioned} }}}}"), &node.place, context)?
        }
        None => Value::None,
    };
    let mut args = arguments(context, node, test)?
        .with("model", call(context, "get_where_subquery", [table])?);
    if let Some(column) = &test.column {
        args = args.with("column_name", column);
    }
    Ok(found.call(&args)?.to_string())
}

pub(super) fn arguments<'a>(
    context: &'a dyn Context,
    node: &Node,
    test: &GenericTest,
) -> Result<Args<'a>> {
    let mut args = Args::new(context, []);
    for (name, value) in &test.arguments {
        args = args.with(name, rendered(context, node, value)?);
    }
    Ok(args)
}

fn rendered(context: &dyn Context, node: &Node, value: &Json) -> Result<Value> {
    Ok(match value {
        Json::String(text) if is_bare_call(text) => {
            jinja::render_native(&format!("{{{{ {text} }}}}"), &node.place, context)?
        }
        Json::String(text) => jinja::render_native(text, &node.place, context)?,
        Json::Array(items) => items
            .iter()
            .map(|item| rendered(context, node, item))
            .collect::<Result<Vec<_>>>()?
            .into(),
        Json::Object(entries) => {
            let entries = entries
                .iter()
                .map(|(key, item)| Ok((key, rendered(context, node, item)?)));
            Value::dict(entries.collect::<Result<Vec<_>>>()?)
        }
        other => other.into(),
    })
}

/// `ref('users')` needs no braces round it.
fn is_bare_call(text: &str) -> bool {
    let called = text.split_once('(').map(|(name, _)| name.trim());
    matches!(called, Some("env_var" | "ref" | "var" | "source" | "doc"))
        && text.trim_end().ends_with(')')
}
