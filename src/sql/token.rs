//! A lexer that loses nothing and never fails, so that SQL can be cut, marked and coloured as it
//! was written.

use super::{Dialect, LexicalRules};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Space,
    Comment,
    /// A keyword or an unquoted identifier.
    Word,
    QuotedName,
    Text,
    Number,
    /// One character, or `::`.
    Symbol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// The byte offset in the SQL.
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether this is the given keyword, in any case, or symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedName)
    }
}

/// Every token, in order. Joined, they give `sql` back; an unclosed string or comment runs to the
/// end.
pub fn tokens(sql: &str, dialect: Dialect) -> impl Iterator<Item = Token<'_>> {
    let rules = &dialect.capabilities().lexical;
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = sql.get(start..).filter(|rest| !rest.is_empty())?;
        let (kind, length) = first_token(rest, rules);
        let token = Token {
            kind,
            text: &rest[..length],
            start,
        };
        start += length;
        Some(token)
    })
}

/// The tokens without spaces and comments.
pub fn code(sql: &str, dialect: Dialect) -> impl Iterator<Item = Token<'_>> {
    tokens(sql, dialect)
        .filter(|token| !matches!(token.kind, TokenKind::Space | TokenKind::Comment))
}

/// Analysis holds every token, and structures of the same length. Beyond this many, it gives up.
const MAX_ANALYSED_TOKENS: usize = 500_000;

/// Whether the SQL is too large to analyse cheaply. It can still be sent.
pub fn is_too_large(sql: &str, dialect: Dialect) -> bool {
    sql.len() > MAX_ANALYSED_TOKENS && code(sql, dialect).nth(MAX_ANALYSED_TOKENS).is_some()
}

fn first_token(sql: &str, rules: &LexicalRules) -> (TokenKind, usize) {
    let bytes = sql.as_bytes();
    let run = |keep: fn(u8) -> bool| {
        bytes
            .iter()
            .position(|&byte| !keep(byte))
            .unwrap_or(bytes.len())
    };
    let to_line_end = || run(|byte| byte != b'\n' && byte != b'\r');
    match bytes {
        [b'-', b'-', ..] => (TokenKind::Comment, to_line_end()),
        [b'/', b'/', ..] if rules.slash_comments => (TokenKind::Comment, to_line_end()),
        [b'/', b'*', ..] => (
            TokenKind::Comment,
            block_comment_length(bytes, rules.nested_comments),
        ),
        [b'\'', ..] => (
            TokenKind::Text,
            quoted_length(bytes, rules.backslash_escapes),
        ),
        [b'e' | b'E', b'\'', ..] if !rules.backslash_escapes => {
            (TokenKind::Text, 1 + quoted_length(&bytes[1..], true))
        }
        [b'"', ..] => (TokenKind::QuotedName, quoted_length(bytes, false)),
        [b'$', ..] => dollar_quoted_length(sql, rules.tagged_dollar_quotes)
            .map_or((TokenKind::Symbol, 1), |n| (TokenKind::Text, n)),
        [b':', b':', ..] => (TokenKind::Symbol, 2),
        [b'0'..=b'9', ..] => (
            TokenKind::Number,
            run(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte)),
        ),
        [first, ..] if first.is_ascii_whitespace() => {
            (TokenKind::Space, run(|byte| byte.is_ascii_whitespace()))
        }
        [first, ..] if is_name_byte(*first) => (
            TokenKind::Word,
            run(|byte| is_name_byte(byte) || byte == b'$'),
        ),
        _ => (TokenKind::Symbol, 1),
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted_length(bytes: &[u8], backslash_escapes: bool) -> usize {
    let quote = bytes[0];
    let mut at = 1;
    while at < bytes.len() {
        let is_doubled = bytes[at] == quote && bytes.get(at + 1) == Some(&quote);
        if is_doubled || (backslash_escapes && bytes[at] == b'\\') {
            at += 2;
        } else if bytes[at] == quote {
            return at + 1;
        } else {
            at += 1;
        }
    }
    bytes.len()
}

fn block_comment_length(bytes: &[u8], nests: bool) -> usize {
    let mut at = 2;
    let mut depth = 1;
    while depth > 0 {
        match &bytes[at..] {
            [] => break,
            [b'*', b'/', ..] => {
                at += 2;
                depth -= 1;
            }
            [b'/', b'*', ..] if nests => {
                at += 2;
                depth += 1;
            }
            _ => at += 1,
        }
    }
    at
}

fn dollar_quoted_length(sql: &str, takes_tags: bool) -> Option<usize> {
    let tag_length = sql.bytes().skip(1).position(|byte| !is_name_byte(byte))?;
    let opener = sql
        .get(..tag_length + 2)
        .filter(|opener| opener.ends_with('$'))?;
    if tag_length > 0 && (!takes_tags || opener.as_bytes()[1].is_ascii_digit()) {
        return None;
    }
    Some(
        sql[opener.len()..]
            .find(opener)
            .map_or(sql.len(), |body| body + 2 * opener.len()),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn texts(sql: &str, dialect: Dialect) -> Vec<&str> {
        code(sql, dialect).map(|token| token.text).collect()
    }

    #[test]
    fn strings_and_comments_follow_the_dialect() {
        assert_eq!(
            texts(r"'a\' $x$;$x$ /* /* */ */ $1", Dialect::Postgres),
            [r"'a\'", "$x$;$x$", "$", "1"]
        );
        assert_eq!(
            texts(r"'a\'' $$;$$ /* /* */ é // b", Dialect::Snowflake),
            [r"'a\''", "$$;$$", "é"]
        );
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

            #[test]
            fn tokens_give_the_text_back(sql in r#"[-/*'"$\\eé;:1 \n]{0,40}"#) {
                for dialect in Dialect::ALL {
                    prop_assert_eq!(tokens(&sql, dialect).map(|token| token.text).collect::<String>(), sql.as_str());
                }
            }

            #[test]
            fn any_text_stays_one_literal_or_name(text in r#"[-/*'"$\\eé; \n]{0,20}"#) {
                for dialect in Dialect::ALL {
    let literal = dialect.literal(&text);
    let name = dialect.quote(&text);
                    let sql = format!("{literal} {name} x");
                    prop_assert_eq!(texts(&sql, dialect), [literal.as_str(), name.as_str(), "x"]);
                    prop_assert_eq!(dialect.stored_name(&name), text.as_str());
                }
            }
        }
}
