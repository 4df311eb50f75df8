//! A query's answer as dbt hands it to Jinja: an agate table, whose cells have Python's types.

mod cell;
mod sequence;
pub mod stand_in;

use std::collections::HashMap;

pub use stand_in::stand_in;

use self::sequence::Sequence;
use crate::diagnostic::{Diagnostic, Result};
use crate::jinja::{Args, Dict, Object, Value};
use crate::sql::Dialect;
use crate::warehouse::Reply;

pub fn from_reply(reply: &Reply, dialect: Dialect) -> Value {
    let mut seen = HashMap::new();
    // A repeated name gets a number, as `count`, `count_2`.
    let names = reply.fields.iter().map(|field| {
        match *seen.entry(&field.name).and_modify(|n| *n += 1).or_insert(1) {
            1 => Value::from(&field.name),
            nth => format!("{}_{nth}", field.name).into(),
        }
    });
    let row = |cells: &Vec<Option<String>>| {
        let typed = cells.iter().zip(&reply.fields);
        typed
            .map(|(text, field)| {
                text.as_ref()
                    .map(|text| cell::read(text, field.kind, dialect))
                    .into()
            })
            .collect()
    };
    Value::object(Table::new(
        names.collect(),
        reply.rows.iter().map(row).collect(),
    ))
}

/// What `load_result(…).data` is: the rows as tuples.
pub fn matrix(table: &Value) -> Value {
    Value::list(
        table
            .downcast::<Table>()
            .into_iter()
            .flat_map(|table| table.cells.iter().map(Value::tuple)),
    )
}

struct Table {
    names: Vec<Value>,
    cells: Vec<Vec<Value>>,
    rows: Value,
    columns: Value,
}

impl Table {
    fn new(names: Vec<Value>, cells: Vec<Vec<Value>>) -> Self {
        let keys: Dict = names
            .iter()
            .cloned()
            .zip((0_usize..).map(Value::from))
            .collect();
        let rows = cells
            .iter()
            .map(|row| Sequence::row(row.clone(), keys.clone()))
            .collect();
        let column = |(index, name): (usize, &Value)| {
            Sequence::column(
                name.clone(),
                cells.iter().map(|row| row.get(index).into()).collect(),
            )
        };
        let columns = Sequence::mapped(names.iter().enumerate().map(column).collect(), keys);
        Self {
            rows: Sequence::mapped(rows, Dict::default()),
            columns,
            names,
            cells,
        }
    }

    /// The positions of one column or several, given by name.
    fn positions(&self, key: &Value) -> Result<Vec<usize>> {
        let position = |name: &Value| {
            let position = name
                .position_in(self.names.len())
                .or_else(|| self.names.iter().position(|n| n == name));
            position.ok_or_else(|| {
                Diagnostic::project(format!("the query's answer has no column `{name}`"))
            })
        };
        let is_single = key.as_str().is_some() || key.length().is_none();
        let names = if is_single {
            vec![key.clone()]
        } else {
            key.iterate()?
        };
        names.iter().map(position).collect()
    }

    fn with_columns(&self, positions: &[usize]) -> Self {
        let pick = |row: &Vec<Value>| {
            positions
                .iter()
                .map(|index| row.get(*index).into())
                .collect()
        };
        Self::new(pick(&self.names), self.cells.iter().map(pick).collect())
    }

    fn with_rows(&self, rows: impl IntoIterator<Item = Value>) -> Result<Self> {
        Ok(Self::new(
            self.names.clone(),
            rows.into_iter()
                .map(|row| row.iterate())
                .collect::<Result<_>>()?,
        ))
    }

    fn renamed(&self, names: &Value) -> Result<Self> {
        let names = match names.as_dict() {
            Some(changes) => self
                .names
                .iter()
                .map(|name| changes.get(name).unwrap_or_else(|| name.clone()))
                .collect(),
            None => names.iterate()?,
        };
        Ok(Self::new(names, self.cells.clone()))
    }

    /// Pairs each row with its sort key: its cells in the columns that `key` names.
    fn keyed(&self, key: Option<&Value>) -> Result<Vec<(Value, Value)>> {
        let positions = key.map_or_else(
            || Ok((0..self.names.len()).collect()),
            |key| self.positions(key),
        )?;
        // NULLs come last, and are never compared with values.
        let part = |cell: Option<&Value>| {
            Value::tuple([cell.is_none_or(Value::is_none).into(), Value::from(cell)])
        };
        let key =
            |row: &Vec<Value>| Value::tuple(positions.iter().map(|index| part(row.get(*index))));
        Ok(self
            .cells
            .iter()
            .map(|row| (key(row), Value::tuple(row)))
            .collect())
    }
}

impl Object for Table {
    fn type_name(&self) -> &'static str {
        "Table"
    }

    fn attribute(&self, name: &str) -> Option<Value> {
        match name {
            "rows" => Some(self.rows.clone()),
            "columns" => Some(self.columns.clone()),
            "column_names" => Some(Value::tuple(&self.names)),
            "row_names" => Some(Value::None),
            _ => None,
        }
    }

    fn item(&self, key: &Value) -> Option<Value> {
        key.as_int().and_then(|_| self.rows.item(key))
    }

    fn iterate(&self) -> Option<Vec<Value>> {
        self.rows.iterate().ok()
    }

    fn length(&self) -> Option<usize> {
        Some(self.cells.len())
    }

    fn method(&self, name: &str, args: &Args) -> Result<Option<Value>> {
        Ok(Some(Value::object(match name {
            "select" => self.with_columns(&self.positions(args.required(0, "key")?)?),
            "exclude" => {
                let dropped = self.positions(args.required(0, "key")?)?;
                self.with_columns(
                    &(0..self.names.len())
                        .filter(|index| !dropped.contains(index))
                        .collect::<Vec<_>>(),
                )
            }
            "rename" => self.renamed(args.required(0, "column_names")?)?,
            "limit" => self.with_rows(self.rows.iterate()?.into_iter().take(args.count_or(
                0,
                "start_or_stop",
                0,
            )?))?,
            "order_by" => {
                let sorted = Value::sort_by_keys(
                    self.keyed(args.given(0, "key"))?,
                    args.flag(1, "reverse", false),
                )?;
                self.with_rows(sorted.into_iter().map(|(_, row)| row))?
            }
            "distinct" => {
                let firsts = Dict::default();
                for (key, row) in self.keyed(args.given(0, "key"))? {
                    firsts.insert(&key, firsts.get(&key).unwrap_or(row));
                }
                self.with_rows(firsts.entries().into_iter().map(|(_, row)| row))?
            }
            // These write to dbt's own standard output, and give nothing.
            "print_table" | "print_structure" | "print_csv" | "print_json" => {
                return Ok(Some(Value::None));
            }
            _ => return Ok(None),
        })))
    }
}
