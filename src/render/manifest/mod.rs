//! Nodes as Jinja sees them, in `model` and `graph`: mappings with the keys of dbt's manifest.

mod graph;

pub(super) use graph::graph;
use itertools::Itertools;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::generic_test;
use crate::jinja::{Dict, Value};
use crate::project::{ColumnSpec, Constraint, HookTime, Node, NodeKind, Project, Reference, Setup};

const COMMON: &str = "unique_id name resource_type package_name path original_file_path fqn description config \
    unrendered_config tags meta depends_on";

/// A node as dbt's manifest describes it. `project` is `None` during the parse pass.
#[derive(Clone, Copy)]
pub(super) struct ManifestNode<'a> {
    pub setup: &'a Setup,
    pub project: Option<&'a Project>,
    pub node: &'a Node,
}

impl<'a> ManifestNode<'a> {
    pub fn linked(project: &'a Project, node: &'a Node) -> Self {
        Self {
            setup: &project.setup,
            project: Some(project),
            node,
        }
    }

    pub fn to_dict(self) -> Dict {
        self.keys()
            .map(|key| (key.into(), self.field(key)))
            .collect()
    }

    fn keys(self) -> impl Iterator<Item = &'static str> {
        let own = match self.node.kind {
            NodeKind::Source => {
                "database schema identifier relation_name columns patch_path source_name source_description loader \
                 loaded_at_field freshness external"
            }
            NodeKind::Exposure => "type owner label maturity url refs sources",
            NodeKind::Metric => "type label type_params filter group refs sources",
            NodeKind::SemanticModel | NodeKind::SavedQuery => "label group refs",
            _ => {
                "database schema alias relation_name columns patch_path group docs contract refs sources raw_code language checksum"
            }
        };
        let more = match (self.node.kind, &self.node.test) {
            (NodeKind::Model, _) => {
                "access constraints version latest_version deprecation_date time_spine"
            }
            (_, Some(_)) => "test_metadata column_name attached_node",
            _ => "",
        };
        [COMMON, own, more]
            .into_iter()
            .flat_map(str::split_ascii_whitespace)
    }

    /// The value of `key`, which must be one of `keys()`.
    fn field(self, key: &str) -> Value {
        let Self { setup, node, .. } = self;
        let test = node.test.as_deref();
        match key {
            "unique_id" => (&node.unique_id).into(),
            "name" => node.base_name().into(),
            "resource_type" => node.kind.name().into(),
            "package_name" => node.package.clone().into(),
            "path" => self.path().into(),
            "original_file_path" => self.original_file_path().into(),
            "patch_path" => node
                .properties
                .as_ref()
                .map(|place| format!("{}://{}", node.package, place.file))
                .into(),
            "fqn" => Value::list(node.fqn.iter().cloned()),
            "database" => node.written.database.clone().into(),
            "schema" => node.written.schema.clone().into(),
            "alias" | "identifier" => node.written.identifier.clone().into(),
            "relation_name" => {
                let has_table = node.kind == NodeKind::Source
                    || node.kind.is_referable() && !node.is_ephemeral();
                has_table
                    .then(|| node.written.sql(setup.target.dialect))
                    .into()
            }
            "description" => node.description.clone().into(),
            "columns" => Value::dict(
                node.columns
                    .iter()
                    .map(|described| (&described.name, column(described))),
            ),
            "config" => config(node).into(),
            "unrendered_config" => Value::dict(
                node.config
                    .entries()
                    .iter()
                    .map(|set| (&set.name, &set.value)),
            ),
            "tags" | "meta" | "group" | "access" | "docs" | "contract" | "loaded_at_field"
            | "freshness" => config_value(node, key).unwrap_or_default(),
            "source_name" => node.source_name().into(),
            "raw_code" => node.raw_sql.trim().into(),
            "checksum" => self.checksum(),
            "language" => if node.is_python() { "python" } else { "sql" }.into(),
            "constraints" => Value::list(node.constraints.iter().map(constraint)),
            "version" => node.version.as_ref().map(|version| &version.value).into(),
            "latest_version" => node.version.as_ref().map(|version| &version.latest).into(),
            "refs" => Value::list(node.references.iter().filter_map(ref_entry)),
            "sources" => Value::list(node.references.iter().filter_map(source_entry)),
            "depends_on" => self.depends_on(),
            "column_name" => test.and_then(|test| test.column.as_ref()).into(),
            "attached_node" => self
                .attached_node()
                .map(|attached| &attached.unique_id)
                .into(),
            "test_metadata" => test
                .zip(node.references.first())
                .map(|(test, tested)| test.metadata(tested))
                .into(),
            "type_params" => metric_parameters(self.declared(key)).into(),
            "owner" => with_keys(self.declared(key), &["email", "name"]).into(),
            "loader" | "source_description" => {
                self.declared(key).as_str().unwrap_or_default().into()
            }
            _ => self.declared(key).into(),
        }
    }

    /// The file's path inside its package.
    fn original_file_path(self) -> &'a str {
        self.setup
            .package(&self.node.package)
            .own_path(&self.node.place.file)
    }

    /// The file's path inside the searched folder, such as `models`.
    fn path(self) -> String {
        let node = self.node;
        // The qualified name is the package, the folders, and then one or two names.
        let has_two_names =
            node.version.is_some() || matches!(node.kind, NodeKind::Source | NodeKind::Snapshot);
        let end = node
            .fqn
            .len()
            .saturating_sub(if has_two_names { 2 } else { 1 });
        let folders = node.fqn[..end].iter().skip(1).map(|folder| &**folder);
        let file_name = self.original_file_path().rsplit('/').next();
        folders.chain(file_name).join("/")
    }

    fn checksum(self) -> Value {
        let Self { setup, node, .. } = self;
        if node.test.is_some() {
            return Value::dict([("name", "none"), ("checksum", "")]);
        }
        let seed = if node.kind == NodeKind::Seed {
            let path = setup.root.folder.join(&*node.place.file);
            crate::text_file::read(&path, &node.place.file).ok()
        } else {
            None
        };
        let text = seed.as_deref().unwrap_or(&node.raw_sql);
        let digest = hex::encode(Sha256::digest(text.trim()));
        Value::dict([("name", "sha256"), ("checksum", digest.as_str())])
    }

    /// The node that a generic test is declared on. dbt gives none for a source.
    fn attached_node(self) -> Option<&'a Node> {
        let attached = &self.project?[self.node.test.as_ref()?.attached?];
        (attached.kind != NodeKind::Source).then_some(attached)
    }

    fn declared(self, key: &str) -> Json {
        self.node
            .declared
            .as_ref()
            .map_or(Json::Null, |entry| entry[key].clone())
    }

    /// `depends_on.macros` is not tracked, and lists only a generic test's own macro.
    fn depends_on(self) -> Value {
        let node = self.node;
        let own_macro = node.test.iter().map(|test| {
            let is_built_in = generic_test::BUILT_IN.contains(&test.name.as_str());
            let package = test.namespace.as_deref().unwrap_or(if is_built_in {
                "dbt"
            } else {
                &node.package
            });
            format!("macro.{package}.test_{}", test.name)
        });
        // dbt lists sources first, and a test's own model last.
        let mut references: Vec<_> = node.references.iter().collect();
        references.rotate_left(usize::from(node.test.is_some()).min(node.references.len()));
        references.sort_by_key(|reference| !matches!(reference, Reference::Source { .. }));
        let parents = self.project.into_iter().flat_map(|project| {
            references.iter().filter_map(|reference| {
                Some(&project[project.lookup(reference, &node.package)?].unique_id)
            })
        });
        let parents: indexmap::IndexSet<_> = parents.collect();
        Value::dict([
            ("macros", Value::list(own_macro)),
            ("nodes", Value::list(parents)),
        ])
    }
}

fn ref_entry(reference: &Reference) -> Option<Value> {
    let Reference::Ref {
        package,
        name,
        version,
    } = reference
    else {
        return None;
    };
    Some(Value::dict([
        ("name", Some(name)),
        ("package", package.as_ref()),
        ("version", version.as_ref()),
    ]))
}

fn source_entry(reference: &Reference) -> Option<Value> {
    let Reference::Source { source, table } = reference else {
        return None;
    };
    Some(Value::list([source, table]))
}

/// `given`, with null for each of `keys` that it lacks.
fn with_keys(given: Json, keys: &[&str]) -> Json {
    let absent = keys.iter().map(|&key| (key.to_owned(), Json::Null));
    absent
        .chain(given.as_object().cloned().unwrap_or_default())
        .collect()
}

fn metric_parameters(declared: Json) -> Json {
    let keys = [
        "measure",
        "numerator",
        "denominator",
        "expr",
        "window",
        "grain_to_date",
        "cumulative_type_params",
    ];
    let mut parameters = with_keys(declared, &keys);
    for key in &keys[..3] {
        parameters[key] = match parameters[key].take() {
            Json::Null => Json::Null,
            Json::String(name) => json!({"name": name, "filter": null, "alias": null}),
            input => with_keys(input, &["name", "filter", "alias"]),
        };
    }
    parameters
}

fn config(node: &Node) -> Dict {
    let config: Dict = node
        .config_names()
        .map(|name| (name.into(), config_value(node, name).unwrap_or_default()))
        .collect();
    for (name, spelled) in [("pre_hook", "pre-hook"), ("post_hook", "post-hook")] {
        if let Some(hooks) = config.get_str(name) {
            config.insert(spelled, hooks);
        }
    }
    config
}

/// A config's value in effect. Hooks are dictionaries, however they were written.
pub(super) fn config_value(node: &Node, name: &str) -> Option<Value> {
    let time = match name {
        "pre_hook" => HookTime::Pre,
        "post_hook" => HookTime::Post,
        "freshness" if node.kind == NodeKind::Source => {
            let limits = node.config.get(name).cloned().unwrap_or_default();
            let limit = |key: &str| with_keys(limits[key].clone(), &["count", "period"]);
            let warn_after = limit("warn_after");
            let error_after = limit("error_after");
            return Some(
                json!({"warn_after": warn_after, "error_after": error_after, "filter": limits["filter"]}).into(),
            );
        }
        _ => return node.effective_config(name).map(Value::from),
    };
    let hooks = node.hooks(time).unwrap_or_default().into_iter();
    Some(Value::list(hooks.map(|hook| {
        Value::dict([
            ("sql", Value::from(hook.sql)),
            ("transaction", hook.in_transaction.into()),
        ])
    })))
}

fn column(column: &ColumnSpec) -> Value {
    let meta = || {
        column
            .meta
            .as_deref()
            .map_or_else(|| Dict::default().into(), Value::from)
    };
    Value::dict([
        ("name", Value::from(&column.name)),
        ("description", column.description.clone().into()),
        ("data_type", column.data_type.as_ref().into()),
        ("quote", column.quote.then_some(true).into()),
        (
            "constraints",
            Value::list(column.constraints.iter().map(constraint)),
        ),
        ("tags", Value::list(&column.tags)),
        ("meta", meta()),
        (
            "config",
            Value::dict([("tags", Value::list(&column.tags)), ("meta", meta())]),
        ),
    ])
}

fn constraint(constraint: &Constraint) -> Value {
    Value::dict([
        ("type", constraint.kind.to_string().into()),
        ("name", constraint.name.as_ref().into()),
        ("expression", constraint.expression.as_ref().into()),
        ("columns", Value::list(&constraint.columns)),
        ("to", constraint.to.as_ref().into()),
        ("to_columns", Value::list(&constraint.to_columns)),
    ])
}
