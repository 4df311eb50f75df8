//! Property files: what they say of models, seeds and snapshots, and the nodes that they declare.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use strum::IntoEnumIterator;

use super::docs::Describer;
use super::draft::Draft;
use super::files::File;
use super::generic_test::{self, TestTarget};
use super::package::is_hook;
use super::{
    Assignment, ColumnSpec, Constraint, NodeKind, Reference, Setup, Version, columns, consumers,
    plain,
};
use crate::diagnostic::{Diagnostic, Place, Result};
use crate::yaml::{self, Data, Yaml};

/// What a property file says of a node that has a file of its own.
#[derive(Clone)]
pub(super) struct Patch {
    pub kind: NodeKind,
    pub package: Arc<str>,
    pub name: String,
    /// The file stems to look for, in order of preference.
    pub stems: Vec<String>,
    pub version: Option<Box<Version>>,
    pub place: Place,
    pub details: Result<Details>,
}

#[derive(Clone)]
pub(super) struct Details {
    pub description: Arc<str>,
    pub columns: Vec<ColumnSpec>,
    pub constraints: Vec<Constraint>,
    pub config: Vec<Assignment>,
    pub declared: Option<Box<Value>>,
}

#[derive(Default)]
pub(super) struct Properties {
    pub patches: Vec<Patch>,
    pub drafts: Vec<Draft>,
    /// Source entries, left as YAML because another file may override them.
    pub sources: Vec<Yaml>,
    pub errors: Vec<Diagnostic>,
    /// If the file could not be parsed: its recoverable text, and the error.
    pub broken: Option<(String, Diagnostic)>,
}

pub(super) struct Reader<'a> {
    pub setup: &'a Setup,
    pub file: &'a File<'a>,
    pub describer: &'a Describer,
}

const PATCHED: [NodeKind; 6] = [
    NodeKind::Model,
    NodeKind::Seed,
    NodeKind::Snapshot,
    NodeKind::Analysis,
    NodeKind::Function,
    NodeKind::Test,
];

impl Reader<'_> {
    pub fn read(&self) -> Properties {
        let mut found = Properties::default();
        let document = yaml::read(&self.file.path, &self.file.label);
        if let Err(error) = document.and_then(|document| self.sections(document, &mut found)) {
            return Properties {
                errors: vec![error.clone()],
                broken: Some((self.file.salvage(), error)),
                ..Properties::default()
            };
        }
        // Thousands of these are held at once, and most have an item or two.
        found.patches.shrink_to_fit();
        found.drafts.shrink_to_fit();
        found
    }

    fn sections(&self, document: Yaml, found: &mut Properties) -> Result<()> {
        document.mapping("the file")?;
        for kind in NodeKind::iter() {
            document.list_at(kind.plural())?;
        }
        let Data::Map(sections) = document.data else {
            return Ok(());
        };
        for (key, section) in sections {
            let kind = NodeKind::iter().find(|kind| key.as_str() == Some(kind.plural()));
            let (Some(kind), Data::List(entries)) = (kind, section.data) else {
                continue;
            };
            for entry in entries {
                match kind {
                    NodeKind::Source => found.sources.push(entry),
                    _ if PATCHED.contains(&kind) => self.patches(kind, entry, found)?,
                    _ => match consumers::draft(self, kind, entry) {
                        Ok(draft) => found.drafts.push(draft),
                        Err(error) => found.errors.push(error),
                    },
                }
            }
        }
        Ok(())
    }

    /// Renders an entry, except for the keys that are rendered later in a fuller context.
    pub fn render(&self, entry: &mut Yaml) -> Result<()> {
        let is_deferred = |key: &str| {
            is_hook(key)
                || matches!(
                    key,
                    "tests" | "data_tests" | "description" | "loaded_at_query"
                )
        };
        self.describer.scope.render(entry, &is_deferred)
    }

    /// Adds a patch for the entry, or for each of its versions. An error inside the entry fails
    /// only its own node.
    fn patches(&self, kind: NodeKind, mut entry: Yaml, found: &mut Properties) -> Result<()> {
        let rendered = self.render(&mut entry);
        let name = entry.required_text("name")?;
        if let Some(relation) = entry.text_at("relation")?
            && kind == NodeKind::Snapshot
        {
            let mut draft = Draft::new(
                self.setup,
                kind,
                self.file.fqn(&[&name]),
                &name,
                entry.place.clone(),
            );
            draft.node.raw_sql = format!("select * from {{{{ {relation} }}}}").into();
            found.drafts.push(draft);
        }
        let versions = versions(&entry)?;
        let unversioned = versions.is_empty().then_some(None);
        for version in versions.into_iter().map(Some).chain(unversioned) {
            let (version_entry, version) = version.unzip();
            let label = version.as_ref().map(|version| plain(&version.value));
            let full_name = match &label {
                Some(label) => format!("{name}_v{label}"),
                None => name.clone(),
            };

            let mut stems = Vec::new();
            if let Some(version_entry) = version_entry {
                let defined_in = version_entry.text_at("defined_in")?;
                stems.push(defined_in.unwrap_or_else(|| full_name.clone()));
            }
            if version.as_ref().is_none_or(Version::is_latest) {
                stems.push(name.clone());
            }

            let tested = TestTarget {
                label: full_name,
                reference: Reference::Ref {
                    package: None,
                    name: name.clone(),
                    version: label,
                },
                tags: Vec::new(),
            };
            let details = rendered
                .clone()
                .and_then(|()| self.details(&entry, version_entry, &tested, found));
            found.patches.push(Patch {
                kind,
                package: self.file.package.name.clone(),
                name: name.clone(),
                stems,
                version: version.map(Box::new),
                place: entry.place.clone(),
                details,
            });
        }
        Ok(())
    }

    fn details(
        &self,
        entry: &Yaml,
        version: Option<&Yaml>,
        tested: &TestTarget,
        found: &mut Properties,
    ) -> Result<Details> {
        let owner_of = |keys: &[&str]| {
            version
                .filter(|own| keys.iter().any(|key| own.get(key).is_some()))
                .unwrap_or(entry)
        };
        let column_entries = match version {
            Some(version) => columns::of_version(entry, version)?,
            None => entry.list_at("columns")?.iter().collect(),
        };
        let quoted = entry.flag_at("quote_columns")?.unwrap_or(false);
        let columns = self.columns(column_entries, quoted, tested, &mut found.drafts)?;
        generic_test::drafts(
            self,
            owner_of(&["tests", "data_tests"]),
            tested,
            None,
            &mut found.drafts,
        )?;
        let mut config = Vec::new();
        for owner in std::iter::once(entry).chain(version) {
            config.extend(assignments(
                owner,
                &["meta", "docs", "group", "contract", "access"],
            )?);
        }
        let declared = ["deprecation_date", "time_spine"]
            .map(|key| Some((key, owner_of(&[key]).get(key)?.to_json())));
        Ok(Details {
            declared: declared
                .iter()
                .any(Option::is_some)
                .then(|| Box::new(declared.into_iter().flatten().collect())),
            description: self.describer.description(owner_of(&["description"]))?,
            constraints: columns::constraints(owner_of(&["constraints"]))?,
            columns,
            config,
        })
    }

    /// Reads columns, and adds their tests to `drafts`. A name that is repeated takes its last
    /// entry.
    pub fn columns<'y>(
        &self,
        entries: impl IntoIterator<Item = &'y Yaml>,
        quoted_by_default: bool,
        tested: &TestTarget,
        drafts: &mut Vec<Draft>,
    ) -> Result<Vec<ColumnSpec>> {
        let mut columns = IndexMap::new();
        for entry in entries {
            let column = columns::column(entry, quoted_by_default, self.describer)?;
            generic_test::drafts(self, entry, tested, Some(&column), drafts)?;
            columns.insert(column.name.clone(), column);
        }
        let mut columns: Vec<_> = columns.into_values().collect();
        columns.shrink_to_fit();
        Ok(columns)
    }
}

/// Each item of a model's `versions`, with its number.
fn versions(model: &Yaml) -> Result<Vec<(&Yaml, Version)>> {
    let mut numbered = Vec::new();
    for entry in model.list_at("versions")? {
        entry.required_text("v")?;
        numbered.push((entry, entry.get("v").map_or(Value::Null, Yaml::to_json)));
    }
    let latest = match model.get("latest_version") {
        Some(latest) => latest.to_json(),
        None => {
            let numbers = numbered.iter().map(|(_, number)| number);
            let highest = numbers.max_by(|a, b| Version::compare(a, b));
            highest.cloned().unwrap_or_default()
        }
    };
    let versions = numbered.into_iter().map(|(entry, value)| {
        (
            entry,
            Version {
                value,
                latest: latest.clone(),
            },
        )
    });
    Ok(versions.collect())
}

/// The config that an entry sets: first its top-level `own_keys`, then its `config:` mapping.
pub(super) fn assignments(entry: &Yaml, own_keys: &[&str]) -> Result<Vec<Assignment>> {
    let own = own_keys
        .iter()
        .filter_map(|key| Some(Assignment::new(key, entry.entry(key)?)));
    let config = entry.mapping_at("config")?.map_or(&[][..], Yaml::entries);
    Ok(own
        .chain(
            config
                .iter()
                .map(|(key, value)| Assignment::new(key.as_str().unwrap_or_default(), value)),
        )
        .collect())
}
