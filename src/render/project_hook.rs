//! `on-run-start` and `on-run-end`, and the `results` that the latter sees.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::rendering::{RenderTarget, Request};
use super::statement::Response;
use super::status::Status;
use super::{Hook, HookTime, Renderer, manifest::ManifestNode};
use crate::diagnostic::{Place, Result};
use crate::jinja::{Args, DateTime, Dict, Object, Value};
use crate::project::{Node, NodeId, NodeKind};

#[derive(Clone, Debug)]
pub struct ProjectHook {
    /// `shop-on-run-end-0`.
    pub name: String,
    pub place: Place,
    node: Arc<Node>,
}

/// How one node of a run ended.
#[derive(Clone, Debug)]
pub struct NodeResult {
    pub node: NodeId,
    pub status: Status,
    pub message: String,
    pub seconds: f64,
    /// For a test, the rows that failed.
    pub rows_affected: u64,
    pub started: Timestamp,
    pub finished: Timestamp,
}

impl ProjectHook {
    /// Not yet rendered.
    pub fn jinja(&self) -> &str {
        &self.node.raw_sql
    }
}

impl Renderer {
    pub fn project_hooks(&self, time: HookTime) -> Vec<ProjectHook> {
        let hook = |node: Node| ProjectHook {
            name: node.name.clone(),
            place: node.place.clone(),
            node: Arc::new(node),
        };
        self.project
            .setup
            .operations(time)
            .into_iter()
            .map(hook)
            .collect()
    }

    /// The hook's SQL, which may be blank, and the messages that it logged. `before_sending` hears
    /// each script that its macros send.
    pub fn project_hook(
        &self,
        hook: &ProjectHook,
        request: Request,
        results: &[NodeResult],
        before_sending: &dyn Fn(&str) -> Result<&str>,
    ) -> Result<(String, Vec<String>)> {
        if let Some(error) = &hook.node.error {
            return Err(error.clone());
        }
        let rendering = self.open_project_hook(hook, request, results);
        let sql = rendering.watched_text_at(&hook.node.raw_sql, &hook.place, before_sending)?;
        // It may have rendered to a mapping, as `before_begin` does.
        Ok((
            Hook::new(&sql.into(), hook.place.clone())?.sql,
            rendering.messages(),
        ))
    }

    /// The context in which a hook's `jinja` is rendered.
    pub fn open_project_hook(
        &self,
        hook: &ProjectHook,
        request: Request,
        results: &[NodeResult],
    ) -> super::Rendering {
        let built = results
            .iter()
            .filter(|result| result.status == Status::Success)
            .map(|result| &self.project[result.node]);
        let built: BTreeSet<_> = built
            .map(|node| [node.written.database.clone(), node.written.schema.clone()])
            .collect();
        let names = Dict::default();
        names.insert(
            "results",
            Value::list(results.iter().map(|result| self.result(result))),
        );
        names.insert(
            "schemas",
            Value::list(
                built
                    .iter()
                    .map(|[_, schema]| schema.clone())
                    .collect::<BTreeSet<_>>(),
            ),
        );
        names.insert(
            "database_schemas",
            Value::list(built.into_iter().map(Value::tuple)),
        );
        self.open_target(RenderTarget::Operation(hook.node.clone(), names), request)
    }

    fn result(&self, result: &NodeResult) -> Value {
        let node = &self.project[result.node];
        let is_test = node.kind == NodeKind::Test;
        let has_run = !matches!(result.status, Status::Error | Status::Skipped);
        let failures = if result.status == Status::Pass {
            0
        } else {
            result.rows_affected
        };
        let response = Response::new("SUCCESS", result.rows_affected).to_dict();
        let timing = |name: &str, end| {
            let [start, end] =
                [result.started, end].map(|instant| Value::object(DateTime::utc(instant)));
            Value::object(Record(Value::dict([
                ("name", name.into()),
                ("started_at", start),
                ("completed_at", end),
            ])))
        };
        let described = ManifestNode::linked(&self.project, node).to_dict();
        described.insert("identifier", node.written.identifier.clone());
        Value::object(Record(Value::dict([
            ("node", Value::object(Record(described.into()))),
            ("status", result.status.name().into()),
            ("message", (&result.message).into()),
            ("execution_time", result.seconds.into()),
            ("thread_id", "Thread-1".into()),
            ("failures", (is_test && has_run).then_some(failures).into()),
            (
                "adapter_response",
                if has_run {
                    response
                } else {
                    Dict::default().into()
                },
            ),
            (
                "timing",
                Value::list([
                    timing("compile", result.started),
                    timing("execute", result.finished),
                ]),
            ),
        ])))
    }
}

/// A dictionary that stands for one of dbt's objects, and so has `to_dict`.
struct Record(Value);

impl Object for Record {
    fn type_name(&self) -> &'static str {
        "record"
    }

    fn attribute(&self, name: &str) -> Option<Value> {
        self.0.as_dict()?.get_str(name)
    }

    fn has_method(&self, name: &str) -> bool {
        name == "to_dict"
    }

    fn method(&self, name: &str, _: &Args) -> Result<Option<Value>> {
        Ok(self.has_method(name).then(|| serialized(&self.0)))
    }

    fn text(&self) -> String {
        self.0.repr()
    }
}

/// Records become dictionaries, and times text.
fn serialized(value: &Value) -> Value {
    match (
        value,
        value.downcast::<Record>(),
        value.downcast::<DateTime>(),
    ) {
        (_, Some(Record(fields)), _) => serialized(fields),
        (_, _, Some(time)) => time
            .text()
            .replacen(' ', "T", 1)
            .replace("+00:00", "Z")
            .into(),
        (Value::Dict(fields), ..) => Value::dict(
            fields
                .entries()
                .iter()
                .map(|(key, field)| (key, serialized(field))),
        ),
        (Value::List(items), ..) => Value::list(items.to_vec().iter().map(serialized)),
        _ => value.clone(),
    }
}
