//! What is attached to a table or view. Whatever is not known to be remakeable is an obstacle.

use super::{DIALECT, oid};
use crate::diagnostic::Result;
use crate::plan::create::keyword;
use crate::sql::{Relation, RelationKind};
use crate::warehouse::Session;
use crate::words::count;

#[derive(Debug, Default)]
pub(super) struct Attachments {
    /// A view's select.
    pub definition: Option<String>,
    /// Its `with (…)` options.
    pub options: Option<String>,
    owner: Option<String>,
    comment: Option<String>,
    /// Grants and column comments, each with the column that it needs.
    statements: Vec<(Option<String>, String)>,
    pub parts: Vec<Part>,
    /// The views that read it, and that we may redefine.
    pub views: Vec<Dependent>,
    /// Other tables' foreign keys to it.
    pub referrers: Vec<Dependent>,
    pub obstacles: Vec<Dependent>,
}

/// Something of its own that can be made again: an index, constraint, default, trigger, policy or setting.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub kind: String,
    pub name: String,
    /// The table that holds it.
    pub table: Relation,
    /// For an index or constraint, what follows its name and table. For `not null`, the column. Else a whole statement.
    definition: String,
    is_unique: bool,
    comment: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Dependent {
    /// The table or view that it is, or belongs to.
    pub relation: Option<Relation>,
    /// `materialized view public.cached`.
    pub label: String,
    pub definition: String,
    /// A view's options, or a foreign key's name.
    pub detail: Option<String>,
}

/// Views' definitions are given only if `is_locked` says that those views cannot change.
pub(super) fn inspect(
    session: &dyn Session,
    relation: &Relation,
    is_locked: bool,
) -> Result<Attachments> {
    let query = include_str!("attachments.sql").replace(":is_locked", &is_locked.to_string());
    let reply = session.query(&query.replace(":relation", &oid(relation)))?;
    let mut found = Attachments::default();
    for row in reply.rows {
        let Ok([Some(kind), name, schema, definition, detail, label]) = <[_; 6]>::try_from(row)
        else {
            continue;
        };
        let dependent = || Dependent {
            relation: schema
                .clone()
                .zip(name.clone())
                .map(|(schema, name)| Relation::new(&relation.database, schema, name)),
            label: label.clone().unwrap_or_default(),
            definition: definition
                .as_deref()
                .unwrap_or_default()
                .trim_end_matches(';')
                .to_owned(),
            detail: detail.clone(),
        };
        match kind.as_str() {
            "self" => {
                (found.definition, found.options) = (
                    definition.map(|sql| sql.trim_end_matches(';').to_owned()),
                    detail,
                )
            }
            "owner" => found.owner = definition,
            "comment" => found.comment = definition,
            "grant" | "column" => found
                .statements
                .extend(definition.map(|statement| (name, statement))),
            "view" => found.views.push(dependent()),
            "referrer" => found.referrers.push(dependent()),
            "obstacle" => found.obstacles.push(dependent()),
            _ => found.parts.push(Part {
                kind,
                name: name.unwrap_or_default(),
                table: relation.clone(),
                definition: definition.unwrap_or_default(),
                is_unique: detail.is_some(),
                comment: label,
            }),
        }
    }
    // One order for every run, so that two cannot each hold a view that the other wants.
    found.views.sort_by(|a, b| a.relation.cmp(&b.relation));
    Ok(found)
}

impl Attachments {
    /// `view public.board`, `2 grants`, `index by_hand`: all that a replacement keeps and the config does not make.
    pub fn labels(&self) -> Vec<String> {
        let dependents = self
            .views
            .iter()
            .chain(&self.referrers)
            .chain(&self.obstacles)
            .map(|dependent| dependent.label.clone());
        let grants = self
            .statements
            .iter()
            .filter(|(_, statement)| statement.starts_with("grant "))
            .count();
        let is_named =
            |part: &&Part| !part.is_from_config() && part.is_named() && part.kind != "foreign key";
        let parts = self
            .parts
            .iter()
            .filter(is_named)
            .map(|part| format!("{} {}", part.kind, part.name));
        dependents
            .chain((grants > 0).then(|| count(grants as u64, "grant")))
            .chain(parts)
            .collect()
    }

    /// What gives a new relation of the same name the same owner, grants and comments, and nothing more.
    /// `options` are given too when it is of the same kind.
    pub fn restore(
        &self,
        relation: &Relation,
        kind: RelationKind,
        has_column: impl Fn(&str) -> bool,
        keeps_options: bool,
    ) -> Vec<String> {
        let mut statements = vec![super::backup::revoke_all(relation)];
        statements.extend(
            self.owner
                .iter()
                .map(|owner| format!("alter table {relation} owner to {owner}")),
        );
        statements.extend(
            self.options
                .iter()
                .filter(|_| keeps_options)
                .map(|options| format!("alter {} {relation} set ({options})", keyword(kind))),
        );
        statements.extend(
            self.comment
                .iter()
                .map(|comment| format!("comment on {} {relation} is {comment}", keyword(kind))),
        );
        let applicable = self
            .statements
            .iter()
            .filter(|(column, _)| column.as_deref().is_none_or(&has_column));
        statements.extend(applicable.map(|(_, statement)| statement.clone()));
        statements
    }
}

impl Dependent {
    /// A foreign key as a part of the table that holds it.
    pub fn as_part(&self) -> Option<Part> {
        let (table, name) = (self.relation.clone()?, self.detail.clone()?);
        Some(Part {
            kind: "foreign key".into(),
            name,
            table,
            definition: self.definition.clone(),
            is_unique: false,
            comment: None,
        })
    }
}

impl Part {
    /// dbt names the indexes of the `indexes` config with 32 digits, and makes them anew with each table.
    pub fn is_from_config(&self) -> bool {
        self.kind == "index"
            && self.name.len() == 32
            && self.name.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Whether its name is its own, and not a column's or a setting's.
    pub fn is_named(&self) -> bool {
        !matches!(self.kind.as_str(), "not null" | "default" | "setting")
    }

    pub fn is_primary_key(&self) -> bool {
        self.definition.starts_with("PRIMARY KEY")
    }

    /// Whether a contract, if there is one, decides on it.
    pub fn is_constraint(&self) -> bool {
        matches!(
            self.kind.as_str(),
            "constraint" | "foreign key" | "not null"
        )
    }

    /// Whether it can be made under another name on the new table, while readers still use the old one.
    pub fn can_be_made_early(&self) -> bool {
        matches!(self.kind.as_str(), "index" | "constraint")
    }

    pub fn has_same_definition(&self, other: &Self) -> bool {
        (&self.kind, &self.definition, self.is_unique)
            == (&other.kind, &other.definition, other.is_unique)
    }

    /// Whether making it beside `other` would repeat it or fail.
    pub fn is_superseded_by(&self, other: &Self) -> bool {
        let takes_name = self.name == other.name
            && (self.kind == other.kind || (self.can_be_made_early() && other.can_be_made_early()));
        takes_name
            || (self.has_same_definition(other) && !other.is_from_config())
            || (self.is_primary_key() && other.is_primary_key())
    }

    pub fn create(&self, table: &Relation, name: &str) -> Vec<String> {
        let (name, definition) = (DIALECT.quote(name), &self.definition);
        let (statement, object) = match self.kind.as_str() {
            "index" => (
                format!(
                    "create {}index {name} on {table}{definition}",
                    if self.is_unique { "unique " } else { "" }
                ),
                format!("index {}.{name}", DIALECT.quote(&table.schema)),
            ),
            "constraint" | "foreign key" => (
                format!("alter table {table} add constraint {name} {definition}"),
                format!("constraint {name} on {table}"),
            ),
            "not null" => {
                return vec![format!(
                    "alter table {table} alter column {definition} set not null"
                )];
            }
            _ => return vec![definition.clone()],
        };
        std::iter::once(statement)
            .chain(
                self.comment
                    .iter()
                    .map(|comment| format!("comment on {object} is {comment}")),
            )
            .collect()
    }

    /// Gives a part that was made early its own name.
    pub fn rename_from(&self, early_name: &str) -> String {
        let (from, to) = (DIALECT.quote(early_name), DIALECT.quote(&self.name));
        match self.kind.as_str() {
            "index" => format!(
                "alter index {} rename to {to}",
                self.table.sibling(early_name)
            ),
            _ => format!(
                "alter table {} rename constraint {from} to {to}",
                self.table
            ),
        }
    }

    pub fn drop(&self) -> String {
        match self.kind.as_str() {
            "index" => format!("drop index {}", self.table.sibling(&self.name)),
            "statistics" => format!("drop statistics {}", self.table.sibling(&self.name)),
            "not null" => format!(
                "alter table {} alter column {} drop not null",
                self.table, self.definition
            ),
            kind @ ("policy" | "trigger") => format!(
                "drop {kind} {} on {}",
                DIALECT.quote(&self.name),
                self.table
            ),
            _ => format!(
                "alter table {} drop constraint {}",
                self.table,
                DIALECT.quote(&self.name)
            ),
        }
    }
}
