//! The state of a rebuild between the swap and the last hook: what the old relation had, and what
//! the new one is still to be given.

use super::attachments::{Attachments, Privilege};
use super::part::Part;
use crate::execute::Carried;
use crate::execute::backup::Record;
use crate::execute::writer::Purpose;
use crate::plan::create;
use crate::project::Node;
use crate::sql::RelationKind;
use crate::warehouse::Table;

#[derive(Clone)]
pub(super) struct Replacement {
    pub old: Attachments,
    pub old_kind: RelationKind,
    pub new_kind: RelationKind,
    /// What the project does not decide on is carried over. Otherwise nothing is, as in dbt.
    pub carries: bool,
    /// Old parts to be made again, unless the hooks turn out to decide on them.
    pub owed: Vec<Part>,
    /// Old parts that the new relation has too, and that a hook may yet make again.
    pub standing: Vec<Part>,
    /// Other tables' foreign keys that were dropped, to be added again.
    pub referrers: Vec<Part>,
    pub grants: Grants,
    /// The old relation, while it waits under another name for the hooks to end.
    pub aside: Option<Aside>,
    /// All that was owed has been made.
    pub is_settled: bool,
    /// The old table was given the new rows, so hooks do not meet a new one.
    pub is_in_place: bool,
    /// The carried grants are off the committed table, to see whether a hook makes any.
    pub withholds_grants: bool,
}

/// Whose grants the new relation has.
#[derive(Clone, PartialEq)]
pub(super) enum Grants {
    /// Those of the project's config and hooks, and of default privileges.
    Project,
    /// The old ones are to be carried, unless a hook adds to these, which default privileges gave.
    Owed(Vec<Privilege>),
    Carried,
}

#[derive(Clone)]
pub(super) struct Aside {
    pub table: Table,
    /// Its rows are to be kept for `undo`.
    pub record: Option<Record>,
}

/// The two sides of a rebuild, before either is changed.
pub(super) struct Sides<'a> {
    pub node: &'a Node,
    pub purpose: Purpose,
    pub old: &'a Table,
    pub new: &'a Table,
    /// What the config and default privileges gave the new relation. It may be left empty where
    /// nothing is carried.
    pub made: Attachments,
    /// Post-hooks follow in this transaction.
    pub has_hooks: bool,
    pub record: Option<&'a Record>,
}

impl Sides<'_> {
    pub fn carries(&self) -> bool {
        self.purpose != Purpose::Build && self.old.kind == self.new.kind
    }

    /// Whether an old part outlives the rebuild, as far as the config shows.
    pub fn keeps(&self, part: &Part) -> bool {
        let is_configured = part.is_from_config()
            || (self.node.has_enforced_contract() && part.is_constraint())
            || self
                .made
                .parts
                .iter()
                .any(|made| made.shares_category_with(part));
        self.carries() && (self.purpose == Purpose::Restore || !is_configured)
    }

    pub fn keeps_grants(&self) -> bool {
        self.carries() && (self.purpose == Purpose::Restore || !create::has_grants(self.node))
    }

    /// The state in which the new relation has nothing of the old one's yet.
    pub fn start(&self, old: Attachments) -> Replacement {
        let grants = if self.keeps_grants() {
            Grants::Owed(self.made.grants.clone())
        } else {
            Grants::Project
        };
        Replacement {
            owed: old
                .parts
                .iter()
                .filter(|part| self.keeps(part))
                .cloned()
                .collect(),
            old,
            old_kind: self.old.kind,
            new_kind: self.new.kind,
            carries: self.carries(),
            standing: Vec::new(),
            referrers: Vec::new(),
            grants,
            aside: None,
            is_settled: false,
            is_in_place: false,
            withholds_grants: false,
        }
    }
}

impl Replacement {
    /// The state in which a full refresh ended, given what its table has now.
    pub fn resumed(present: Attachments, carried: &Carried) -> Self {
        let mut standing = present.parts.clone();
        standing.retain(|part| carried.parts.contains(&part.label()));
        Self {
            old: present,
            old_kind: RelationKind::Table,
            new_kind: RelationKind::Table,
            carries: true,
            owed: Vec::new(),
            standing,
            referrers: Vec::new(),
            grants: if carried.has_grants {
                Grants::Carried
            } else {
                Grants::Project
            },
            aside: None,
            is_settled: true,
            is_in_place: false,
            withholds_grants: false,
        }
    }

    pub fn carried(&self) -> Carried {
        Carried {
            has_grants: self.grants == Grants::Carried && !self.old.grants.is_empty(),
            parts: self.standing.iter().map(Part::label).collect(),
        }
    }

    /// Those of the `present` parts that the project made.
    pub fn made_by_project<'a>(&self, present: &'a [Part]) -> Vec<&'a Part> {
        let is_old = |part: &Part| self.standing.iter().any(|old| old.has_same_name(part));
        present.iter().filter(|part| !is_old(part)).collect()
    }
}
