//! Colours SQL, and the Jinja in a model's file.

use super::line::{Line, muted};
use super::page::Page;
use crate::secret::scrub;
use crate::sql::Dialect;
use crate::sql::token::{Token, TokenKind, tokens};
use crate::tui::theme::Role;

/// The words that give a statement its shape. A warehouse's full list holds many common column
/// names.
#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "all", "alter", "analyze", "and", "as", "asc", "begin", "between", "by", "case", "cast", "commit", "create", "cross",
    "delete", "desc", "distinct", "drop", "else", "end", "except", "exists", "explain", "false", "filter", "from", "full",
    "group", "having", "if", "ilike", "in", "index", "inner", "insert", "intersect", "interval", "into", "is", "join",
    "lateral", "left", "like", "limit", "local", "lock", "matched", "materialized", "merge", "not", "null", "on", "or", "order",
    "outer", "over", "partition", "qualify", "recursive", "rename", "replace", "right", "rollback", "select", "set", "table",
    "temporary", "then", "to", "true", "union", "update", "using", "values", "view", "when", "where", "with",
];

/// Highlights SQL, and returns one `Line` for each line of the text. With `is_template`, Jinja tags
/// are highlighted too.
pub fn highlight(text: &str, dialect: Dialect, is_template: bool) -> Vec<Line> {
    // A secret may span tokens.
    let text = scrub(text);
    let mut lines = Vec::new();
    let mut current = Line::default();
    let mut add = |role, piece: &str| {
        for (at, part) in piece.split('\n').enumerate() {
            if at > 0 {
                lines.push(std::mem::take(&mut current));
            }
            current = std::mem::take(&mut current).then(role, part);
        }
    };
    let tags = if is_template { tags(&text) } else { Vec::new() };
    // Jinja tags are blanked out before lexing, so that their quotes cannot open or close a SQL
    // string.
    let mut sql = text.clone();
    for (tag, _) in tags.iter() {
        sql.replace_range(tag.clone(), &" ".repeat(tag.len()));
    }
    let mut tags = tags.into_iter().peekable();
    let mut done = 0;
    for token in tokens(&sql, dialect) {
        while let Some((tag, tag_role)) = tags.next_if(|(tag, _)| tag.start < token.end()) {
            add(role(&token), text.get(done..tag.start).unwrap_or_default());
            add(tag_role, &text[tag.clone()]);
            done = tag.end;
        }
        add(
            role(&token),
            text.get(done..token.end()).unwrap_or_default(),
        );
        done = done.max(token.end());
    }
    lines.push(current);
    lines
}

fn role(token: &Token) -> Role {
    match token.kind {
        TokenKind::Comment => Role::Comment,
        TokenKind::Text => Role::String,
        TokenKind::Number => Role::Number,
        TokenKind::Word if token.is_any(KEYWORDS) => Role::Keyword,
        _ => Role::Text,
    }
}

fn tags(text: &str) -> Vec<(std::ops::Range<usize>, Role)> {
    let mut tags = Vec::new();
    let mut done = 0;
    for (start, _) in text.match_indices('{') {
        if start < done {
            continue;
        }
        let (close, role) = match text.as_bytes().get(start + 1) {
            Some(b'{') => ("}}", Role::Jinja),
            Some(b'%') => ("%}", Role::Jinja),
            Some(b'#') => ("#}", Role::Comment),
            _ => continue,
        };
        done = text[start + 2..]
            .find(close)
            .map_or(text.len(), |at| start + at + 4);
        tags.push((start..done, role));
    }
    tags
}

impl Page {
    /// A line of code after its `gutter`, wrapped under its own indent.
    pub fn code_line(&mut self, gutter: Line, code: Line) -> &mut Self {
        let indent = code.text().bytes().take_while(|&byte| byte == b' ').count();
        let hang = gutter.width() + indent + 2;
        self.lines.extend(gutter.and(code).wrap(self.width, hang));
        self
    }

    pub fn sql(&mut self, indent: usize, sql: &str, dialect: Dialect) -> &mut Self {
        let lines = highlight(sql.trim(), dialect, true).into_iter();
        lines.fold(self, |page, code| {
            page.code_line(muted(" ".repeat(indent)), code)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jinja_and_strings_do_not_end_each_other() {
        let text = "select '{{ var('é') }}x' {# it's\n#} from t {{";
        let lines = highlight(text, Dialect::Postgres, true);
        assert_eq!(
            lines.iter().map(Line::text).collect::<Vec<_>>().join("\n"),
            text
        );
        let role_of =
            |at: usize, text| lines[at].spans().find(|(_, span)| *span == text).unwrap().0;
        assert_eq!(
            [
                role_of(0, "{{ var('é') }}"),
                role_of(0, "x'"),
                role_of(1, "from")
            ],
            [Role::Jinja, Role::String, Role::Keyword]
        );
    }
}
