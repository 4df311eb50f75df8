//! A key that is computed from other columns: how, where, and how to compute it again.

use super::columns::as_written;
use super::fix::Action;
use super::git::{self, Commit};
use super::relatives::logic_of;
use super::{Branch, Workspace, dedupe};
use crate::diagnostic::Place;
use crate::incremental;
use crate::incremental::filter::items::{self, MadeKey};
use crate::project::{NodeId, Project};
use crate::sql::{Dialect, expression};
use crate::warehouse::{ReadOptions, Session, Table};

/// A single-column key that is made from other columns.
#[derive(Clone, Debug)]
pub(super) struct HashedKey {
    /// As SQL.
    pub column: String,
    pub made: MadeKey,
    /// The model or the view that makes it.
    pub maker: NodeId,
}

impl HashedKey {
    pub fn of(workspace: &Workspace, model: NodeId, key: &[String]) -> Option<Self> {
        let project = workspace.project();
        let dialect = workspace.dialect();
        let [column] = key else { return None };
        let name = expression::as_name(column, dialect)?;
        let may_make_it = |&id: &NodeId| {
            let outputs = incremental::outputs_of(&workspace.renderer, id);
            outputs
                .iter()
                .any(|output| output.is_made_like_a_key && output.name == name)
        };
        logic_of(project, model)
            .into_iter()
            .rev()
            .filter(may_make_it)
            .find_map(|maker| {
                let sql = workspace
                    .preview(None, maker, Branch::Full, None)
                    .ok()?
                    .rendered
                    .sql;
                Some(Self {
                    column: column.clone(),
                    made: items::made_key(&sql, &project[maker].relation, dialect, &name)?,
                    maker,
                })
            })
    }

    pub fn inputs(&self, dialect: Dialect) -> Vec<String> {
        self.made
            .inputs
            .iter()
            .map(|name| as_written(name, dialect))
            .collect()
    }

    /// Whether the table has all that the key is made from.
    pub fn can_be_read_on(&self, session: &dyn Session, table: &Table) -> bool {
        let select = format!(
            "select {} = ({}) from {}",
            self.column, self.made.expression, table.relation
        );
        self.made
            .inputs
            .iter()
            .all(|name| table.column(name).is_some())
            && session.describe(&select, &ReadOptions::default()).is_ok()
    }

    /// The line that names the key, and the last commit to the lines that make it.
    pub fn origin(&self, project: &Project) -> (Place, Option<Commit>) {
        let node = &project[self.maker];
        let lines: Vec<_> = node.raw_sql.lines().map(str::to_lowercase).collect();
        let alias = format!("as {}", self.column.to_lowercase());
        let Some(last) = lines.iter().position(|line| line.contains(&alias)) else {
            return (node.place.clone(), None);
        };
        let mut open = 0;
        let first = (0..=last).rev().find(|&at| {
            open +=
                lines[at].matches(')').count() as isize - lines[at].matches('(').count() as isize;
            open <= 0
        });
        let first = first.unwrap_or(last) + 1;
        let file = &node.place.file;
        (
            Place::line(file.clone(), first),
            git::last_change(&project.root, file, first, last + 1),
        )
    }

    /// Removes the duplicates and gives the rest the keys that the next run will bring.
    pub fn dedupe(&self, model: NodeId, dialect: Dialect) -> Action {
        let by = self.inputs(dialect);
        let rekey = Some(self.made.expression.clone());
        Action::Dedupe(dedupe::Request {
            by,
            rekey,
            ..dedupe::Request::new(model)
        })
    }
}
