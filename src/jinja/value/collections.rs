//! Lists and dicts that are shared and change in place.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::{Equivalent, IndexMap};
use parking_lot::RwLock;

use super::Value;
use crate::jinja::limits;

/// Dropping deeply nested collections recurses, so `Drop` grows the stack as needed.
#[derive(Default)]
struct Shared<T: Default>(RwLock<T>);

impl<T: Default> Drop for Shared<T> {
    fn drop(&mut self) {
        limits::with_stack(|| drop(std::mem::take(self.0.get_mut())));
    }
}

#[derive(Clone, Default)]
pub struct List(Arc<Shared<Vec<Value>>>);

impl List {
    pub fn len(&self) -> usize {
        self.0.0.read().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Option<Value> {
        self.0.0.read().get(index).cloned()
    }

    pub fn to_vec(&self) -> Vec<Value> {
        self.0.0.read().clone()
    }

    pub fn push(&self, item: impl Into<Value>) {
        self.edit(|items| items.push(item.into()));
    }

    /// `change` runs under the write lock. It must not inspect the items, since one may be this
    /// list.
    pub(in crate::jinja) fn edit<T>(&self, change: impl FnOnce(&mut Vec<Value>) -> T) -> T {
        change(&mut self.0.0.write())
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl FromIterator<Value> for List {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Self(Arc::new(Shared(RwLock::new(items.into_iter().collect()))))
    }
}

/// Keeps the order of insertion.
#[derive(Clone, Default)]
pub struct Dict(Arc<Shared<IndexMap<Value, Value>>>);

impl Dict {
    pub fn len(&self) -> usize {
        self.0.0.read().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &Value) -> Option<Value> {
        self.0.0.read_recursive().get(key).cloned()
    }

    pub fn get_str(&self, key: &str) -> Option<Value> {
        self.0.0.read_recursive().get(&StrKey(key)).cloned()
    }

    pub fn insert(&self, key: impl Into<Value>, value: impl Into<Value>) {
        let key = key.into();
        let value = value.into();
        self.0.0.write().insert(key, value);
    }

    pub fn remove(&self, key: &Value) -> Option<Value> {
        limits::count_bytes(self.len() * size_of::<Value>());
        self.0.0.write().shift_remove(key)
    }

    pub fn pop(&self) -> Option<(Value, Value)> {
        self.0.0.write().pop()
    }

    pub fn clear(&self) {
        self.0.0.write().clear();
    }

    pub fn keys(&self) -> Vec<Value> {
        self.0.0.read().keys().cloned().collect()
    }

    pub fn entries(&self) -> Vec<(Value, Value)> {
        self.0
            .0
            .read()
            .iter()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl FromIterator<(Value, Value)> for Dict {
    fn from_iter<I: IntoIterator<Item = (Value, Value)>>(entries: I) -> Self {
        Self(Arc::new(Shared(RwLock::new(entries.into_iter().collect()))))
    }
}

/// Finds a string key without making a `Value` of it.
struct StrKey<'a>(&'a str);

impl Hash for StrKey<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl Equivalent<Value> for StrKey<'_> {
    fn equivalent(&self, key: &Value) -> bool {
        key.as_str() == Some(self.0)
    }
}
