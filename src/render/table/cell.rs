//! From a cell's text to the value that dbt's drivers and agate make of it.

use crate::jinja::{self, Date, DateTime, Decimal, Value};
use crate::sql::Dialect;
use crate::warehouse::ValueKind;

/// What cannot be read as its kind, such as `infinity`, stays text.
pub fn read(text: &str, kind: ValueKind, dialect: Dialect) -> Value {
    let postgres = dialect == Dialect::Postgres;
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
        ValueKind::Json if postgres => serde_json::from_str::<serde_json::Value>(text)
            .ok()
            .and_then(|json| flat(json.into())),
        ValueKind::Array if postgres => array(text).and_then(flat),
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

/// Reads `{1,"a b",NULL}`. The elements' type is not known, so those that are bare numbers are taken as numbers.
fn array(text: &str) -> Option<Value> {
    let (mut json, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '{' => json.push('['),
            '}' => json.push(']'),
            ',' => json.push(','),
            '"' => {
                let mut element = String::new();
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    element.push(if c == '\\' { chars.next()? } else { c });
                }
                json.push_str(&serde_json::to_string(&element).ok()?);
            }
            _ => {
                let element: String = [c]
                    .into_iter()
                    .chain(std::iter::from_fn(|| {
                        chars.next_if(|c| !matches!(c, ',' | '}'))
                    }))
                    .collect();
                json.push_str(&match &*element {
                    "NULL" => "null".into(),
                    _ if element.parse::<serde_json::Number>().is_ok() => element,
                    _ => serde_json::to_string(&element).ok()?,
                });
            }
        }
    }
    serde_json::from_str::<serde_json::Value>(&json)
        .ok()
        .map(Value::from)
}
