//! A table's rows and columns, and each of them: sequences that can also be read by name.

use crate::diagnostic::Result;
use crate::jinja::{Args, Dict, List, Object, Value};

pub struct Sequence {
    type_name: &'static str,
    values: List,
    /// The position of each name.
    keys: Dict,
    /// Set only for a column.
    name: Option<Value>,
}

impl Sequence {
    pub fn row(values: Vec<Value>, keys: Dict) -> Value {
        Value::object(Self {
            type_name: "Row",
            values: values.into_iter().collect(),
            keys,
            name: None,
        })
    }

    pub fn column(name: Value, values: List) -> Value {
        Value::object(Self {
            type_name: "Column",
            values,
            keys: Dict::default(),
            name: Some(name),
        })
    }

    pub fn mapped(values: List, keys: Dict) -> Value {
        Value::object(Self {
            type_name: "MappedSequence",
            values,
            keys,
            name: None,
        })
    }

    fn entries(&self) -> impl Iterator<Item = (Value, Value)> {
        self.keys.keys().into_iter().zip(self.values.to_vec())
    }

    fn present(&self) -> impl Iterator<Item = Value> {
        self.values
            .to_vec()
            .into_iter()
            .filter(|value| !value.is_none())
    }
}

impl Object for Sequence {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn attribute(&self, name: &str) -> Option<Value> {
        match name {
            "name" => self.name.clone(),
            _ => None,
        }
    }

    fn item(&self, key: &Value) -> Option<Value> {
        self.values.get(
            self.keys
                .get(key)
                .as_ref()
                .unwrap_or(key)
                .position_in(self.values.len())?,
        )
    }

    fn iterate(&self) -> Option<Vec<Value>> {
        Some(self.values.to_vec())
    }

    fn length(&self) -> Option<usize> {
        Some(self.values.len())
    }

    fn method(&self, name: &str, args: &Args) -> Result<Option<Value>> {
        let values = Value::Tuple(self.values.clone());
        Ok(Some(match name {
            "values" => values,
            "keys" => Value::tuple(self.keys.keys()),
            "items" => Value::tuple(
                self.entries()
                    .map(|(key, value)| Value::tuple([key, value])),
            ),
            "dict" => Value::dict(self.entries()),
            "get" => self
                .item(args.required(0, "key")?)
                .unwrap_or_else(|| args.or_none(1, "default")),
            "index" | "count" => values.call_method(name, args)?,
            "values_distinct" => Value::tuple(Value::set(self.values.to_vec())?.iterate()?),
            "values_without_nulls" => Value::tuple(self.present()),
            "values_sorted" | "values_without_nulls_sorted" => {
                let sorted = Value::sort_by_keys(
                    self.present().map(|value| (value, Value::None)).collect(),
                    false,
                )?;
                let nulls = if name == "values_sorted" {
                    self.values.len() - sorted.len()
                } else {
                    0
                };
                Value::list(
                    sorted
                        .into_iter()
                        .map(|(value, _)| value)
                        .chain(vec![Value::None; nulls]),
                )
            }
            _ => return Ok(None),
        }))
    }

    fn text(&self) -> String {
        const SHOWN: usize = 5;
        let shown: Vec<_> = self
            .values
            .to_vec()
            .iter()
            .take(SHOWN)
            .map(Value::repr)
            .collect();
        let more = if self.values.len() > SHOWN {
            ", ..."
        } else {
            ""
        };
        format!("<agate.{}: ({}{more})>", self.type_name, shown.join(", "))
    }

    fn equals(&self, other: &Value) -> bool {
        other.length().is_some()
            && other
                .iterate()
                .is_ok_and(|values| values == self.values.to_vec())
    }

    fn to_json(&self) -> serde_json::Value {
        Value::List(self.values.clone())
            .to_json()
            .unwrap_or_default()
    }
}
