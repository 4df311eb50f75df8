//! Keeps what a table had from colliding with the post-hooks that made it, which under dbt always meet a new table.

use super::attachments::Part;
use super::locks::lock_timeout;
use super::{DIALECT, PostgresWriter};
use crate::diagnostic::Result;
use crate::execute::backup::tolerate;
use crate::sql::script;
use crate::sql::token::{self, Token};

impl PostgresWriter<'_> {
    /// Forgets what a hook is about to drop, and drops what it is about to make again.
    pub(super) fn make_way_for(&self, hook: &str) -> Result<()> {
        for statement in script::statements(hook, DIALECT) {
            let tokens: Vec<_> = token::code(statement, DIALECT).collect();
            self.owed
                .borrow_mut()
                .retain(|part| !removes(&tokens, part));
            self.standing
                .borrow_mut()
                .retain(|part| !removes(&tokens, part));
            let in_the_way: Vec<_> = self
                .standing
                .borrow_mut()
                .extract_if(.., |part| remakes(&tokens, part))
                .collect();
            in_the_way.iter().try_for_each(|part| self.discard(part))?;
        }
        Ok(())
    }

    /// Drops what the hooks have made a second time, under another name.
    pub(super) fn drop_repeated_parts(&self) -> Result<()> {
        let standing = self.standing.borrow().clone();
        if standing.is_empty() || !self.has_run_hooks.take() {
            return Ok(());
        }
        let present = self.inspect(self.job.relation())?.parts;
        let is_new = |part: &&Part| {
            !part.is_from_config() && standing.iter().all(|old| old.name != part.name)
        };
        let is_repeated = |old: &&Part| {
            present
                .iter()
                .filter(is_new)
                .any(|new| new.has_same_definition(old))
        };
        standing
            .iter()
            .filter(|old| old.is_named())
            .filter(is_repeated)
            .try_for_each(|old| self.discard(old))
    }

    /// A foreign key may rest on it, and it then stays.
    pub(super) fn discard(&self, part: &Part) -> Result<()> {
        let dropped = if self.holds_model()? {
            self.exclusively(|| self.job.send([part.drop()]))
        } else {
            self.job.send([lock_timeout(self.patience()), part.drop()])
        };
        tolerate(dropped).map(drop)
    }
}

fn removes(statement: &[Token], part: &Part) -> bool {
    let undoes_setting = has(statement, &["disable", "row"])
        || (has(statement, &["no", "force"]) && part.name.starts_with("force"));
    (part.is_named() && names_after(statement, "drop", part))
        || (part.name.ends_with("row level security") && undoes_setting)
}

fn remakes(statement: &[Token], part: &Part) -> bool {
    let is_careful = has(statement, &["not", "exists"]) || has(statement, &["or", "replace"]);
    let takes_name = part.is_named()
        && ["create", "add"]
            .iter()
            .any(|verb| names_after(statement, verb, part));
    let is_on_its_table = statement
        .iter()
        .any(|token| token.is_name() && DIALECT.stored_name(token.text) == part.table.name);
    let adds_key = has(statement, &["alter", "table"])
        && has(statement, &["primary", "key"])
        && part.is_primary_key();
    !is_careful && is_on_its_table && (takes_name || adds_key)
}

/// Whether a part's name follows `verb` and the kind of thing that it is, as in `drop index if exists a.b`.
fn names_after(statement: &[Token], verb: &str, part: &Part) -> bool {
    let noun = if part.kind == "foreign key" {
        "constraint"
    } else {
        &part.kind
    };
    let after_noun = statement
        .iter()
        .skip_while(|token| !token.is(verb))
        .skip_while(|token| !token.is(noun))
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
