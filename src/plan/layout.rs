//! The table's columns after `on_schema_change`, and how the batch fills them.

use super::{enclosed, list};
use crate::diagnostic::Result;
use crate::sql::data_type::{DataType, cast, cast_target, without_arguments};
use crate::sql::{Dialect, Relation, expression};
use crate::warehouse::{Column, ValueKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Alteration {
    Add { column: String, data_type: String },
    Drop { column: String },
    Retype { column: String, data_type: String },
}

impl Alteration {
    pub fn statement(&self, table: &Relation, dialect: Dialect) -> String {
        let column = dialect.quote(self.column());
        match self {
            Self::Add { data_type, .. } => {
                format!("alter table {table} add column {column} {data_type}")
            }

            Self::Drop { .. } => format!("alter table {table} drop column {column}"),
            Self::Retype { data_type, .. } => {
                let conversion = dialect.planner().conversion(&column, data_type);
                format!(
                    "alter table {table} alter column {column} set data type {data_type}{conversion}"
                )
            }
        }
    }

    pub fn column(&self) -> &str {
        let (Self::Add { column, .. } | Self::Drop { column } | Self::Retype { column, .. }) = self;
        column
    }

    pub fn describe(&self, dialect: Dialect) -> String {
        let column = dialect.display_name(self.column());
        match self {
            Self::Add { data_type, .. } => format!("adds the column {column} ({data_type})"),
            Self::Drop { .. } => format!("drops the column {column}"),
            Self::Retype { data_type, .. } => format!("changes the column {column} to {data_type}"),
        }
    }
}

/// A column of the table as the run leaves it.
#[derive(Clone, Debug, PartialEq)]
pub struct MappedColumn {
    pub column: Column,
    /// The batch's column of that name, if the run writes it.
    pub source: Option<Column>,
}

impl MappedColumn {
    /// Whether storing the batch's value keeps it as it is.
    pub fn is_exact(&self) -> bool {
        self.has_same_type()
            || self
                .source
                .as_ref()
                .is_some_and(|source| type_of(&self.column).holds(type_of(source)))
    }

    /// Whether the batch has the column in the table's own type.
    pub fn has_same_type(&self) -> bool {
        self.source
            .as_ref()
            .is_some_and(|source| source.data_type == self.column.data_type)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub dialect: Dialect,
    pub columns: Vec<MappedColumn>,
    pub alterations: Vec<Alteration>,
    /// The batch's columns that the table does not take.
    pub ignored: Vec<String>,
}

impl Layout {
    /// The layout of a table that is made from the batch.
    pub fn of(columns: &[Column], dialect: Dialect) -> Self {
        let columns = columns
            .iter()
            .map(|column| MappedColumn {
                column: column.clone(),
                source: Some(column.clone()),
            })
            .collect();
        Self {
            dialect,
            columns,
            alterations: Vec::new(),
            ignored: Vec::new(),
        }
    }

    /// Leaves all but these columns to their defaults. With none named, all are written.
    pub fn write_only(&mut self, written: &[String]) -> Result<()> {
        written
            .iter()
            .try_for_each(|column| super::rule::require_column(self, column))?;
        let names: Vec<_> = written
            .iter()
            .map(|column| self.dialect.stored_name(column))
            .collect();
        for mapped in self
            .columns
            .iter_mut()
            .filter(|mapped| !names.is_empty() && !names.contains(&mapped.column.name))
        {
            mapped.source = None;
        }
        Ok(())
    }

    /// The model's select, with the columns converted that the table would compare or store
    /// otherwise than the batch holds them. `key` has the catalog names of the key's columns.
    ///
    /// ```sql
    /// select cast(code as bpchar) as code, amount from (…) as _hw_model
    /// ```
    pub fn convert_batch(&mut self, select: &str, key: &[String], syncs_types: bool) -> String {
        let dialect = self.dialect;
        let mut items = Vec::new();
        let mut is_converted = false;
        for MappedColumn { column, source } in &mut self.columns {
            let Some(source) = source else { continue };
            let name = dialect.quote(&column.name);
            let mut value = name.clone();
            // Keys that the table takes for equal must be equal in the batch too, or two would
            // match one stored row.
            if key.contains(&column.name) && source.kind == ValueKind::Text {
                let is_padded = without_arguments(&column.data_type) == "character";
                if is_padded && source.data_type.starts_with("character varying") {
                    value = format!("cast({value} as bpchar)");
                    source.data_type = "bpchar".into();
                }
                if let Some(collation) = &column.loose_collation {
                    value = format!("{value} collate {collation}");
                }
            }
            // Assigning a float to a numeric rounds it to 6 or 15 digits, where its text is exact.
            if syncs_types && source.kind == ValueKind::Float && column.data_type == "numeric" {
                value = format!("{value}::text::numeric");
                source.data_type = "numeric".into();
                source.kind = ValueKind::Decimal;
            }
            is_converted |= value != name;
            items.push(format!("{value} as {name}"));
        }
        if !is_converted {
            return select.to_owned();
        }
        format!(
            "select {} from {} as _hw_model",
            list(items),
            enclosed(select)
        )
    }

    pub fn column(&self, name: &str) -> Option<&MappedColumn> {
        self.columns
            .iter()
            .find(|mapped| mapped.column.name == name)
    }

    /// The column that an expression is, if it is nothing but one.
    pub fn column_of(&self, expression: &str) -> Option<&MappedColumn> {
        self.column(&expression::as_name(expression, self.dialect)?)
    }

    /// The columns that the batch fills.
    pub fn written(&self) -> impl Iterator<Item = &MappedColumn> {
        self.columns.iter().filter(|mapped| mapped.source.is_some())
    }

    pub fn name(&self, mapped: &MappedColumn) -> String {
        self.dialect.quote(&mapped.column.name)
    }

    /// An expression over the columns of `alias`.
    pub fn qualify(&self, expression: &str, alias: &str) -> String {
        match self.column_of(expression) {
            Some(mapped) => format!("{alias}.{}", self.name(mapped)),
            None => {
                format!(
                    "({})",
                    expression::qualify(expression, alias, self.dialect, |name| self
                        .column(name)
                        .is_some())
                )
            }
        }
    }

    /// What a row of the batch under `alias` would store in a column.
    pub fn incoming(&self, mapped: &MappedColumn, alias: &str) -> String {
        let value = format!("{alias}.{}", self.name(mapped));
        match &mapped.source {
            Some(_) if mapped.has_same_type() => value,
            Some(_) => self.stored_as(&value, mapped),
            None => self.stored_as("null", mapped),
        }
    }

    /// A value in the type of a column.
    pub fn stored_as(&self, value: &str, mapped: &MappedColumn) -> String {
        cast(value, &cast_target(&mapped.column.data_type), self.dialect)
    }

    /// The table as if it had been altered already.
    pub fn as_altered(&self, table: &Relation) -> String {
        if self.alterations.is_empty() {
            return table.to_string();
        }
        let columns = self.columns.iter().map(|mapped| {
            let name = self.name(mapped);
            match self
                .alterations
                .iter()
                .find(|alteration| alteration.column() == mapped.column.name)
            {
                Some(Alteration::Add { .. }) => {
                    format!("{} as {name}", self.stored_as("null", mapped))
                }
                Some(Alteration::Retype { .. }) => {
                    format!("{} as {name}", self.stored_as(&name, mapped))
                }
                _ => name,
            }
        });
        format!("(select {} from {table})", list(columns))
    }
}

pub(super) fn type_of(column: &Column) -> DataType {
    DataType::parse(&column.data_type)
}
