//! Gives a table new rows without replacing it, for when something attached to it could not follow a new one.

use super::attachments::{Dependent, Part};
use super::{DIALECT, PostgresWriter};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::execute::backup::Record;
use crate::plan::{Alteration, BatchStats, Change, Keyed, Layout, Rule, all, list};
use crate::warehouse::{Column, ForeignKey, Table};
use crate::words::count;

impl PostgresWriter<'_> {
    /// Deletes and inserts, since `truncate` would stop readers and show earlier snapshots an empty table.
    /// The parts that are `configured` become those of the new table, and the others stay.
    pub(super) fn rewrite_in_place(
        &self,
        old: &Table,
        new: &Table,
        present: &[Part],
        obstacles: &[&Dependent],
        record: Option<&Record>,
        configured: impl Fn(&Part) -> bool,
    ) -> Result<()> {
        let job = self.job;
        let built = &new.relation;
        job.note(format!(
            "rewrote the rows in place, to keep {}",
            list(obstacles.iter().map(|obstacle| &obstacle.label))
        ));
        // A policy that hid rows from us would leave them beside the new ones. This makes it an error.
        job.send(["set local row_security = off"])?;
        record
            .map(|record| self.keep_copy(&old.relation, record))
            .transpose()?;
        let wanted: Vec<_> = self
            .inspect(&new.relation)?
            .parts
            .into_iter()
            .filter(&configured)
            .collect();
        let (ruled, standing): (Vec<_>, Vec<_>) = present.iter().cloned().partition(&configured);
        let twin = |parts: &[Part], part: &Part| {
            parts
                .iter()
                .find(|other| other.has_same_definition(part))
                .cloned()
        };
        // A key goes before the `not null` that it implies.
        let mut stale: Vec<_> = ruled
            .iter()
            .filter(|part| twin(&wanted, part).is_none())
            .collect();
        stale.sort_by_key(|part| !part.is_named());
        stale.into_iter().try_for_each(|part| self.discard(part))?;

        self.refill(old, new)?;
        job.send([
            format!("drop table {built}"),
            "set local row_security to default".into(),
        ])?;
        for part in &wanted {
            match twin(&ruled, part) {
                None => job.send(part.create(&old.relation, &part.name))?,
                // `build` took the name of a contract's key for the new table.
                Some(kept)
                    if part.kind == "constraint"
                        && kept.name != part.name
                        && !part.name.starts_with("_hw_") =>
                {
                    job.send([format!(
                        "alter index {} rename to {}",
                        old.relation.sibling(kept.name),
                        DIALECT.quote(&part.name)
                    )])?
                }
                Some(_) => continue,
            };
        }
        self.standing.borrow_mut().extend(standing);
        Ok(())
    }

    fn refill(&self, old: &Table, new: &Table) -> Result<()> {
        let (job, table, built) = (self.job, &old.relation, new.relation.to_string());
        let is_written =
            |column: &&Column| old.column(&column.name).is_none_or(|old| !old.is_generated);
        let written: Vec<_> = new.columns.iter().filter(is_written).cloned().collect();
        let referrer = old
            .referenced_by
            .iter()
            .find(|key| key.from != old.relation);
        if referrer.is_none() {
            job.send([format!("delete from {table}")])?;
        }
        // With the old rows gone, a column may take a type that they could not have been cast to.
        let statement = |alteration: &Alteration| match alteration {
            Alteration::Retype { column, data_type } if referrer.is_none() => {
                format!(
                    "alter table {table} alter column {} set data type {data_type} using null",
                    DIALECT.quote(column)
                )
            }
            _ => alteration.statement(table, DIALECT),
        };
        let alterations = alterations(old, new);
        if !alterations.is_empty() {
            self.alter_with(old, &alterations, statement)?;
        }
        if let Some(key) = referrer {
            return self.merge_by_referenced_key(old, &built, &Layout::of(&written, DIALECT), key);
        }
        let columns = list(written.iter().map(|column| DIALECT.quote(&column.name)));
        job.send([format!(
            "insert into {table} ({columns}) overriding system value select {columns} from {built}"
        )])
        .map(drop)
    }

    /// A referenced row is updated and never deleted, so that nothing cascades.
    fn merge_by_referenced_key(
        &self,
        old: &Table,
        built: &str,
        layout: &Layout,
        by: &ForeignKey,
    ) -> Result<()> {
        let (job, table) = (self.job, old.relation.to_string());
        let equal = |left: &str, lefts: &[String], rights: &[String]| {
            all(lefts
                .iter()
                .zip(rights)
                .map(|(a, b)| format!("{left}.{} = stored.{}", DIALECT.quote(a), DIALECT.quote(b))))
        };
        let is_gone = format!(
            "not exists (select from {built} as new where {})",
            equal("new", &by.to_columns, &by.to_columns)
        );
        for key in old
            .referenced_by
            .iter()
            .filter(|key| key.from != old.relation)
        {
            let is_referenced = format!(
                "exists (select from {} as referrer where {})",
                key.from,
                equal("referrer", &key.from_columns, &key.to_columns)
            );
            let orphaning = job
                .send([format!(
                    "select count(*) from {table} as stored where {is_gone} and {is_referenced}"
                )])?
                .count_or_zero(0, 0);
            if orphaning > 0 {
                let (from, rows) = (key.from.label(DIALECT), count(orphaning, "row"));
                return Err(Diagnostic::refused(format!(
                    "the foreign key {} of {from} points at {rows} that the new table lacks",
                    key.name
                ))
                .hint("remove the rows that point at them; --drop-dependents drops the foreign key as dbt would")
                .code(Code::Dependents));
            }
        }
        // The key may be an identity, which cannot be assigned.
        let names = layout
            .columns
            .iter()
            .map(|mapped| mapped.column.name.clone());
        let updates = Some(names.filter(|name| !by.to_columns.contains(name)).collect());
        let keyed = Keyed {
            nulls_match: false,
            updates,
            ..Keyed::replacing(
                by.to_columns
                    .iter()
                    .map(|column| DIALECT.quote(column))
                    .collect(),
            )
        };
        let change = Change {
            layout,
            rule: &Rule::Append,
            table: &table,
            batch: built,
            stats: &BatchStats::default(),
        };
        let is_whole =
            format!("select (select count(*) from {table}) = (select count(*) from {built})");
        let reply = job.send([
            format!("delete from {table} as stored where {is_gone}"),
            change.merge(&keyed, true),
            is_whole,
        ])?;
        if reply.cell(0, 0) == Some("f") {
            return Err(Diagnostic::refused(format!(
                "the new rows repeat the key that the foreign key {} points at",
                by.name
            ))
            .hint("keep one row for each key in the model's select"));
        }
        Ok(())
    }
}

/// What gives the old table the new one's columns. A generated column is the table's own, and stays.
fn alterations(old: &Table, new: &Table) -> Vec<Alteration> {
    let changed = new.columns.iter().filter_map(|wanted| {
        let (column, data_type) = (wanted.name.clone(), wanted.data_type.clone());
        match old.column(&column) {
            None => Some(Alteration::Add { column, data_type }),
            Some(present) if present.data_type == data_type => None,
            Some(_) => Some(Alteration::Retype { column, data_type }),
        }
    });
    let gone = old
        .columns
        .iter()
        .filter(|column| !column.is_generated && new.column(&column.name).is_none());
    changed
        .chain(gone.map(|column| Alteration::Drop {
            column: column.name.clone(),
        }))
        .collect()
}
