//! The table's columns after `on_schema_change`, and how the batch fills them.

use super::{enclosed, list};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::incremental::OnSchemaChange;
use crate::sql::data_type::{DataType, cast, cast_target, without_arguments};
use crate::sql::{Dialect, Relation, expression};
use crate::warehouse::{Column, ValueKind};

/// The length that dbt takes a string with no limit to have.
const DBT_TEXT_LENGTH: u32 = 256;
/// Types that share a `ValueKind` with others, and that dbt still tells apart by name.
const OTHER_BUILT_IN_TYPES: [&str; 14] = [
    "json",
    "jsonb",
    "xml",
    "uuid",
    "bytea",
    "inet",
    "cidr",
    "macaddr",
    "macaddr8",
    "money",
    "bit",
    "bit varying",
    "time without time zone",
    "time with time zone",
];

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

    /// `widens_text` is false under a contract, which fixes the lengths.
    pub fn reconcile(
        table: &[Column],
        batch: &[Column],
        mode: OnSchemaChange,
        widens_text: bool,
        dialect: Dialect,
    ) -> Result<Self> {
        let mut layout = Self::of(&[], dialect);
        let mut differences = Differences::default();
        for stored in table {
            let name = dialect.display_name(&stored.name);
            let source = batch
                .iter()
                .find(|column| column.name == stored.name)
                .filter(|_| !stored.is_generated);
            let mut column = stored.clone();
            match source {
                Some(source) => {
                    column.data_type = widened(stored, source)
                        .filter(|_| widens_text)
                        .unwrap_or(column.data_type);
                    if types_differ(&column, source) {
                        differences.retyped.push(format!(
                            "{name} from {} to {}",
                            stored.data_type, source.data_type
                        ));
                        if mode == OnSchemaChange::SyncAllColumns {
                            column = synced(column, source, dialect);
                        }
                    }
                }
                None if stored.is_generated => {}
                None if mode == OnSchemaChange::SyncAllColumns => {
                    layout.alterations.push(Alteration::Drop {
                        column: column.name,
                    });
                    continue;
                }
                None => differences.missing.push(name),
            }
            if column.data_type != stored.data_type {
                let (column, data_type) = (column.name.clone(), column.data_type.clone());
                layout
                    .alterations
                    .push(Alteration::Retype { column, data_type });
            }
            layout.columns.push(MappedColumn {
                column,
                source: source.cloned(),
            });
        }
        let new: Vec<_> = batch
            .iter()
            .filter(|new| table.iter().all(|stored| stored.name != new.name))
            .cloned()
            .collect();
        differences.new = new
            .iter()
            .map(|column| dialect.display_name(&column.name))
            .collect();
        differences.refuse(mode)?;
        if mode == OnSchemaChange::Ignore {
            layout.ignored = differences.new;
        } else {
            let additions = new.iter().map(|new| Alteration::Add {
                column: new.name.clone(),
                data_type: new.data_type.clone(),
            });
            // Additions go first, since Snowflake cannot drop a table's last column.
            layout.alterations.splice(0..0, additions);
            layout.columns.extend(Self::of(&new, dialect).columns);
        }
        Ok(layout)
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

    /// The model's select, with the columns converted that the table would compare or store otherwise than the
    /// batch holds them. `key` has the catalog names of the key's columns.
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
            // Keys that the table takes for equal must be equal in the batch too, or two would match one stored row.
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

#[derive(Default)]
struct Differences {
    new: Vec<String>,
    missing: Vec<String>,
    retyped: Vec<String>,
}

impl Differences {
    fn refuse(&self, mode: OnSchemaChange) -> Result<()> {
        let parts = [
            ("new", &self.new),
            ("gone from the model", &self.missing),
            ("changed type", &self.retyped),
        ];
        let found: Vec<_> = parts
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(what, names)| format!("{what}: {}", list(*names)))
            .collect();
        let problem = match mode {
            OnSchemaChange::Fail if !found.is_empty() => {
                format!(
                    "the columns changed and on_schema_change is `fail` ({})",
                    found.join("; ")
                )
            }
            OnSchemaChange::Ignore if !self.missing.is_empty() => {
                format!(
                    "the table has columns that the model no longer gives: {}",
                    list(&self.missing)
                )
            }
            _ => return Ok(()),
        };
        Err(Diagnostic::refused(problem)
            .hint("set on_schema_change to `append_new_columns` or `sync_all_columns`, or run with --full-refresh")
.code(Code::SchemaChange))
    }
}

/// The longer string type that dbt would give a column, whatever the mode. One with no limit stays so.
fn widened(stored: &Column, source: &Column) -> Option<String> {
    let (DataType::Text(Some(limit)), DataType::Text(needed)) = (type_of(stored), type_of(source))
    else {
        return None;
    };
    let needed = needed.unwrap_or(DBT_TEXT_LENGTH);
    let collation = stored
        .data_type
        .find(" COLLATE ")
        .map_or("", |start| &stored.data_type[start..]);
    (needed > limit).then(|| format!("character varying({needed}){collation}"))
}

/// As dbt sees it: a shorter string is no change, and it cannot tell enums, arrays or domains apart.
fn types_differ(stored: &Column, source: &Column) -> bool {
    let length = |limit: Option<u32>| limit.unwrap_or(DBT_TEXT_LENGTH);
    match (type_of(stored), type_of(source)) {
        (DataType::Text(Some(limit)), DataType::Text(Some(needed))) => needed > limit,
        (DataType::Text(limit), DataType::Text(needed)) => {
            needed.is_none()
                && length(limit) <= length(needed)
                && stored.data_type != source.data_type
        }
        (
            DataType::Timestamp { zoned, .. },
            DataType::Timestamp {
                zoned: is_zoned, ..
            },
        ) => zoned != is_zoned,
        (DataType::Other, _) | (_, DataType::Other) => {
            let [old, new] = [stored, source].map(|column| without_arguments(&column.data_type));
            let are_built_in = [&old, &new]
                .iter()
                .all(|name| OTHER_BUILT_IN_TYPES.contains(&name.as_str()));
            stored.kind != source.kind || (are_built_in && old != new)
        }
        (stored, source) => stored != source,
    }
}

/// The batch's type, unless that would cut or round what is stored.
fn synced(stored: Column, source: &Column, dialect: Dialect) -> Column {
    let (old, new) = (type_of(&stored), type_of(source));
    let as_source = Column {
        data_type: source.data_type.clone(),
        kind: source.kind,
        ..stored.clone()
    };
    if new.holds(old) {
        return as_source;
    }
    if old.holds(new) {
        return stored;
    }
    if !old.is_number() || !new.is_number() {
        return as_source;
    }
    let unlimited = dialect
        .capabilities()
        .max_numeric_precision
        .is_none()
        .then(|| "numeric".to_owned());
    match old.common_numeric(new, dialect).or(unlimited) {
        Some(data_type) => Column {
            data_type,
            kind: ValueKind::Decimal,
            ..stored
        },
        None => stored,
    }
}

fn type_of(column: &Column) -> DataType {
    DataType::parse(&column.data_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The type that a column ends with.
    fn after(mode: OnSchemaChange, stored: &str, batch: &str) -> Result<String> {
        let column = |data_type: &str| {
            [Column {
                name: "c".into(),
                data_type: data_type.into(),
                kind: ValueKind::Other,
                has_default: false,
                is_generated: false,
                loose_collation: None,
            }]
        };
        let layout = Layout::reconcile(
            &column(stored),
            &column(batch),
            mode,
            true,
            Dialect::Postgres,
        )?;
        Ok(layout.columns[0].column.data_type.clone())
    }

    #[test]
    fn syncing_never_narrows() {
        for (stored, batch, expected) in [
            ("integer", "bigint", "bigint"),
            ("bigint", "integer", "bigint"),
            ("numeric(9,2)", "numeric(4,2)", "numeric(9,2)"),
            ("numeric(9,2)", "numeric(6,4)", "numeric(11,4)"),
            ("numeric(9,2)", "integer", "numeric(12,2)"),
            ("bigint", "double precision", "numeric"),
            ("double precision", "numeric", "numeric"),
            ("real", "numeric(12,2)", "numeric"),
            ("double precision", "integer", "double precision"),
            (
                "timestamp without time zone",
                "date",
                "timestamp without time zone",
            ),
            ("text", "character varying(300)", "text"),
            ("character varying(4)", "text", "text"),
            ("text", "integer", "text"),
        ] {
            assert_eq!(
                after(OnSchemaChange::SyncAllColumns, stored, batch).unwrap(),
                expected,
                "{stored} with {batch}"
            );
        }
    }

    #[test]
    fn strings_grow_in_every_mode_and_other_changes_fail_when_asked() {
        assert_eq!(
            after(
                OnSchemaChange::Fail,
                "character varying(4)",
                "character varying(9)"
            )
            .unwrap(),
            "character varying(9)"
        );
        assert_eq!(
            after(
                OnSchemaChange::Fail,
                "character varying(9)",
                "character varying(4)"
            )
            .unwrap(),
            "character varying(9)"
        );
        assert_eq!(
            after(OnSchemaChange::Ignore, "integer", "bigint").unwrap(),
            "integer"
        );
        assert!(
            after(OnSchemaChange::Fail, "integer", "bigint")
                .unwrap_err()
                .message
                .contains("c from integer to bigint")
        );
    }
}
