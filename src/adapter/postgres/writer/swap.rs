//! Replaces a table or view with a new one, so that readers and all that is attached to it notice nothing.

use super::attachments::{Attachments, Dependent, Part};
use super::locks::is_one_of;
use super::{DIALECT, PostgresWriter};
use crate::diagnostic::{Code, Diagnostic, Kind, Result};
use crate::execute::backup::Record;
use crate::execute::writer::TableSpec;
use crate::plan::create::keyword;
use crate::plan::list;
use crate::sql::{Relation, RelationKind};
use crate::warehouse::Table;

/// A column, a function or an operator class that the new table's columns no longer give.
const NO_LONGER_FITS: &[&str] = &["42703", "42883", "42804", "42704"];

/// A part that is on the new table already, under a passing name.
type Early = (Part, String);

impl PostgresWriter<'_> {
    /// `spec` is that of a table; a view has none.
    pub(super) fn replace(
        &self,
        old: &Table,
        built: &Relation,
        spec: Option<&TableSpec>,
        record: Option<&Record>,
    ) -> Result<()> {
        let job = self.job;
        let kind = if spec.is_some() {
            RelationKind::Table
        } else {
            RelationKind::View
        };
        let new = job.session.table(built)?.unwrap_or_else(|| Table {
            relation: built.clone(),
            kind,
            ..old.clone()
        });
        let attached = self.inspect(&old.relation)?;
        let obstacles = self.obstacles(&attached);
        if !obstacles.is_empty() && !job.options.drop_dependents {
            let are_models = obstacles.iter().all(|obstacle| self.is_model(obstacle));
            if (old.kind, kind) == (RelationKind::Table, RelationKind::Table)
                && (!are_models || old.has_columns_of(&new))
            {
                return self.rewrite_in_place(
                    old,
                    &new,
                    &attached.parts,
                    &obstacles,
                    record,
                    |part| is_configured(part, spec),
                );
            }
            self.allow_dropping(&obstacles)?;
        }
        let is_carried = |part: &&Part| old.kind == kind && !is_configured(part, spec);
        let mut parts: Vec<_> = attached.parts.iter().filter(is_carried).cloned().collect();
        let mut early = Vec::new();
        if !spec.is_some_and(|spec| spec.has_hooks) {
            for part in parts.extract_if(.., |part| part.can_be_made_early()) {
                let name = format!("_hw_{}", uuid::Uuid::new_v4().simple());
                if self.make(&part, built, &name)? {
                    early.push((part, name));
                }
            }
        }
        let notes = job.notes.borrow().len();
        let referrers = self.exclusively(|| {
            job.notes.borrow_mut().truncate(notes);
            self.swap(old, &new, &attached, &early, record)
        })?;
        self.standing
            .borrow_mut()
            .extend(early.into_iter().map(|(part, _)| part));
        self.owed
            .borrow_mut()
            .extend(parts.into_iter().chain(referrers));
        Ok(())
    }

    /// Makes what the old table had, and the hooks have not made again.
    pub(super) fn make_owed_parts(&self) -> Result<()> {
        let owed = self.owed.take();
        if owed.is_empty() {
            return Ok(());
        }
        let present = self.inspect(self.job.relation())?;
        let present: Vec<_> = present
            .referrers
            .iter()
            .filter_map(Dependent::as_part)
            .chain(present.parts.clone())
            .collect();
        for part in owed {
            if !present
                .iter()
                .any(|other| other.table == part.table && part.is_superseded_by(other))
            {
                let is_made = self.make(&part, &part.table, &part.name)?;
                self.standing
                    .borrow_mut()
                    .extend((is_made && part.table == *self.job.relation()).then_some(part));
            }
        }
        Ok(())
    }

    /// What would be lost with the old relation. Another model's foreign key is not: it is made again.
    fn obstacles<'a>(&self, attached: &'a Attachments) -> Vec<&'a Dependent> {
        attached
            .obstacles
            .iter()
            .chain(
                attached
                    .referrers
                    .iter()
                    .filter(|referrer| !self.is_model(referrer)),
            )
            .collect()
    }

    pub(super) fn is_model(&self, dependent: &Dependent) -> bool {
        let other = dependent
            .relation
            .as_ref()
            .filter(|relation| *relation != self.job.relation());
        other.is_some_and(|relation| self.job.is_project_model(&relation.schema, &relation.name))
    }

    /// Refuses to drop what no run would make again.
    pub(super) fn allow_dropping(&self, dependents: &[&Dependent]) -> Result<()> {
        let foreign: Vec<_> = dependents
            .iter()
            .filter(|dependent| !self.is_model(dependent))
            .map(|dependent| &dependent.label)
            .collect();
        if foreign.is_empty() || self.job.options.drop_dependents {
            return Ok(());
        }
        Err(Diagnostic::refused(format!(
            "{} cannot be changed without dropping {}",
            self.job.relation().label(DIALECT),
            list(foreign)
        ))
        .hint("change or drop that first; --drop-dependents drops it as dbt would")
        .code(Code::Dependents))
    }

    /// False when the part no longer fits the table, which is said. Rows that break it fail the write, but another
    /// model's foreign key gives way, as in dbt, and a policy never does.
    pub(super) fn make(&self, part: &Part, table: &Relation, name: &str) -> Result<bool> {
        let Err(error) = self.job.attempt_statements(&part.create(table, name)) else {
            return Ok(true);
        };
        let is_anothers = part.table != *self.job.relation() && error.kind == Kind::Database;
        let may_go = (is_one_of(&error, NO_LONGER_FITS) && part.kind != "policy") || is_anothers;
        if may_go || (self.job.options.drop_dependents && error.kind == Kind::Database) {
            self.job.note(format!(
                "dropped the {} {} of {}: {}",
                part.kind,
                part.name,
                part.table.label(DIALECT),
                error.message
            ));
            return Ok(false);
        }
        if error.kind != Kind::Database {
            return Err(error);
        }
        let mut refusal = Diagnostic::refused(format!(
            "the new table cannot keep the {} {}: {}",
            part.kind, part.name, error.message
        ));
        refusal.notes = error.notes.clone();
        Err(refusal
            .hint("mend the model, or drop that first; --drop-dependents drops it as dbt would")
            .code(Code::Dependents))
    }

    /// Gives the foreign keys of other models that it had to drop.
    fn swap(
        &self,
        old: &Table,
        new: &Table,
        seen: &Attachments,
        early: &[Early],
        record: Option<&Record>,
    ) -> Result<Vec<Part>> {
        let (job, name) = (self.job, &old.relation);
        let mut views: Vec<_> = seen
            .views
            .iter()
            .filter_map(|view| view.relation.as_ref())
            .collect();
        let mut tables: Vec<_> = seen
            .referrers
            .iter()
            .filter_map(|referrer| referrer.relation.as_ref())
            .collect();
        if old.kind == RelationKind::Table {
            tables.insert(0, name)
        } else {
            views.push(name)
        }
        self.lock_for_change(&views, &tables)?;

        // Only now can nothing more be attached.
        let attached = self.inspect_locked(name)?;
        let obstacles = self.obstacles(&attached);
        self.allow_dropping(&obstacles)?;
        let referrers: Vec<_> = attached
            .referrers
            .iter()
            .filter(|key| self.is_model(key))
            .filter_map(Dependent::as_part)
            .collect();
        job.send(referrers.iter().map(Part::drop))?;

        let aside = self.helper("old");
        let exchange = [(name, &aside), (&new.relation, name)]
            .map(|(from, to)| format!("alter table {from} rename to {}", DIALECT.quote(&to.name)));
        let repoint = attached.views.iter().filter_map(|view| {
            Some(super::views::redefinition(
                view.relation.as_ref()?,
                view.detail.as_deref(),
                &view.definition,
            ))
        });
        match job.attempt_statements(&exchange.iter().cloned().chain(repoint).collect::<Vec<_>>()) {
            // A view cannot be pointed at columns of other types, only made again.
            Err(error) if error.kind == Kind::Database => {
                self.around_views(name, None, || job.send(&exchange).map(drop))?
            }
            other => other?,
        }

        match record {
            Some(record) if obstacles.is_empty() => self.keep_moved(&aside, record)?,
            _ => {
                record
                    .map(|record| self.keep_copy(&aside, record))
                    .transpose()?;
                obstacles.iter().for_each(|obstacle| {
                    job.note(format!("dropped {}, as dbt does", obstacle.label))
                });
                job.send_ahead([format!(
                    "drop {} {aside}{}",
                    keyword(old.kind),
                    if obstacles.is_empty() { "" } else { " cascade" }
                )])?;
            }
        }
        let restore = attached.restore(
            name,
            new.kind,
            |column| new.column(column).is_some(),
            old.kind == new.kind,
        );
        job.send(
            early
                .iter()
                .map(|(part, early_name)| part.rename_from(early_name))
                .chain(restore),
        )?;
        Ok(referrers)
    }
}

/// Whether the model's config decides on a part, so that the new table's stands in for the old one's.
fn is_configured(part: &Part, spec: Option<&TableSpec>) -> bool {
    let configured = |spec: &TableSpec| {
        part.is_from_config() || (spec.contract.is_some() && part.is_constraint())
    };
    spec.filter(|spec| !spec.is_restoration)
        .is_some_and(configured)
}
