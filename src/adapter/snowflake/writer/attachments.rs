//! What belongs to a table or view itself, and so ends with `create or replace`.

use super::{DIALECT, show};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::execute::backup::tolerate;
use crate::execute::{Job, Target};
use crate::plan::create::{self, Grant, keyword};
use crate::plan::list;
use crate::project::Node;
use crate::sql::{Relation, RelationKind, token};
use crate::warehouse::{ReadOptions, Reply, Session};

#[derive(Default)]
pub(super) struct Attachments {
    /// Each as its kind and name: `masking policy email`.
    policies: Vec<String>,
    streams: Vec<String>,
    comment: Option<String>,
    column_comments: Vec<(String, String)>,
    pub is_secure: bool,
    /// A view's statement, as it was sent.
    definition: Option<String>,
}

pub(super) fn each_row<'a, T>(
    reply: &'a Reply,
    read: impl Fn(&dyn Fn(&str) -> Option<&'a str>) -> Option<T>,
) -> Vec<T> {
    (0..reply.rows.len())
        .filter_map(|row| read(&|name| reply.named(row, name).filter(|cell| !cell.is_empty())))
        .collect()
}

impl Attachments {
    pub fn of(session: &dyn Session, relation: &Relation, kind: RelationKind) -> Result<Self> {
        let mut found = Self::shown(session, relation, kind)?;
        let columns = session.read(
            &format!("describe table {relation}"),
            &ReadOptions::default(),
        )?;
        found.column_comments = each_row(&columns, |cell| {
            Some((cell("name")?.into(), cell("comment")?.into()))
        });
        // Where the role may not list policies, the columns still show those that mask them.
        found.policies = tolerate(policies(session, relation, kind))?.unwrap_or_else(|| {
            each_row(&columns, |cell| {
                Some(format!("masking policy {}", cell("policy name")?))
            })
        });
        Ok(found)
    }

    /// As much as `show` tells, which wakes no warehouse.
    fn shown(session: &dyn Session, relation: &Relation, kind: RelationKind) -> Result<Self> {
        let shown = show(
            session,
            if kind == RelationKind::Table {
                "tables"
            } else {
                "views"
            },
            relation,
        )?
        .unwrap_or_default();
        let cell = |name| shown.named(0, name).filter(|cell| !cell.is_empty());
        // A stream turns this on, so the account is searched only then.
        let streams = if cell("change_tracking") == Some("ON") {
            streams(session, relation)?
        } else {
            Vec::new()
        };
        Ok(Self {
            streams,
            comment: cell("comment").map(Into::into),
            is_secure: matches!(cell("is_secure"), Some("t" | "true")),
            definition: cell("text").map(Into::into),
            ..Self::default()
        })
    }

    /// What a new object would lack. What the model's config or post-hooks attach comes back by
    /// itself.
    pub fn at_risk(&self, node: &Node) -> Vec<&str> {
        let hooks = node
            .config
            .get("post_hook")
            .map(|hooks| hooks.to_string().to_lowercase())
            .unwrap_or_default();
        let is_configured = |policy: &&String| {
            policy.starts_with("row access") && node.config.get("row_access_policy").is_some()
        };
        let policies = self
            .policies
            .iter()
            .filter(|policy| !is_configured(policy) && !hooks.contains("polic"));
        policies
            .chain(self.streams.iter().filter(|_| !hooks.contains("stream")))
            .map(String::as_str)
            .collect()
    }

    /// Refuses to replace the object if something would be lost with it, unless the user has said
    /// to.
    pub fn permit_replacing(&self, job: &Job) -> Result<()> {
        self.allow_losing(&job.target())?;
        let at_risk = self.at_risk(job.node());
        if !at_risk.is_empty() {
            let relation = job.relation().label(DIALECT);
            job.note(format!(
                "{relation} was replaced, and has lost its {}",
                list(at_risk)
            ));
        }
        Ok(())
    }

    pub fn allow_losing(&self, target: &Target) -> Result<()> {
        let at_risk = self.at_risk(target.node);
        if at_risk.is_empty() || target.options.drop_dependents {
            return Ok(());
        }
        Err(Diagnostic::refused(format!(
            "{} has to be replaced, and would lose its {}",
            target.node.relation.label(DIALECT),
            list(at_risk)
        ))
        .hint("add --drop-dependents and attach them again, or attach them in a post-hook")
        .code(Code::Dependents))
    }

    /// Puts the comments on a new object, but for those that `persist_docs` is about to write.
    pub fn restore_comments(&self, job: &Job, kind: RelationKind) -> Result<()> {
        let node = job.node();
        let relation = job.relation();
        let own = self
            .comment
            .as_ref()
            .filter(|_| !create::persists(node, "relation") || node.description.is_empty());
        let own = own.map(|text| {
            format!(
                "comment on {} {relation} is {}",
                keyword(kind),
                DIALECT.literal(text)
            )
        });
        let mut comments = if create::persists(node, "columns") {
            Vec::new()
        } else {
            self.column_comments.clone()
        };
        if !comments.is_empty() {
            let table = job.session.table(relation)?;
            comments.retain(|(name, _)| {
                table
                    .as_ref()
                    .is_some_and(|table| table.column(name).is_some())
            });
        }
        job.send(
            own.into_iter()
                .chain(create::column_comments(relation, kind, &comments, DIALECT)),
        )
        .map(drop)
    }

    /// Whether a view is known to be made of this very select, or of another.
    pub fn is_defined_as(&self, select: &str) -> Option<bool> {
        let words =
            |sql: &str| crate::plan::joined(token::code(sql, DIALECT).map(|token| token.text), " ");
        let definition = words(self.definition.as_ref()?);
        Some(
            definition
                .trim_end_matches([';', ' '])
                .ends_with(&format!("( {} )", words(select))),
        )
    }
}

fn policies(session: &dyn Session, relation: &Relation, kind: RelationKind) -> Result<Vec<String>> {
    let query = format!(
        "select policy_kind, policy_name from table({}.information_schema.policy_references(\
         ref_entity_name => {}, ref_entity_domain => '{}'))",
        DIALECT.quote(&relation.database),
        DIALECT.literal(&relation.to_string()),
        if kind == RelationKind::Table {
            "table"
        } else {
            "view"
        },
    );
    let mut policies = each_row(&session.read(&query, &ReadOptions::default())?, |cell| {
        let kind = cell("policy_kind")?.to_lowercase().replace('_', " ");
        Some(format!(
            "{kind} {}",
            DIALECT.display_name(cell("policy_name")?)
        ))
    });
    policies.sort();
    policies.dedup();
    Ok(policies)
}

fn streams(session: &dyn Session, relation: &Relation) -> Result<Vec<String>> {
    let name = format!(
        "{}.{}.{}",
        relation.database, relation.schema, relation.name
    );
    Ok(each_row(
        &session.read("show streams in account", &ReadOptions::default())?,
        |cell| {
            let mut sources = [cell("table_name"), cell("base_tables")]
                .into_iter()
                .flatten()
                .flat_map(|names| names.split(','));
            let stream = Relation::new(cell("database_name")?, cell("schema_name")?, cell("name")?);
            sources
                .any(|source| source.trim().replace('"', "") == name)
                .then(|| format!("stream {}", stream.label(DIALECT)))
        },
    ))
}

/// The privileges, but for ownership, that are held by roles.
pub(super) fn grants(shown: &Reply) -> Vec<Grant> {
    each_row(shown, |cell| {
        let privilege = cell("privilege")?;
        let is_listed = privilege != "OWNERSHIP" && cell("granted_to") == Some("ROLE");
        is_listed.then_some((privilege.to_owned(), cell("grantee_name")?.to_owned()))
    })
}

pub fn attached_to(session: &dyn Session, target: &Target) -> Result<Vec<String>> {
    let node = target.node;
    let table = &node.relation;
    let attached = Attachments::of(session, table, RelationKind::Table)?;
    let mut labels: Vec<_> = attached
        .at_risk(node)
        .into_iter()
        .map(str::to_owned)
        .collect();
    if !create::has_grants(node) {
        let shown = session.read(&format!("show grants on {table}"), &ReadOptions::default())?;
        let unless = if target.has_later_hooks() {
            " (unless a hook makes its own)"
        } else {
            ""
        };
        labels.extend(grants(&shown).into_iter().map(|(privilege, role)| {
            format!(
                "grant {} to {}{unless}",
                privilege.to_lowercase(),
                DIALECT.display_name(&role)
            )
        }));
    }
    Ok(labels)
}

pub fn view_differs(session: &dyn Session, view: &Relation, select: &str) -> Result<bool> {
    Ok(Attachments::shown(session, view, RelationKind::View)?.is_defined_as(select) == Some(false))
}

/// Refuses to copy rows out of a table whose policies may hide or mask them: the copy would store
/// what they show.
pub fn require_plain_sight(job: &Job, source: &Relation) -> Result<()> {
    let policies = Attachments::of(job.session.as_ref(), source, RelationKind::Table)?.policies;
    if policies.is_empty() || job.options.allow_loss.covers(&job.node().name) {
        return Ok(());
    }
    Err(Diagnostic::refused(format!(
        "the rows would be read through the {}, which may hide or mask some",
        list(policies)
    ))
    .note(format!("they are in {source}"))
    .hint("if this role sees every row as it is stored, add --allow-loss"))
}
