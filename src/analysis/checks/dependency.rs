//! Functional dependencies: which values are the same in all rows that agree on some keys.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use crate::analysis::flow::Flow;
use crate::analysis::value::{InputId, Operation, ValueId};
use crate::analysis::with_stack;

/// The calls from whose result each argument can be told, as from a surrogate key.
#[rustfmt::skip]
const KEEP_ARGUMENTS: [&str; 20] = [
    "::", "::text", "||", "coalesce", "concat", "concat_ws", "hash", "ifnull", "lower", "md5", "md5_binary", "md5_hex",
    "nullif", "nvl", "row", "sha1", "sha2", "sha256", "to_varchar", "upper",
];

pub struct Dependencies<'a> {
    flow: &'a Flow,
    known: HashSet<ValueId>,
    /// Whether a joined table is taken to have one row for each value of its join keys.
    assumes_lookups: bool,
    found: RefCell<HashMap<ValueId, bool>>,
}

impl<'a> Dependencies<'a> {
    pub fn on(flow: &'a Flow, keys: &[ValueId]) -> Self {
        let mut known = HashSet::new();
        let mut open = keys.to_vec();
        while let Some(id) = open.pop() {
            if known.insert(id) {
                open.extend(kept_arguments(flow, id));
                if flow.values.traits(id).varies {
                    open.extend(flow.equal.get(&id).into_iter().flatten());
                }
            }
        }
        Self {
            flow,
            known,
            assumes_lookups: false,
            found: RefCell::default(),
        }
    }

    pub fn assuming_lookups(self) -> Self {
        Self {
            assumes_lookups: true,
            found: RefCell::default(),
            ..self
        }
    }

    pub fn determine_all(&self, values: &[ValueId]) -> bool {
        values.iter().all(|value| self.determine(*value))
    }

    pub fn determine(&self, id: ValueId) -> bool {
        let traits = self.flow.values.traits(id);
        if self.known.contains(&id) || !(traits.varies || traits.reads_stored) {
            return true;
        }
        if let Some(found) = self.found.borrow().get(&id) {
            return *found;
        }
        // A value that is met again on the way cannot vouch for itself.
        self.found.borrow_mut().insert(id, false);
        let found = with_stack(|| self.follows(id));
        self.found.borrow_mut().insert(id, found);
        found
    }

    fn follows(&self, id: ValueId) -> bool {
        let flow = self.flow;
        let value = &flow.values[id];
        let is_computed = match &value.operation {
            Operation::Column(input, _) => self.determine_row(*input),
            Operation::Aggregate { step, .. } => self.determine_all(&flow.steps[*step].keys),
            Operation::Ambiguous => value
                .arguments
                .iter()
                .any(|candidate| self.determine(*candidate)),
            Operation::Subquery { .. } => self.determine_all(&value.arguments[1..]),
            Operation::Call(_) => {
                self.determine_all(&value.arguments) || self.is_coarser_period(id)
            }
            Operation::Union | Operation::IncrementalOnly => self.determine_all(&value.arguments),
            _ => false,
        };
        is_computed
            || flow
                .equal
                .get(&id)
                .into_iter()
                .flatten()
                .any(|other| self.determine(*other))
    }

    /// Whether the keys pick out one row of an input.
    pub fn determine_row(&self, input: InputId) -> bool {
        let flow = self.flow;
        let read = &flow.inputs[input.0];
        let has_column = |name| {
            flow.values
                .find_column(input, name)
                .is_some_and(|column| self.determine(column))
        };
        read.table
            .unique
            .iter()
            .any(|names| names.iter().all(has_column))
            || (self.assumes_lookups
                && [&read.join_keys, &read.lookup_keys]
                    .into_iter()
                    .any(|keys| !keys.is_empty() && self.determine_all(keys)))
    }

    /// The month of a time follows from its day.
    fn is_coarser_period(&self, id: ValueId) -> bool {
        let times = super::time::readings(self.flow, id);
        let mut known = self
            .known
            .iter()
            .flat_map(|key| super::time::readings(self.flow, *key));
        times.iter().any(|time| time.period.is_some())
            && known.any(|key| {
                times
                    .iter()
                    .any(|time| time.root == key.root && time.is_made_of(key.period))
            })
    }
}

/// The arguments that can be told from a value.
pub fn kept_arguments(flow: &Flow, id: ValueId) -> &[ValueId] {
    let value = &flow.values[id];
    match &value.operation {
        Operation::Union | Operation::Ambiguous | Operation::IncrementalOnly => &value.arguments,
        Operation::Call(name) if KEEP_ARGUMENTS.contains(&&**name) => &value.arguments,
        _ => &[],
    }
}
