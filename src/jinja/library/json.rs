//! JSON as Python's `json.dumps` spells it.

use crate::diagnostic::Result;
use crate::jinja::value::float_text;
use crate::jinja::{Value, fail, limits};

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub sort_keys: bool,
    pub indent: Option<usize>,
}

pub fn json_text(value: &Value) -> Result<String> {
    dumps(value, Style::default())
}

pub fn dumps(value: &Value, style: Style) -> Result<String> {
    let mut out = String::new();
    write(value, style, 0, &mut out)?;
    limits::spend_text(out.len()).map(|()| out)
}

fn write(value: &Value, style: Style, depth: usize, out: &mut String) -> Result<()> {
    match value.defined()? {
        Value::None | Value::Bool(_) => out.push_str(&value.to_json()?.to_string()),
        Value::Int(int) => out.push_str(&int.to_string()),
        Value::Float(float) => out.push_str(
            &float_text(*float)
                .replace("nan", "NaN")
                .replace("inf", "Infinity"),
        ),
        Value::Str(text) => write_string(text, out),
        Value::List(items) | Value::Tuple(items) => {
            write_members(
                ['[', ']'],
                items
                    .to_vec()
                    .into_iter()
                    .map(|item| (None, item))
                    .collect(),
                style,
                depth,
                out,
            )?;
        }
        _ => {
            let Some(entries) = value.entries() else {
                return fail(format!(
                    "a value of type {} cannot be written as JSON",
                    value.type_name()
                ));
            };
            let entries = if style.sort_keys {
                Value::sort_by_keys(entries, false)?
            } else {
                entries
            };
            write_members(
                ['{', '}'],
                entries.into_iter().map(|(k, v)| (Some(k), v)).collect(),
                style,
                depth,
                out,
            )?;
        }
    }
    limits::check_text_size(out.len())
}

fn write_members(
    [open, close]: [char; 2],
    members: Vec<(Option<Value>, Value)>,
    style: Style,
    depth: usize,
    out: &mut String,
) -> Result<()> {
    limits::spend(members.len())?;
    limits::check_text_size(style.indent.unwrap_or(0).saturating_mul(depth + 1))?;
    let new_line = |depth: usize| {
        style
            .indent
            .map(|width| format!("\n{}", " ".repeat(width * depth)))
    };
    out.push(open);
    for (index, (key, value)) in members.iter().enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        out.push_str(
            new_line(depth + 1)
                .as_deref()
                .unwrap_or(if index == 0 { "" } else { " " }),
        );
        if let Some(key) = key {
            write_string(
                &key.as_str()
                    .map_or_else(|| json_text(key), |key| Ok(key.to_owned()))?,
                out,
            );
            out.push_str(": ");
        }
        limits::nested(|| write(value, style, depth + 1, out))?;
    }
    if !members.is_empty() {
        out.extend(new_line(depth));
    }
    out.push(close);
    Ok(())
}

fn write_string(text: &str, out: &mut String) {
    for c in serde_json::Value::from(text).to_string().chars() {
        if c.is_ascii() {
            out.push(c);
        } else {
            out.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
}
