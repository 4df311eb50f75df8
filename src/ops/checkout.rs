//! Which commit the project's files are at.

use std::fmt;

use super::Workspace;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkout {
    pub branch: String,
    pub commit: String,
    /// How many files below the project's root differ from it.
    pub changed: u64,
}

/// `None` without git, and outside a repository.
pub fn checkout(workspace: &Workspace) -> Option<Checkout> {
    let status = super::git::git(
        &workspace.project().root,
        &["status", "--porcelain=v2", "--branch", "."],
    )?;
    let mut checkout = Checkout::default();
    for line in status.lines() {
        match line
            .strip_prefix("# ")
            .and_then(|header| header.split_once(' '))
        {
            Some(("branch.head", name)) => checkout.branch = name.into(),
            Some(("branch.oid", hash)) => {
                checkout.commit = hash
                    .chars()
                    .take_while(char::is_ascii_hexdigit)
                    .take(7)
                    .collect()
            }
            Some(_) => {}
            None => checkout.changed += 1,
        }
    }
    Some(checkout)
}

/// `main@26c13bb +1 changed`.
impl fmt::Display for Checkout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.branch,
            if self.commit.is_empty() { "" } else { "@" },
            self.commit
        )?;
        if self.changed > 0 {
            write!(f, " +{} changed", self.changed)
        } else {
            Ok(())
        }
    }
}
