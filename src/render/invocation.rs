//! What every node of one invocation shares: the macros, the flags, an id and a start.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::macros::Macros;
use crate::diagnostic::Diagnostic;
use crate::jinja::{DateTime, Value};
use crate::project::{MacroFile, Package, Setup};
use crate::sql::Dialect;
use crate::yaml;

#[derive(Clone)]
pub(super) struct Invocation {
    pub setup: Arc<Setup>,
    pub macros: Arc<Macros>,
    target: Value,
    id: Uuid,
    started: Timestamp,
}

impl Invocation {
    pub fn new(setup: &Arc<Setup>, files: Vec<MacroFile>, errors: &mut Vec<Diagnostic>) -> Self {
        let macros = Arc::new(Macros::new(setup, &files, errors));
        Self {
            setup: setup.clone(),
            macros,
            target: setup.target.value(),
            id: Uuid::new_v4(),
            started: Timestamp::now(),
        }
    }

    pub fn renewed(&self) -> Self {
        Self {
            id: Uuid::new_v4(),
            started: Timestamp::now(),
            ..self.clone()
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.setup.target.dialect
    }

    /// The value of `flags.WHICH`. Read-only commands report `run`, since they must render what a
    /// run would.
    pub fn command(&self) -> &str {
        Some(self.setup.options.command.as_str())
            .filter(|command| ["build", "test"].contains(command))
            .unwrap_or("run")
    }

    pub fn lookup(&self, name: &str) -> Option<Value> {
        Some(match name {
            "target" => self.target.clone(),
            "project_name" => self.setup.root.name.clone().into(),
            "dbt_version" => crate::profile::DBT_VERSION.into(),
            "invocation_id" => self.id.to_string().into(),
            "run_started_at" => Value::object(DateTime::utc(self.started)),
            "thread_id" => {
                let number: String = format!("{:?}", std::thread::current().id())
                    .matches(char::is_numeric)
                    .collect();
                format!("Thread-{number}").into()
            }
            "dbt_metadata_envs" => {
                let all = std::env::vars_os().filter_map(|(name, value)| {
                    name.into_string().ok().zip(value.into_string().ok())
                });
                Value::dict(all.filter_map(|(name, value)| {
                    Some((name.strip_prefix("DBT_ENV_CUSTOM_ENV_")?.to_owned(), value))
                }))
            }
            _ => return None,
        })
    }

    /// `adapter.config`: the few parts of dbt's `RuntimeConfig` that packages use.
    pub fn runtime_config(&self) -> Value {
        let version = |package: &Package| {
            Value::from(package.settings.get("version").and_then(yaml::Yaml::scalar))
        };
        let packages = self.setup.packages().map(|package| {
            (
                package.name.clone(),
                Value::dict([("version", version(package))]),
            )
        });
        Value::dict([
            ("project_name", self.setup.root.name.clone().into()),
            ("version", version(&self.setup.root)),
            ("target_name", self.setup.target.name.as_str().into()),
            ("threads", self.setup.target.threads.into()),
            ("credentials", self.target.clone()),
            ("dependencies", Value::dict(packages)),
            (
                "args",
                self.arguments(self.command(), self.setup.options.full_refresh),
            ),
        ])
    }

    pub fn flags(&self, command: &str, full_refresh: bool) -> Value {
        let off = [
            "STORE_FAILURES",
            "EMPTY",
            "FAIL_FAST",
            "WARN_ERROR",
            "DEBUG",
            "QUIET",
            "NO_PRINT",
        ];
        let set: [(_, Value); 4] = [
            ("WHICH", command.into()),
            ("FULL_REFRESH", full_refresh.into()),
            ("INTROSPECT", true.into()),
            ("INVOCATION_COMMAND", format!("dbt {command}").into()),
        ];
        Value::dict(off.map(|name| (name, false.into())).into_iter().chain(set))
    }

    /// `invocation_args_dict`.
    pub fn arguments(&self, command: &str, full_refresh: bool) -> Value {
        let vars = self
            .setup
            .options
            .vars
            .as_deref()
            .and_then(|text| yaml::parse(text, &"--vars".into()).ok());
        let always: [(_, Value); 6] = [
            ("which", command.into()),
            ("invocation_command", format!("dbt {command}").into()),
            (
                "project_dir",
                self.setup.root.folder.display().to_string().into(),
            ),
            (
                "vars",
                vars.map_or_else(|| Value::Dict(Default::default()), |vars| (&vars).into()),
            ),
            ("select", Value::list::<Value>([])),
            ("exclude", Value::list::<Value>([])),
        ];
        let target = self
            .setup
            .options
            .target
            .as_ref()
            .map(|name| ("target", name.into()));
        Value::dict(
            always
                .into_iter()
                .chain(target)
                .chain(full_refresh.then(|| ("full_refresh", true.into()))),
        )
    }
}
