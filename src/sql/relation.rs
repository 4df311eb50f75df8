//! Names of tables and views.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::dialect::{Dialect, quote};

/// A table or view, named exactly as the catalog stores it. It always prints quoted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Relation {
    pub database: String,
    pub schema: String,
    pub name: String,
}

impl Relation {
    pub fn new(
        database: impl Into<String>,
        schema: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self {
            database: database.into(),
            schema: schema.into(),
            name: name.into(),
        }
    }

    /// Another relation in the same schema.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.database, &self.schema, name)
    }

    /// `schema.name`, for messages.
    pub fn label(&self, dialect: Dialect) -> String {
        format!(
            "{}.{}",
            dialect.display_name(&self.schema),
            dialect.display_name(&self.name)
        )
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [database, schema, name] =
            [&self.database, &self.schema, &self.name].map(|part| quote(part));
        write!(f, "{database}.{schema}.{name}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RelationKind {
    Table,
    View,
    MaterializedView,
    /// A foreign, external, dynamic or Iceberg table: readable, and never written here.
    Other,
}
