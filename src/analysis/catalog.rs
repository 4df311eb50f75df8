//! What the project's files say of the tables that models read. Many models read the same ones, so
//! it is kept.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::flow::{self, Table};
use super::syntax::{self, Name, Query};
use crate::incremental::{Grain, Settings};
use crate::project::{Materialization, NodeId, NodeKind, Project};
use crate::render::{Renderer, Request};
use crate::sql::expression;

pub struct Catalog<'a> {
    renderer: &'a Renderer,
    by_name: HashMap<&'a str, Vec<NodeId>>,
    entries: Vec<Entry>,
}

#[derive(Default)]
struct Entry {
    query: OnceLock<Option<Arc<Query>>>,
    unique: OnceLock<Vec<Vec<Name>>>,
    columns: OnceLock<Vec<Name>>,
}

impl<'a> Catalog<'a> {
    pub fn new(renderer: &'a Renderer) -> Self {
        let project = renderer.project();
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for id in project.ids() {
            let node = &project[id];
            if node.kind.is_referable() || node.kind == NodeKind::Source {
                by_name
                    .entry(node.relation.name.as_str())
                    .or_default()
                    .push(id);
            }
        }
        Self {
            renderer,
            by_name,
            entries: project.ids().map(|_| Entry::default()).collect(),
        }
    }

    pub fn project(&self) -> &'a Project {
        self.renderer.project()
    }

    /// The table that a qualified name means.
    pub(super) fn table(&self, path: &[Name], opens_views: bool) -> Table {
        let project = self.project();
        let is_meant = |id: &NodeId| {
            let relation = &project[*id].relation;
            let mut parts =
                path.iter()
                    .rev()
                    .zip([&relation.name, &relation.schema, &relation.database]);
            path.len() > 1 && parts.all(|(part, own)| **part == **own)
        };
        let namesakes = path.last().and_then(|name| self.by_name.get(&**name));
        let Some(id) = namesakes.into_iter().flatten().copied().find(is_meant) else {
            let parts = path.iter().skip(path.len().saturating_sub(2));
            let parts: Vec<_> = parts
                .map(|part| project.target.dialect.display_name(part))
                .collect();
            return Table {
                label: parts.join("."),
                ..Table::default()
            };
        };
        let node = &project[id];
        let is_view = node.materialization() == Materialization::View;
        Table {
            node: Some(id),
            label: node.name.clone(),
            unique: self.unique(id).to_vec(),
            is_seed: node.kind == NodeKind::Seed,
            view: if opens_views && is_view {
                self.query(id)
            } else {
                None
            },
        }
    }

    /// The sets of columns that a node's key or tests make unique.
    pub(super) fn unique(&self, id: NodeId) -> &[Vec<Name>] {
        self.entries[id.0].unique.get_or_init(|| {
            let project = self.project();
            let dialect = project.target.dialect;
            let grains = Grain::all(project, id, &Settings::of(&project[id], dialect));
            let names = |grain: Grain| {
                let columns = grain.columns.iter();
                columns
                    .map(|sql| Some(expression::as_name(sql, dialect)?.into()))
                    .collect()
            };
            let unconditional = grains.into_iter().filter(|grain| grain.condition.is_none());
            unconditional.filter_map(names).collect()
        })
    }

    /// A column of a node that says when a row was last changed, as its properties or its select
    /// name it.
    pub(super) fn change_time(&self, id: NodeId) -> Option<Name> {
        let node = &self.project()[id];
        let dialect = self.project().target.dialect;
        let columns = self.entries[id.0].columns.get_or_init(|| {
            let described = node
                .columns
                .iter()
                .map(|column| dialect.stored_name(&column.name).into());
            let mut words = node
                .raw_sql
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            let query = words
                .any(super::names::is_change_time)
                .then(|| self.query(id))
                .flatten();
            let followed = query
                .and_then(|query| flow::follow(&query, None, &|_| Table::default(), dialect).ok());
            let selected = followed.into_iter().flat_map(|(flow, rows)| {
                let columns = rows.columns.into_iter();
                columns.filter(move |(_, value)| flow.values.traits(*value).varies)
            });
            if node.kind == NodeKind::Model {
                selected.filter_map(|(name, _)| name).collect()
            } else {
                described.collect()
            }
        });
        columns
            .iter()
            .find(|name| super::names::is_change_time(name))
            .cloned()
    }

    fn query(&self, id: NodeId) -> Option<Arc<Query>> {
        let parse = || {
            let rendered = self.renderer.open(id, Request::default()).select().ok()?;
            let query = syntax::parse(&rendered.sql, self.project().target.dialect);
            query.ok().map(Arc::new)
        };
        self.entries[id.0].query.get_or_init(parse).clone()
    }
}
