//! What the tokens of a model's two branches prove about its batch. Whatever is not plainly so is
//! left unproven.

use super::filter::{Filter, FilterKind};
use crate::sql::token::{self, Token, TokenKind};
use crate::sql::{Dialect, Relation};

/// With one of these, whether a row comes out depends on other rows than those of its own value.
const MIXES_ROWS: &[&str] = &[
    "union",
    "intersect",
    "except",
    "minus",
    "limit",
    "top",
    "fetch",
    "over",
    "qualify",
    "distinct",
    "recursive",
    "sample",
    "tablesample",
];
/// Words in a cutoff that are no columns.
const CUTOFF_WORDS: &[&str] = &[
    "interval",
    "current_date",
    "current_timestamp",
    "localtimestamp",
    "as",
    "date",
    "timestamp",
];
const SECONDS_PER_DAY: i64 = 86_400;

/// An output column whose value alone decides whether a row of the full select is in the batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilteredColumn {
    /// Its catalog name.
    pub name: String,
    /// The batch takes every value from some cutoff upwards, and not a list of values.
    pub is_range: bool,
}

/// The filtered column of a model whose incremental branch only adds one condition to its full
/// select, such as `where day >= (select max(day) from …)`.
pub fn filtered_column(
    full: &str,
    incremental: &str,
    filter: &Filter,
    dialect: Dialect,
) -> Option<FilteredColumn> {
    if token::is_too_large(full, dialect) || token::is_too_large(incremental, dialect) {
        return None;
    }
    let full: Vec<_> = token::code(full, dialect).collect();
    let incremental: Vec<_> = token::code(incremental, dialect).collect();
    let (keyword, condition) = added_tokens(&full, &incremental)?.split_first()?;
    let outermost: Vec<_> = outermost(condition).collect();
    let operator = *outermost
        .iter()
        .find(|&&at| condition[at].is_any(&[">", "in"]))?;
    let value = &condition[..operator];
    let cutoff = &condition[operator + 1..];
    let has_one_condition = keyword.is_any(&["where", "and"])
        && !outermost
            .iter()
            .any(|&at| condition[at].is_any(&["and", "or", "not", "<"]))
        && !(keyword.is("and") && has(&full, &["or"]));
    let has_join = has(&full, &["join"]);
    let selects = full.iter().filter(|token| token.is("select")).count();
    if !has_one_condition
        || !is_constant(cutoff)
        || has(&full, MIXES_ROWS)
        || (has_join && selects > 1)
    {
        return None;
    }
    let is_range = condition[operator].is(">");
    let items = select_items(&full, dialect);
    let name =
        day_of(value, &items, filter).or_else(|| output_of(value, &items, has_join, dialect))?;
    Some(FilteredColumn { name, is_range })
}

/// The one run of tokens that `longer` has beyond `shorter`.
fn added_tokens<'a, 't>(shorter: &[Token], longer: &'a [Token<'t>]) -> Option<&'a [Token<'t>]> {
    let added = longer.len().checked_sub(shorter.len())?;
    let start = shorter
        .iter()
        .zip(longer)
        .take_while(|(a, b)| a.text == b.text)
        .count();
    same(&shorter[start..], &longer[start + added..]).then(|| &longer[start..start + added])
}

/// The positions of the tokens that are in no brackets.
fn outermost(tokens: &[Token]) -> impl Iterator<Item = usize> {
    let mut depth = 0_usize;
    (0..tokens.len()).filter(move |&at| {
        let is_outside = depth == 0;
        if tokens[at].is("(") {
            depth += 1;
        } else if tokens[at].is(")") {
            depth = depth.saturating_sub(1);
        }
        is_outside
    })
}

/// Whether an expression has one value for all rows: no column outside its subqueries, and no outer
/// alias in them.
fn is_constant(expression: &[Token]) -> bool {
    // For each open bracket, whether it is within a subquery.
    let mut in_subquery = vec![false];
    for (at, token) in expression.iter().enumerate() {
        let next_is = |text| expression.get(at + 1).is_some_and(|next| next.is(text));
        let is_inside = in_subquery.last() == Some(&true);
        if token.is("(") {
            in_subquery.push(is_inside || next_is("select"));
        } else if token.is(")") {
            in_subquery.pop();
        } else if token.is_name() && !next_is("(") {
            let is_type = at > 0 && expression[at - 1].is("::");
            let is_column = !is_inside && !is_type && !token.is_any(CUTOFF_WORDS);
            if is_column || (next_is(".") && is_outer_alias(expression, at)) {
                return false;
            }
        }
    }
    true
}

/// Whether the qualifier at `at` is neither part of a table's name nor an alias that `tokens`
/// declare.
fn is_outer_alias(tokens: &[Token], at: usize) -> bool {
    let names_table = at > 0 && tokens[at - 1].is_any(&["from", "join", "."]);
    let declares = |(other, token): (usize, &Token)| {
        token.is(tokens[at].text) && !tokens.get(other + 1).is_some_and(|next| next.is("."))
    };
    !names_table && !tokens.iter().enumerate().any(declares)
}

/// An entry of a select list.
struct Item<'a, 't> {
    expression: &'a [Token<'t>],
    /// The catalog name of its last word.
    name: Option<String>,
    /// It passes a column on under its own name.
    is_plain: bool,
}

/// The entries of every select list.
fn select_items<'a, 't>(tokens: &'a [Token<'t>], dialect: Dialect) -> Vec<Item<'a, 't>> {
    let item = |tokens: &'a [Token<'t>]| {
        let name = tokens.last().filter(|last| last.is_name());
        let expression = match tokens {
            [expression @ .., keyword, _] if keyword.is("as") => expression,
            _ => tokens,
        };
        Item {
            expression,
            name: name.map(|name| dialect.stored_name(name.text)),
            is_plain: column_of(expression)
                .zip(name)
                .is_some_and(|(column, name)| column.is(name.text)),
        }
    };
    let mut items = Vec::new();
    // For each open bracket, where the entry that is being read starts.
    let mut starts: Vec<Option<usize>> = vec![None];
    for (at, token) in tokens.iter().enumerate() {
        let Some(start) = starts.last_mut() else {
            break;
        };
        if token.is_any(&[",", "from", ")"])
            && let Some(first) = start.take()
        {
            items.push(item(&tokens[first..at]));
            *start = token.is(",").then_some(at + 1);
        } else if token.is("select") {
            *start = Some(at + 1);
        }
        if token.is("(") {
            starts.push(None);
        } else if token.is(")") {
            starts.pop();
        }
    }
    items
}

/// The column of `column` or `alias.column`.
fn column_of<'t>(expression: &[Token<'t>]) -> Option<Token<'t>> {
    match expression {
        [column] if column.is_name() => Some(*column),
        [_, dot, column] if dot.is(".") && column.is_name() => Some(*column),
        _ => None,
    }
}

/// The name under which `value` comes out, if nothing else is given that name.
fn output_of(value: &[Token], items: &[Item], has_join: bool, dialect: Dialect) -> Option<String> {
    if let Some(item) = items.iter().find(|item| same(item.expression, value)) {
        return sole_name(item, items);
    }
    // It may come out through a `*`, or under a qualifier.
    let name = dialect.stored_name(column_of(value)?.text);
    let is_redefined = items
        .iter()
        .any(|item| !item.is_plain && item.name.as_ref() == Some(&name));
    (!has_join && !is_redefined).then_some(name)
}

/// The column that is the day of `value`, where the filter takes whole days from that column's own
/// watermark.
fn day_of(value: &[Token], items: &[Item], filter: &Filter) -> Option<String> {
    let takes_whole_days = filter.kind == FilterKind::Watermark
        && filter.inclusive
        && filter.window.seconds? % SECONDS_PER_DAY == 0;
    let value = spelled(value);
    let spellings = [
        format!("{value}::date"),
        format!("cast({value}asdate)"),
        format!("date({value})"),
        format!("date_trunc('day',{value})"),
        format!("date_trunc('day',{value})::date"),
    ];
    let item = items.iter().find(|item| {
        item.name == filter.watermark && spellings.contains(&spelled(item.expression))
    })?;
    if takes_whole_days {
        sole_name(item, items)
    } else {
        None
    }
}

fn sole_name(item: &Item, items: &[Item]) -> Option<String> {
    let redefines =
        |other: &Item| !other.is_plain && other.name == item.name && !std::ptr::eq(other, item);
    if items.iter().any(redefines) {
        None
    } else {
        item.name.clone()
    }
}

/// Whether the select takes values from the model's own table, and not only its watermark or its
/// keys.
pub fn carries_stored_values(
    incremental: &str,
    this: &Relation,
    filter: &Filter,
    dialect: Dialect,
) -> bool {
    #[derive(Clone, Copy, Default)]
    struct Level {
        /// It lies within a condition of an outer select, so it only chooses rows.
        is_in_condition: bool,
        has_reached_condition: bool,
        /// Its select starts with `max(`, after any function around that.
        takes_max: bool,
    }
    let tokens: Vec<_> = token::code(incremental, dialect).collect();
    let names = |at: usize, name: &str| {
        tokens[at].is_name() && dialect.stored_name(tokens[at].text) == name
    };
    let mut levels = vec![Level::default()];
    for (at, token) in tokens.iter().enumerate() {
        let Some(level) = levels.last_mut() else {
            break;
        };
        if token.is("(") {
            let is_in_condition = level.is_in_condition || level.has_reached_condition;
            levels.push(Level {
                is_in_condition,
                ..Level::default()
            });
        } else if token.is(")") {
            levels.pop();
        } else if token.is("on") && at > 0 && tokens[at - 1].is("distinct") {
            // It starts no condition.
        } else if token.is_any(&["where", "having", "qualify", "on"]) {
            level.has_reached_condition = true;
        } else if token.is("join") {
            level.has_reached_condition = false;
        } else if token.is("select") {
            level.has_reached_condition = false;
            level.takes_max = takes_watermark(&tokens[at + 1..], filter, dialect);
        } else if at >= 2
            && names(at, &this.name)
            && tokens[at - 1].is(".")
            && names(at - 2, &this.schema)
        {
            let is_anti_join =
                filter.kind == FilterKind::AntiJoin && !selects_from_alias(&tokens, at, dialect);
            if !(level.is_in_condition || level.takes_max || is_anti_join) {
                return true;
            }
        }
    }
    false
}

/// Whether a select list starts with `max(watermark)`, perhaps inside other functions.
fn takes_watermark(list: &[Token], filter: &Filter, dialect: Dialect) -> bool {
    let mut rest = list
        .iter()
        .take_while(|token| !token.is_any(&["from", "select", ")"]))
        .skip_while(|token| !token.is("max"));
    rest.any(|token| token.is_name() && Some(dialect.stored_name(token.text)) == filter.watermark)
}

/// Whether a select list names the alias of the table that ends at `at`.
fn selects_from_alias(tokens: &[Token], at: usize, dialect: Dialect) -> bool {
    let alias = tokens[at + 1..].iter().find(|token| !token.is("as"));
    let names_alias = |item: &Item| {
        item.expression
            .windows(2)
            .any(|pair| pair[1].is(".") && alias.is_some_and(|alias| alias.is(pair[0].text)))
    };
    select_items(tokens, dialect).iter().any(names_alias)
}

fn has(tokens: &[Token], words: &[&str]) -> bool {
    tokens
        .iter()
        .any(|token| token.kind == TokenKind::Word && token.is_any(words))
}

fn same(one: &[Token], other: &[Token]) -> bool {
    one.iter()
        .map(|token| token.text)
        .eq(other.iter().map(|token| token.text))
}

/// In lower case and without spaces.
fn spelled(tokens: &[Token]) -> String {
    tokens
        .iter()
        .map(|token| token.text.to_ascii_lowercase())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::incremental::filter::{Input, analyse};

    const DIALECT: Dialect = Dialect::Postgres;

    fn this() -> Relation {
        Relation::new("shop", "a", "m")
    }

    fn filter_of(sql: &str) -> Filter {
        analyse(Input {
            incremental_sql: sql,
            full_sql: None,
            queries: &[],
            this: &this(),
            dialect: DIALECT,
        })
    }

    /// The incremental branch has what stands between the two `#`.
    fn filtered(template: &str) -> Option<String> {
        let parts: Vec<_> = template.split('#').collect();
        let incremental = parts.concat();
        let full = [parts[0], parts[2]].concat();
        filtered_column(&full, &incremental, &filter_of(&incremental), DIALECT)
            .map(|column| column.name)
    }

    #[test]
    fn a_filter_on_an_output_column_takes_whole_values_of_it() {
        for template in [
            "select * from t #where day >= (select max(day) - 1 from a.m)#",
            "select id, at::date as day from t #where at::date > current_date - 3#",
            "select id, at::date as day from t #where at >= (select max(day) - interval '2 days' from a.m)#",
            "select t.day, sum(v) from t join u using (id) where ok #and t.day in (select day from late)# group by 1",
            "with s as (select * from t #where day >= '2026-01-01'#) select id, day from s",
        ] {
            assert_eq!(filtered(template).as_deref(), Some("day"), "{template}");
        }
    }

    #[test]
    fn a_filter_that_can_cut_a_value_proves_nothing() {
        for template in [
            "select id, at::date as day from t #where at > (select max(day) from a.m)#",
            "select id, at::date as day from t #where at >= (select max(day) - interval '5 hours' from a.m)#",
            "select * from t #where day >= (select max(day) from a.m as s where s.shop = t.shop)#",
            "select * from t #where day >= loaded - 3#",
            "select * from t #where day >= '2026-01-01' and ok#",
            "select * from t where late or ok #and day >= '2026-01-01'#",
            "with s as (select day from t #where day > '2026-01-01'#) select date_trunc('week', day) as day from s",
            "select u.day from t join u using (id) #where t.day >= '2026-01-01'#",
            "select * from t #where day >= '2026-01-01'# union all select * from u",
        ] {
            assert_ne!(filtered(template).as_deref(), Some("day"), "{template}");
        }
    }

    #[test]
    fn only_values_from_the_own_table_count_as_carried() {
        let carries = |sql| carries_stored_values(sql, &this(), &filter_of(sql), DIALECT);
        assert!(carries(
            "select n.id, n.v + o.v as v from n left join a.m as o using (id)"
        ));
        assert!(carries(
            "select id, v + (select v from a.m where m.id = t.id) as v from t"
        ));
        assert!(carries(
            "with old as (select * from a.m) select * from old union all select * from t"
        ));
        assert!(!carries(
            "select * from t where at > (select max(at) from a.m)"
        ));
        assert!(!carries(
            "with w as (select coalesce(max(at), '1900-01-01') as at from a.m) select * from t where at > (select at from w)"
        ));
        assert!(!carries(
            "select t.* from t left join a.m as o on o.id = t.id where o.id is null"
        ));
    }
}
