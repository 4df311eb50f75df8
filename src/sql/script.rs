//! Cutting SQL into statements and lists, and telling what a statement does.

use super::Dialect;
use super::token::{Token, code};

/// The statements of a script, without their semicolons or the comments around them.
pub fn statements(script: &str, dialect: Dialect) -> Vec<&str> {
    split(script, dialect, ";")
}

/// The items of a comma-separated list, such as `a, concat(b, c)`.
pub fn list_items(list: &str, dialect: Dialect) -> Vec<&str> {
    split(list, dialect, ",")
}

fn split<'a>(sql: &'a str, dialect: Dialect, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let mut open: Option<(usize, usize)> = None;
    let mut depth = 0_usize;
    for token in code(sql, dialect) {
        match token.text {
            "(" | "[" => depth += 1,
            ")" | "]" => depth = depth.saturating_sub(1),
            _ => {}
        }
        // A semicolon cuts at any depth, so that an unclosed bracket cannot hide a second statement.
        if token.text == separator && (depth == 0 || separator == ";") {
            parts.extend(open.take().map(|(start, end)| &sql[start..end]));
        } else {
            open = Some((open.map_or(token.start, |(start, _)| start), token.end()));
        }
    }
    parts.extend(open.map(|(start, end)| &sql[start..end]));
    parts
}

/// A select as it can stand between brackets: without a closing semicolon, and with its line numbers kept.
pub fn without_closing_semicolon(select: &str, dialect: Dialect) -> &str {
    let mut closing = None;
    for token in code(select, dialect) {
        closing = if token.is(";") {
            closing.or(Some(token.start))
        } else {
            None
        };
    }
    select[..closing.unwrap_or(select.len())].trim_end()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementKind {
    /// Reads, as far as its text shows.
    Query,
    /// Inserts, updates or deletes rows.
    Dml,
    /// Changes a setting of the session.
    Setting,
    /// Opens or ends a transaction.
    Transaction,
    Other,
}

/// What one statement does, by its keywords.
pub fn kind(statement: &str, dialect: Dialect) -> StatementKind {
    let tokens: Vec<Token> = code(statement, dialect)
        .skip_while(|token| token.is("("))
        .collect();
    let Some(first) = tokens.first() else {
        return StatementKind::Other;
    };
    let second_is = |words: &[&str]| tokens.get(1).is_some_and(|token| token.is_any(words));
    match first.text.to_ascii_lowercase().as_str() {
        "select" | "with" | "values" | "table" | "explain" => query_kind(&tokens),
        "show" | "describe" | "desc" => StatementKind::Query,
        "insert" | "update" | "delete" | "merge" => StatementKind::Dml,
        "set" if second_is(&["transaction"]) => StatementKind::Transaction,
        "set" | "reset" | "unset" | "use" => StatementKind::Setting,
        "alter" if second_is(&["session"]) => StatementKind::Setting,
        "begin" | "start" | "commit" | "end" | "rollback" | "abort" => StatementKind::Transaction,
        _ => StatementKind::Other,
    }
}

/// A query can hold a write: in a CTE, after `explain analyze`, as `select … into`, as a procedure or piped on.
fn query_kind(tokens: &[Token]) -> StatementKind {
    for (at, token) in tokens.iter().enumerate().skip(1) {
        let (before, rest) = (&tokens[at - 1], &tokens[at + 1..]);
        let next_is = |word| rest.first().is_some_and(|next| next.is(word));
        let is_update = token.is("update") && rest.iter().take(9).any(|later| later.is("set"));
        let is_delete = token.is("delete")
            && next_is("from")
            && before.is_any(&["(", ")", "analyze", "verbose"]);
        if is_update || is_delete || (token.is_any(&["insert", "merge"]) && next_is("into")) {
            return StatementKind::Dml;
        }
        let is_piped = token.is(">") && at >= 2 && before.is(">") && tokens[at - 2].is("-");
        let pipes_a_write = is_piped && rest.first().is_some_and(|next| next.is_any(PIPED_WRITES));
        if (token.is("into") && !before.is_any(&[".", "as"]))
            || (token.is("procedure") && before.is("as"))
            || pipes_a_write
        {
            return StatementKind::Other;
        }
    }
    StatementKind::Query
}

/// Snowflake's `->>` chains statements, while Postgres' takes a JSON key, which is never one of these words.
const PIPED_WRITES: &[&str] = &[
    "alter", "call", "comment", "copy", "create", "delete", "drop", "execute", "grant", "insert",
    "merge", "remove", "revoke", "truncate", "undrop", "update",
];

/// Whether a script is exactly one statement that only reads.
pub fn is_single_query(script: &str, dialect: Dialect) -> bool {
    matches!(statements(script, dialect)[..], [only] if kind(only, dialect) == StatementKind::Query)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Dialect::{Postgres, Snowflake};

    #[test]
    fn separators_in_strings_comments_and_brackets_do_not_cut() {
        assert_eq!(
            statements("-- a;\nselect ';' ; ; select $$;$$ -- b;", Postgres),
            ["select ';'", "select $$;$$"]
        );
        assert_eq!(
            list_items("a, concat(b, ','), c ", Postgres),
            ["a", "concat(b, ',')", "c"]
        );
    }

    #[test]
    fn only_a_closing_semicolon_is_dropped() {
        assert_eq!(
            without_closing_semicolon("\nselect ';';; -- done;\n", Postgres),
            "\nselect ';'"
        );
        assert_eq!(
            without_closing_semicolon("select 1 -- a;", Postgres),
            "select 1 -- a;"
        );
    }

    #[test]
    fn writes_hidden_in_a_query_are_seen() {
        for script in [
            "select 1; commit",
            "with gone as (delete from t returning 1) select * from gone",
            "with a as (select 1) update s.t as x set v = 1",
            "explain analyze insert into t values (1)",
            "select * into copy from t",
            "set transaction read write",
            "",
        ] {
            assert!(!is_single_query(script, Postgres), "{script}");
        }
        assert!(!is_single_query("select 1 ->> drop table t", Snowflake));
        assert!(!is_single_query(
            "with p as procedure () returns int language sql as $$ $$ call p()",
            Snowflake
        ));
        assert!(is_single_query(
            "(select j ->> 'delete', 'insert into' from t) union select 1, 2;",
            Postgres
        ));
    }
}
