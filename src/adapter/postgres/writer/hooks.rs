//! Keeps what a table had from colliding with post-hooks, which under dbt always meet a new table.

use super::locks::lock_timeout;
use super::part::{Flag, Part, PartKind};
use super::replacement::{Grants, Replacement};
use super::sql::reset_grants;
use super::{DIALECT, PostgresWriter};
use crate::diagnostic::Result;
use crate::execute::backup::tolerate;
use crate::plan::create;
use crate::sql::script;
use crate::sql::token::{self, Token};

impl PostgresWriter<'_> {
    /// Forgets what a hook is about to drop, and drops what it is about to make again.
    pub(super) fn make_way_for(&self, hook: &str, replacement: &mut Replacement) -> Result<()> {
        let table = self.job.relation();
        if create::changes_grants(hook, table, DIALECT) {
            if replacement.grants == Grants::Carried {
                self.job.send(reset_grants(table))?;
            }
            replacement.grants = Grants::Project;
        }
        for statement in script::statements(hook, DIALECT) {
            let tokens: Vec<_> = token::code(statement, DIALECT).collect();
            if !replacement.old.publications.is_empty() {
                self.leave_publication_before(&tokens)?;
            }
            replacement.owed.retain(|part| !removes(&tokens, part));
            replacement.standing.retain(|part| !removes(&tokens, part));
            for part in replacement
                .standing
                .extract_if(.., |part| remakes(&tokens, part))
            {
                self.discard(&part)?;
            }
        }
        Ok(())
    }

    /// A table that was rewritten in place is still in the publication that a hook adds it to.
    fn leave_publication_before(&self, statement: &[Token]) -> Result<()> {
        let table = self.job.relation();
        let [alter, publication, name, add, tables @ ..] = statement else {
            return Ok(());
        };
        let adds = alter.is("alter") && publication.is("publication") && add.is("add");
        if !adds || !names(tables, &table.name) {
            return Ok(());
        }
        let leave = format!("alter publication {} drop table {table}", name.text);
        let left = if self.holds_model()? {
            self.job.attempt_statements(&[leave])
        } else {
            self.job.send([leave]).map(drop)
        };
        tolerate(left).map(drop)
    }

    /// Drops the old parts that the hooks have made a second time under another name, and those
    /// of a category that the hooks have turned out to decide on.
    pub(super) fn drop_superseded_parts(&self, replacement: &mut Replacement) -> Result<()> {
        if replacement.standing.is_empty() || !self.has_run_hooks.get() {
            return Ok(());
        }
        let present = self.inspect(self.job.relation())?;
        let mut made = replacement.made_by_project(&present.parts);
        made.retain(|part| !part.is_from_config());
        let has_old_grants = replacement.grants == Grants::Carried;
        let is_superseded = |old: &mut Part| {
            let is_needed = (old.is(Flag::Restrictive) && has_old_grants)
                || (old.is(Flag::Replica) && !present.publications.is_empty());
            let supersedes = |new: &&Part| {
                new.has_same_definition(old) || (new.shares_category_with(old) && !is_needed)
            };
            old.is_named() && made.iter().any(supersedes)
        };
        for part in replacement.standing.extract_if(.., is_superseded) {
            self.discard(&part)?;
        }
        Ok(())
    }

    /// A foreign key may rest on it, and it then stays.
    fn discard(&self, part: &Part) -> Result<()> {
        let dropped = if self.holds_model()? {
            self.exclusively(|| self.job.send([part.drop()]))
        } else {
            self.job.send([lock_timeout(self.patience()), part.drop()])
        };
        if part.kind == PartKind::Policy {
            // One that stayed could show rows that the project no longer shows.
            return dropped.map(drop);
        }
        tolerate(dropped).map(drop)
    }
}

fn removes(statement: &[Token], part: &Part) -> bool {
    if part.is(Flag::RowSecurity) || part.is(Flag::Forced) {
        let undoes = has(statement, &["disable", "row"])
            || (has(statement, &["no", "force"]) && part.is(Flag::Forced));
        return undoes && names(statement, &part.table.name);
    }
    let is_in_schema = matches!(part.kind, PartKind::Index | PartKind::Statistics);
    part.is_named()
        && names_after(statement, "drop", part)
        && (is_in_schema || names(statement, &part.table.name))
}

fn names(tokens: &[Token], name: &str) -> bool {
    tokens
        .iter()
        .any(|token| token.is_name() && DIALECT.stored_name(token.text) == name)
}

fn remakes(statement: &[Token], part: &Part) -> bool {
    let is_careful = has(statement, &["not", "exists"]) || has(statement, &["or", "replace"]);
    let takes_name = part.is_named()
        && ["create", "add"]
            .iter()
            .any(|verb| names_after(statement, verb, part));

    let adds_key = has(statement, &["alter", "table"])
        && has(statement, &["primary", "key"])
        && part.is_primary_key();
    !is_careful && names(statement, &part.table.name) && (takes_name || adds_key)
}

/// Whether a part's name follows `verb` and the kind of thing that it is, as in `drop index if
/// exists a.b`.
fn names_after(statement: &[Token], verb: &str, part: &Part) -> bool {
    let noun = match part.kind {
        PartKind::ForeignKey => PartKind::Constraint.to_string(),
        kind => kind.to_string(),
    };
    let after_noun = statement
        .iter()
        .skip_while(|token| !token.is(verb))
        .skip_while(|token| !token.is(&noun))
        .skip(1);
    let mut name = after_noun.take_while(|token| {
        !token.is_any(&[
            "on", "(", "check", "unique", "primary", "foreign", "before", "after",
        ])
    });
    name.any(|token| token.is_name() && DIALECT.stored_name(token.text) == part.name)
}

fn has(statement: &[Token], words: &[&str]) -> bool {
    statement
        .windows(words.len())
        .any(|window| window.iter().zip(words).all(|(token, word)| token.is(word)))
}
