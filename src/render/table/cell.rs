//! From a cell's text to the value that dbt's drivers and agate make of it.

use crate::jinja::{self, Date, DateTime, Decimal, Value};
use crate::sql::Dialect;
use crate::warehouse::ValueKind;

/// What cannot be read as its kind, such as `infinity`, stays text.
pub fn read(text: &str, kind: ValueKind, dialect: Dialect) -> Value {
    let typed = match kind {
        ValueKind::Boolean => Some((text == "t").into()),
        ValueKind::Integer => text.parse().ok().map(Value::Int),
        ValueKind::Decimal => Decimal::parse(text).map(Value::object),
        ValueKind::Float => text
            .parse()
            .ok()
            .and_then(|n| Decimal::parse(&Value::Float(n).repr()))
            .map(Value::object),
        ValueKind::Date => text.parse().ok().map(|date| Value::object(Date(date))),
        ValueKind::Timestamp | ValueKind::TimestampTz => DateTime::parse(text).map(Value::object),
        ValueKind::Json | ValueKind::Array => dialect
            .dbt_adapter()
            .structured_cell(text, kind)
            .and_then(flat),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

/// A cell never holds a list or a dict, only its JSON.
fn flat(value: Value) -> Option<Value> {
    match value {
        Value::List(_) | Value::Dict(_) => jinja::json_text(&value).ok().map(Value::from),
        scalar => Some(scalar),
    }
}
