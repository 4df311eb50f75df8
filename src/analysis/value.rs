//! What each column holds, as an expression over the columns of the query's inputs. Equal
//! expressions share one id.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::syntax::Name;

#[rustfmt::skip]
const CLOCKS: [&str; 10] = [
    "clock_timestamp", "current_date", "current_timestamp", "getdate", "localtimestamp", "now", "statement_timestamp",
    "sysdate", "systimestamp", "transaction_timestamp",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(usize);

/// One reading of a table. A table that is read twice has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InputId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Column(InputId, Name),
    /// A column of the model's own table.
    Stored(InputId, Name),
    Literal(Name),
    Null,
    Call(Name),
    /// A function of all the rows of a group. `step` is its grouping's position among the steps.
    Aggregate {
        function: Name,
        step: usize,
        is_grouped: bool,
    },
    Window {
        function: Name,
        step: usize,
    },
    /// A column of a union, with an argument for each branch.
    Union,
    /// A name that any of several joined tables may have, with an argument for each.
    Ambiguous,
    /// A value that a function such as `unnest` gives for each of its rows.
    Element(usize, Name),
    /// The first argument is the subquery's value, and the rest are the outer values that it reads.
    Subquery {
        is_cut: bool,
    },
    /// Its argument, written only in the incremental branch.
    IncrementalOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub operation: Operation,
    pub arguments: Vec<ValueId>,
}

/// What a value depends on, through any number of operations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// It differs from one input row to the next.
    pub varies: bool,
    pub reads_stored: bool,
    /// It holds a subquery over rows that the filter has cut.
    pub reads_batch: bool,
    pub reads_clock: bool,
    pub is_incremental_only: bool,
    pub has_aggregate: bool,
    pub has_window: bool,
}

#[derive(Default)]
pub struct Values(IndexMap<Value, Traits>);

impl std::ops::Index<ValueId> for Values {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        self.0.get_index(id.0).expect("an id comes from `add`").0
    }
}

impl Values {
    pub fn add(&mut self, operation: Operation, arguments: Vec<ValueId>) -> ValueId {
        let mut traits = Traits::default();
        for argument in &arguments {
            let inner = self.traits(*argument);
            traits.varies |= inner.varies;
            traits.reads_stored |= inner.reads_stored;
            traits.reads_batch |= inner.reads_batch;
            traits.reads_clock |= inner.reads_clock;
            traits.is_incremental_only |= inner.is_incremental_only;
            traits.has_aggregate |= inner.has_aggregate;
            traits.has_window |= inner.has_window;
        }
        match &operation {
            Operation::Column(..) | Operation::Element(..) => traits.varies = true,
            Operation::Stored(..) => traits.reads_stored = true,
            Operation::Call(name) => traits.reads_clock |= CLOCKS.contains(&&**name),
            Operation::Aggregate { is_grouped, .. } => {
                traits.varies = *is_grouped && (traits.varies || !traits.reads_stored);
                traits.has_aggregate = true;
            }
            Operation::Window { .. } => {
                traits.varies |= !traits.reads_stored;
                traits.has_window = true;
            }
            Operation::Subquery { is_cut } => {
                traits.varies = arguments.len() > 1;
                traits.reads_batch |= is_cut;
            }
            Operation::IncrementalOnly => traits.is_incremental_only = true,
            Operation::Literal(_) | Operation::Null | Operation::Union | Operation::Ambiguous => {}
        }
        let value = Value {
            operation,
            arguments,
        };
        ValueId(self.0.insert_full(value, traits).0)
    }

    pub fn call(&mut self, name: &str, arguments: Vec<ValueId>) -> ValueId {
        self.add(Operation::Call(name.into()), arguments)
    }

    pub fn traits(&self, id: ValueId) -> Traits {
        self.0[id.0]
    }

    /// In the order that they were added, so each comes after its arguments.
    pub fn ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.0.len()).map(ValueId)
    }

    /// An input's column, if the query reads it.
    pub fn find_column(&self, input: InputId, name: &Name) -> Option<ValueId> {
        let column = Value {
            operation: Operation::Column(input, name.clone()),
            arguments: Vec::new(),
        };
        self.0.get_index_of(&column).map(ValueId)
    }

    /// A test of whether a value is computed from one that `is_source` accepts.
    pub fn derived_from(&self, is_source: impl Fn(ValueId) -> bool) -> impl Fn(ValueId) -> bool {
        let mut derived: Vec<bool> = Vec::with_capacity(self.count());
        for id in self.ids() {
            derived.push(
                is_source(id)
                    || self[id]
                        .arguments
                        .iter()
                        .any(|argument| derived[argument.0]),
            );
        }
        move |id| derived[id.0]
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The function's name and its arguments, if the value is a call.
    pub fn as_call(&self, id: ValueId) -> Option<(&str, &[ValueId])> {
        match &self[id].operation {
            Operation::Call(name) => Some((name, &self[id].arguments)),
            _ => None,
        }
    }

    pub fn as_literal(&self, id: ValueId) -> Option<&str> {
        match &self[id].operation {
            Operation::Literal(text) => Some(text),
            _ => None,
        }
    }

    /// The roots and the values below them, each once. `next` chooses the arguments to go on with.
    pub fn reach<'a>(
        &'a self,
        roots: &[ValueId],
        next: impl Fn(ValueId) -> &'a [ValueId],
    ) -> Vec<ValueId> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        let mut open: Vec<_> = roots.iter().rev().copied().collect();
        while let Some(id) = open.pop() {
            if seen.insert(id) {
                found.push(id);
                open.extend(next(id).iter().rev());
            }
        }
        found
    }

    /// The roots and every value that they are computed from.
    pub fn parts(&self, roots: &[ValueId]) -> Vec<ValueId> {
        self.reach(roots, |id| &self[id].arguments)
    }

    /// The input columns that the roots are computed from.
    pub fn columns(&self, roots: &[ValueId]) -> Vec<(InputId, &Name)> {
        let column = |id: ValueId| match &self[id].operation {
            Operation::Column(input, name) => Some((*input, name)),
            _ => None,
        };
        self.parts(roots).into_iter().filter_map(column).collect()
    }

    /// The names of every column that the query reads from inputs that meet a condition.
    pub fn names_read(&self, wanted: impl Fn(InputId) -> bool) -> impl Iterator<Item = &Name> {
        self.0
            .keys()
            .filter_map(move |value| match &value.operation {
                Operation::Column(input, name) if wanted(*input) => Some(name),
                _ => None,
            })
    }
}
