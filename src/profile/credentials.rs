//! The rendered keys of one output of `profiles.yml`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::diagnostic::{Diagnostic, Place, Result};
use crate::sql::Dialect;

#[derive(Clone)]
pub struct Credentials {
    pub dialect: Dialect,
    /// Where the output starts.
    pub place: Place,
    values: BTreeMap<String, (String, Place)>,
}

impl Credentials {
    pub fn new(dialect: Dialect, place: Place) -> Self {
        Self {
            dialect,
            place,
            values: BTreeMap::new(),
        }
    }

    /// `key` is dbt's main spelling: `database` for `dbname`, `password` for `pass`.
    pub fn set(&mut self, key: &str, value: impl Into<String>, place: Place) {
        self.values.insert(key.to_owned(), (value.into(), place));
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|(value, _)| value.as_str())
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        self.text(key).ok_or_else(|| {
            Diagnostic::project(format!("the target has no `{key}`"))
                .at(self.place.clone())
                .hint(format!("add `{key}:` to it"))
        })
    }

    /// A number or a boolean.
    pub fn parsed<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let invalid = |text| {
            Diagnostic::project(format!("`{text}` is not a valid `{key}`")).at(self.place_of(key))
        };
        self.text(key)
            .map(|text| {
                text.trim()
                    .to_lowercase()
                    .parse()
                    .map_err(|_| invalid(text))
            })
            .transpose()
    }

    /// The line that sets `key`, else the output's.
    pub fn place_of(&self, key: &str) -> Place {
        self.values
            .get(key)
            .map_or(&self.place, |(_, place)| place)
            .clone()
    }
}

/// Names the keys only: the values hold secrets.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}
