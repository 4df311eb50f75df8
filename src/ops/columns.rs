//! From the names that a user types to a table's columns, and from those back to SQL.

use crate::diagnostic::{Diagnostic, Result};
use crate::plan::list;
use crate::probe::timeline::TimeColumn;
use crate::sql::{Dialect, expression};
use crate::warehouse::Column;

/// A column by a name that the user typed, with or without quotes.
pub(super) fn column_named<'a>(
    columns: &'a [Column],
    written: &str,
    dialect: Dialect,
) -> Result<&'a Column> {
    let by_name = |name: &str| columns.iter().find(|column| column.name == name);
    expression::as_name(written, dialect)
        .and_then(|name| by_name(&name))
        .or_else(|| by_name(written))
        .ok_or_else(|| {
            let names: Vec<_> = columns
                .iter()
                .map(|column| dialect.display_name(&column.name))
                .collect();
            Diagnostic::usage(format!("there is no column `{written}`"))
                .hint(format!("the columns are {}", list(&names)))
                .suggest(written, names.iter().map(String::as_str))
        })
}

/// A column or an expression that the user typed, as SQL.
pub(super) fn typed_sql(columns: &[Column], written: &str, dialect: Dialect) -> Result<String> {
    match column_named(columns, written, dialect) {
        Ok(column) => Ok(as_written(&column.name, dialect)),
        Err(error) if expression::as_name(written, dialect).is_some() => Err(error),
        Err(_) if crate::sql::script::statements(written, dialect) == [written.trim()] => {
            Ok(written.to_owned())
        }
        Err(_) => Err(Diagnostic::usage(format!(
            "`{written}` is not one column or expression"
        ))),
    }
}

/// A condition that the user typed, if it can stand in brackets of its own.
pub(super) fn typed_condition(written: &str, dialect: Dialect) -> Result<String> {
    let mut depth = 0_i32;
    let mut is_whole = false;
    for token in crate::sql::token::code(written, dialect) {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        is_whole = depth == 0 && !token.is(";");
        if depth < 0 || token.is(";") {
            break;
        }
    }
    if !is_whole {
        return Err(Diagnostic::usage("--where needs one condition")
            .hint("write it as after SQL's `where`, such as --where \"order_id = 123\""));
    }
    Ok(written.to_owned())
}

/// A catalog name as SQL, in quotes only if it needs them.
pub(super) fn as_written(name: &str, dialect: Dialect) -> String {
    let plain = dialect.display_name(name);
    if !crate::sql::is_reserved(&plain)
        && expression::as_name(&plain, dialect).as_deref() == Some(name)
    {
        plain
    } else {
        dialect.quote(name)
    }
}

pub(super) fn time_named(
    columns: &[Column],
    written: &str,
    flag: &str,
    dialect: Dialect,
) -> Result<TimeColumn> {
    let column = column_named(columns, written, dialect)?;
    TimeColumn::of(column, dialect).ok_or_else(|| {
        Diagnostic::usage(format!(
            "{flag} needs a date or a timestamp, and `{written}` is {}",
            column.data_type
        ))
        .hint(time_choices(columns, dialect))
    })
}

pub(super) fn time_choices(columns: &[Column], dialect: Dialect) -> String {
    match list(
        columns
            .iter()
            .filter_map(|column| Some(TimeColumn::of(column, dialect)?.label())),
    ) {
        names if names.is_empty() => "it has no date or timestamp column".into(),
        names => format!("its time columns are {names}"),
    }
}
